"""From samples to summaries, and to a speedup with an interval. No torch, no device.

NumPy is imported where it is used, since it would add 0.1 s to the server's start.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, geometric_mean, median, quantiles
from typing import TYPE_CHECKING

from .job import Timing
from .results import TimerName, Times

if TYPE_CHECKING:
    import numpy as np

_RESAMPLES = 1000
_SIGNIFICANT_DIGITS = 4
# Two processes running the same code differ by a constant that no number of pairs averages away.
# Host time differs the most, since it depends on which core and which pages a process is given.
_PROCESS_OFFSET: dict[TimerName, float] = {
    "trace": 0.005,
    "events": 0.005,
    "do_bench": 0.05,
    "wall": 0.05,
}
# On the device, part of it is a fixed time for each launch: where in memory code and outputs
# happen to lie. A process's launches are slow or fast together, so these times add up in full.
_PLACEMENT_US_A_LAUNCH = 0.15
_DEVICE_TICK_US = 0.032
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_IQR_IN_DEVIATIONS = 1.349
_MEDIAN_OVER_MEAN = math.sqrt(math.pi / 2)  # of their standard errors
_STUDENT_T = 2.26  # for 95%, from as few as ten samples


@dataclass(frozen=True)
class Ratio:
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """One candidate's time on one case."""

    timing: Timing
    case: str = ""

    @cached_property
    def median_us(self) -> float:
        return median(self._smoothed_us)

    @cached_property
    def times(self) -> Times:
        import numpy as np

        timing, samples = self.timing, np.array(self.timing.samples_us)
        p20, p25, p75, p80 = np.percentile(samples, [20, 25, 75, 80])
        return Times(
            timer=timing.timer,
            samples=len(samples),
            median_us=rounded(self.median_us),
            mean_us=rounded(samples.mean()),
            std_us=rounded(samples.std(ddof=1) if len(samples) > 1 else 0),
            min_us=rounded(samples.min()),
            max_us=rounded(samples.max()),
            iqr_us=rounded(p75 - p25),
            p20_us=rounded(min(p20, self.median_us)),
            p80_us=rounded(max(p80, self.median_us)),
            spread=round((p75 - p25) / self.median_us, 4),
            host_us=rounded(timing.host_us),
            with_host_us=rounded(median(timing.wall_samples_us)),
            launches=timing.launches,
            peak_memory_bytes=timing.peak_memory_bytes,
        )

    @cached_property
    def resampled(self) -> "np.ndarray":
        """Logarithms of medians. Both sides pick the same rounds, so their drift cancels."""
        import numpy as np

        samples = np.log(self._smoothed_us, dtype=np.float32)
        generator = np.random.default_rng([0, *self.case.encode()])
        picks = generator.integers(len(samples), size=(_RESAMPLES, len(samples)), dtype=np.uint16)
        medians: np.ndarray = np.median(samples[picks], axis=1)
        return medians

    @cached_property
    def _smoothed_us(self) -> list[float]:
        """Each sample is moved within its tick, or a 2 us median would jump in steps of 1.6%."""
        samples = self.timing.samples_us
        if self.timing.timer == "wall":
            return samples
        least, most = min(samples), max(samples)
        shifts = ((number * _GOLDEN_RATIO % 1 - 0.5) for number in range(len(samples)))
        moved = (
            each + shift * _DEVICE_TICK_US for each, shift in zip(samples, shifts, strict=True)
        )
        return [min(max(each, least), most) for each in moved]


def speedup(cases: Sequence[tuple[Estimate, Estimate]]) -> Ratio:
    """The geometric mean over `(baseline, kernel)` cases of the ratio of their medians."""
    import numpy as np

    centre = fmean(math.log(baseline.median_us / own.median_us) for baseline, own in cases)
    resampled = np.mean([baseline.resampled - own.resampled for baseline, own in cases], axis=0)
    return _with_interval(centre, resampled, fmean(_allowance(*pair) for pair in cases))


def typical_time(cases: Sequence[Estimate]) -> Ratio:
    """The geometric mean of medians, in microseconds, to compare with another run's."""
    import numpy as np

    centre = fmean(math.log(each.median_us) for each in cases)
    resampled = np.mean([each.resampled for each in cases], axis=0)
    return _with_interval(centre, resampled, fmean(_allowance(each, each) for each in cases))


def speedup_with_host(cases: Sequence[tuple[Estimate, Estimate]]) -> float:
    return geometric_mean(
        median(baseline.timing.wall_samples_us) / median(own.timing.wall_samples_us)
        for baseline, own in cases
    )


def samples_needed(sides: Sequence[Sequence[float]], precision: float) -> int:
    """For chance to move the ratio of two medians by under `precision`, 19 times in 20.

    This is Stein's rule of two stages. Only the spread of the samples so far decides, and never
    where they lie, so stopping by it favours no result.
    """
    quartiles = (quantiles(map(math.log, each), n=4) for each in sides)
    spreads = sorted((high - low) / _IQR_IN_DEVIATIONS for low, _, high in quartiles)
    deviation = math.hypot(*spreads[-2:])
    return math.ceil((_STUDENT_T * _MEDIAN_OVER_MEAN * deviation / precision) ** 2)


def rounded(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def _with_interval(centre: float, resampled: "np.ndarray", allowance: float) -> Ratio:
    """All three are logarithms."""
    import numpy as np

    low, high = np.percentile(resampled, [2.5, 97.5])
    return Ratio(
        value=math.exp(centre),
        low=math.exp(min(low, centre) - allowance),
        high=math.exp(max(high, centre) + allowance),
    )


def _allowance(baseline: Estimate, own: Estimate) -> float:
    launches_per_us = max((each.timing.launches or 1) / each.median_us for each in (baseline, own))
    offset = _PROCESS_OFFSET[own.timing.timer] + _PLACEMENT_US_A_LAUNCH * launches_per_us
    return offset + baseline.timing.drift + own.timing.drift
