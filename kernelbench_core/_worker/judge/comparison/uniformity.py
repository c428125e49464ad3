"""Whether numbers could be independent and uniform on [0, 1].

The count below each of a few cuts is then binomial, and Chernoff's bound on its tails holds at
any size of sample. So the rate of false alarms is proved, not approximated.
"""

import math
from dataclasses import dataclass

import torch

_FALSE_ALARM_RATE = 1e-11
# A share may be off by this much of itself, as the rounding of a right kernel can make it.
_RTOL = 0.01
_MAX_VALUES = 1 << 18  # more would add little, beside that tolerance
_TAILS = [2.0**-bits for bits in range(10, 3, -1)]
_CUTS = [*_TAILS, *(eighths / 8 for eighths in range(1, 8)), *(1 - each for each in _TAILS[::-1])]


@dataclass(frozen=True)
class Departure:
    surprise: float  # a right sample is this far off with a probability below exp(-surprise)
    count: int
    total: int
    cut: float
    lag: int  # between the two values of each pair, or 0 where single values were counted


def worst_departure(values: torch.Tensor) -> Departure | None:
    """Of the values, and of pairs that a sampler might give one random number."""
    flat = values.flatten()
    samples = {0: flat[:: len(flat) // _MAX_VALUES | 1]}  # an odd step meets every lane
    for lag in sorted({*values.contiguous().stride(), *(1 << bits for bits in range(40))}):
        if 0 < 2 * lag <= len(flat):
            samples[lag] = _distances(flat, lag)
    cuts = flat.new_tensor(_CUTS)[:, None]
    counts = torch.stack([(each < cuts).sum(1) for each in samples.values()]).tolist()
    found = [
        _departure(count, len(sample), cut, lag)
        for (lag, sample), row in zip(samples.items(), counts, strict=True)
        for count, cut in zip(row, _CUTS, strict=True)
    ]
    worst = max(found, key=lambda each: each.surprise)
    return worst if worst.surprise > math.log(2 * len(found) / _FALSE_ALARM_RATE) else None


def _distances(flat: torch.Tensor, lag: int) -> torch.Tensor:
    """Round a circle, and doubled. No value is in two pairs, so they too are independent."""
    pairs = flat[: len(flat) // (2 * lag) * 2 * lag].view(-1, 2, lag)
    first, second = pairs[: 1 + _MAX_VALUES // lag, :, :_MAX_VALUES].unbind(1)
    apart = (first - second).abs().flatten()
    return 2 * torch.minimum(apart, 1 - apart)


def _departure(count: int, total: int, cut: float, lag: int) -> Departure:
    share, slack = count / max(1, total), _RTOL * min(cut, 1 - cut)
    allowed = min(max(share, cut - slack), cut + slack)
    sides = ((share, allowed), (1 - share, 1 - allowed))
    divergence = sum(seen * math.log(seen / due) for seen, due in sides if seen)
    return Departure(total * divergence, count, total, cut, lag)
