"""Whether numbers could be independent and uniform on [0, 1].

The count below each of a few cuts is then binomial, and Chernoff's bound on its tails holds at
any size of sample. So the rate of false alarms is proved, not approximated.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

FALSE_ALARM_RATE = 1e-11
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
    flat, strides = values.flatten(), values.contiguous().stride()
    lags = {*strides, *(1 << bits for bits in range(len(flat).bit_length()))}
    found = list(_departures(flat, 0))
    for lag in sorted(each for each in lags if 0 < 2 * each <= len(flat)):
        # No value is in two pairs, so their distances round a circle are independent too.
        pairs = flat[: len(flat) // (2 * lag) * 2 * lag].view(-1, 2, lag)
        first, second = pairs[: 1 + _MAX_VALUES // lag, :, :_MAX_VALUES].unbind(1)
        apart = (first - second).abs().flatten()
        found += _departures(2 * torch.minimum(apart, 1 - apart), lag)
    worst = max(found, key=lambda each: each.surprise, default=None)
    is_beyond_chance = worst and worst.surprise > math.log(2 * len(found) / FALSE_ALARM_RATE)
    return worst if is_beyond_chance else None


def _departures(values: torch.Tensor, lag: int) -> Iterator[Departure]:
    if not (total := len(values)):
        return
    counts = torch.stack([(values < cut).sum() for cut in _CUTS]).tolist()
    for count, cut in zip(counts, _CUTS, strict=True):
        share, slack = count / total, _RTOL * min(cut, 1 - cut)
        allowed = min(max(share, cut - slack), cut + slack)
        sides = ((share, allowed), (1 - share, 1 - allowed))
        divergence = sum(seen * math.log(seen / due) for seen, due in sides if seen)
        yield Departure(total * divergence, count, total, cut, lag)
