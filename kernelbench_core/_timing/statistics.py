"""From paired samples to a speedup with an interval. Pure arithmetic: no torch, no device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median, quantiles

from .._models.job import Timing

_RESAMPLES = 1000
# Two processes running the same code differ by a constant that no number of pairs averages away.
# Host time differs the most, since it depends on which core and which pages a process is given.
_PROCESS_OFFSET = {"trace": 0.01, "events": 0.01, "wall": 0.05}
# The tick of the GPU's timestamps, which matters for kernels of a few microseconds.
_DEVICE_TICK_US = 0.032


@dataclass(frozen=True)
class Ratio:
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float


def spread(samples: Sequence[float]) -> float:
    """The interquartile range as a share of the median."""
    low, middle, high = quantiles(samples, method="inclusive")
    return (high - low) / middle


def speedup(cases: Sequence[tuple[Timing, Timing]]) -> Ratio:
    """The geometric mean over `(baseline, kernel)` cases of the ratio of their medians.

    The bootstrap resamples whole rounds, so that drift which slowed both sides cancels.
    """
    import numpy as np  # here, since it would add 0.1 s to the server's start

    generator = np.random.default_rng(0)
    estimates, resampled, allowances = [], [], []
    for baseline, kernel in cases:
        pairs = np.log([baseline.samples_us, kernel.samples_us])
        picks = generator.integers(pairs.shape[1], size=(_RESAMPLES, pairs.shape[1]))
        resampled.append(np.subtract(*np.median(pairs[:, picks], axis=-1)))
        baseline_us, kernel_us = median(baseline.samples_us), median(kernel.samples_us)
        estimates.append(math.log(baseline_us / kernel_us))
        tick = _DEVICE_TICK_US / min(baseline_us, kernel_us)
        allowances.append(_PROCESS_OFFSET[kernel.timer] + tick)
    centre, allowance = float(np.mean(estimates)), float(np.mean(allowances))
    low, high = np.percentile(np.mean(resampled, axis=0), [2.5, 97.5])
    return Ratio(
        value=math.exp(centre),
        low=math.exp(min(low, centre) - allowance),
        high=math.exp(max(high, centre) + allowance),
    )


def speedup_with_host(cases: Sequence[tuple[Timing, Timing]]) -> float:
    return geometric_mean(
        [median(baseline.wall_samples_us) / median(own.wall_samples_us) for baseline, own in cases]
    )
