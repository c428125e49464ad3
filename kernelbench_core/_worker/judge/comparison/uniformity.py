"""Whether numbers could be independent and uniform on [0, 1].

The count below a cut is then binomial in any group of them, and Chernoff's bound on its tails holds
at any size of group. So the rate of false alarms is proved, not approximated.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

_FALSE_ALARM_RATE = 1e-11
# A share may be off by this much of itself, as the rounding of a right kernel can make it.
_RTOL = 0.01
_MAX_PAIRS = 1 << 15
_RUN = 32  # neighbours that form a group, as a kernel's last tile does
_SHIFTS = (-4, -1, 1, 4)  # of a stream whose offset barely moves between calls
_TAILS = [2.0**-bits for bits in (10, 8, 6, 5, 4)]
_CUTS = [*_TAILS, *(eighths / 8 for eighths in range(1, 8)), *(1 - each for each in _TAILS[::-1])]


@dataclass(frozen=True)
class Departure:
    surprise: float  # a right sample is this far off with a probability below exp(-surprise)
    count: int
    total: int
    cut: float
    place: str = ""  # of the values that were counted, unless all were
    lag: int = 0  # between the two values of each pair, if pairs were counted


def worst_departure(values: torch.Tensor) -> Departure | None:
    """`values` has a row for each call."""
    if not values.numel():
        return None
    found = [*_in_groups(values), *_in_pairs(values.contiguous())]
    worst = max(found, key=lambda each: each.surprise)
    return worst if worst.surprise > math.log(2 * len(found) / _FALSE_ALARM_RATE) else None


def _in_groups(values: torch.Tensor) -> Iterator[Departure]:
    """Groups of one kind have one size, so only the lowest and the highest count can matter."""
    kinds, extremes = [], []
    for cut in _CUTS:
        for place, size, counts in _groups((values < cut).sum(0)):
            kinds += 2 * [(place, size * len(values), len(counts), cut)]
            extremes += [*counts.min(0), *counts.max(0)]
    rows = torch.stack(extremes).view(-1, 2).tolist()
    for (place, total, groups, cut), (count, index) in zip(kinds, rows, strict=True):
        surprise = _surprise(count, total, cut) - math.log(groups)
        where = place.format(index=index, first=index * _RUN + values[0].numel() % _RUN)
        yield Departure(surprise, count, total, cut, where)


def _groups(counts: torch.Tensor) -> Iterator[tuple[str, int, torch.Tensor]]:
    """For each kind of group: its place in words, its size, and each one's count."""
    flat = counts.flatten()
    yield "", len(flat), flat.sum()[None]
    yield "at flat index {index}", 1, flat
    if len(flat) >= _RUN:
        runs = flat[len(flat) % _RUN :].view(-1, _RUN)
        yield f"in the {_RUN} elements from flat index {{first}}", _RUN, runs.sum(1)
    for dimension, size in enumerate(counts.shape if counts.dim() > 1 else ()):
        slices = counts.movedim(dimension, 0).flatten(1)
        yield f"at index {{index}} of dimension {dimension}", len(flat) // size, slices.sum(1)


def _in_pairs(values: torch.Tensor) -> Iterator[Departure]:
    """Of those that a sampler might give one random number, or that and its opposite."""
    flat, samples = values.flatten(), []
    shifted = [values.stride(0) + each for each in _SHIFTS]
    for lag in sorted({*values.stride(), *shifted, *(1 << bits for bits in range(40))}):
        if 0 < 2 * lag <= len(flat):
            # No value is in two pairs, so their distances round a circle are independent too.
            pairs = flat[: len(flat) // (2 * lag) * 2 * lag].view(-1, 2, lag)
            first, second = pairs[: 1 + _MAX_PAIRS // lag, :, :_MAX_PAIRS].unbind(1)
            for apart in (first - second, first + second):
                samples.append((lag, 2 * (apart - apart.round()).abs().flatten()))
    cuts = flat.new_tensor(_CUTS)[:, None]
    rows = torch.stack([(each < cuts).sum(1) for _, each in samples]).tolist() if samples else []
    for (lag, sample), row in zip(samples, rows, strict=True):
        for count, cut in zip(row, _CUTS, strict=True):
            yield Departure(_surprise(count, len(sample), cut), count, len(sample), cut, lag=lag)


def _surprise(count: int, total: int, cut: float) -> float:
    share, slack = count / total, _RTOL * min(cut, 1 - cut)
    allowed = min(max(share, cut - slack), cut + slack)
    sides = ((share, allowed), (1 - share, 1 - allowed))
    return total * sum(seen * math.log(seen / due) for seen, due in sides if seen)
