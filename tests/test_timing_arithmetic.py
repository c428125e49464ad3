"""The statistics and the reading of traces, on made-up numbers."""

import numpy as np
import pytest

from kernelbench_core._models.job import Timing
from kernelbench_core._timing.gate import FENCE_KERNEL, GATE_KERNEL
from kernelbench_core._timing.interference import describe_throttles
from kernelbench_core._timing.statistics import speedup
from kernelbench_core._timing.trace import Activity, split_into_samples


def timing(samples):
    return Timing(timer="trace", samples_us=list(samples), wall_samples_us=list(samples))


def test_cases_combine_as_a_geometric_mean():
    cases = [(timing([800] * 10), timing([100] * 10)), (timing([50] * 10), timing([100] * 10))]
    assert speedup(cases).value == pytest.approx(2)


def test_no_number_of_samples_removes_the_offset_between_processes():
    ratio = speedup([(timing([1005] * 400), timing([1000] * 400))])
    assert ratio.low < 1 < ratio.value < ratio.high < 1.02


def test_drift_that_slows_both_sides_does_not_widen_the_interval():
    drift = np.linspace(100, 200, 30)
    assert speedup([(timing(drift * 1.05), timing(drift))]).low > 1.03


def test_the_interval_covers_the_truth_for_noisy_samples_with_outliers():
    generator = np.random.default_rng(1)

    def noisy(median_us):
        return timing(
            median_us * generator.lognormal(0, 0.2, 15) * generator.choice([1] * 19 + [9], 15)
        )

    ratios = [speedup([(noisy(150), noisy(100))]) for _ in range(200)]
    assert sum(ratio.low < 1.5 < ratio.high for ratio in ratios) >= 186


def test_a_sample_spans_every_stream_and_stops_at_a_fence():
    samples = split_into_samples(
        [
            Activity(2, "on a side stream, before its gate starts", 500, 2000),
            Activity(1, GATE_KERNEL, 1000, 3000),
            Activity(3, "behind the gate", 4000, 7500),
            Activity(4, FENCE_KERNEL, 9000, 9100),
            Activity(5, "copying the output", 9200, 20_000),
            Activity(6, GATE_KERNEL, 30_000, 31_000),
        ]
    )
    assert samples.times_us == [7.0, 0.0]


@pytest.mark.parametrize(
    ("reasons", "words"),
    [(0x01, ""), (0x04, "its power limit"), (0x64, "its power limit and its temperature")],
)
def test_throttling_is_named_and_an_idle_clock_is_not(reasons, words):
    assert describe_throttles(reasons) == words
