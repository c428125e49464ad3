"""Telling a gradient that went to another of some tied values from one that was doubled or lost.

Element by element, both look like another choice. But where every choice leaves a sum of the
gradient as it was, a right kernel must too.
"""

import itertools
from collections.abc import Iterator

import torch

from ..._device.tensors.values import is_wide_float
from .noise import finite_part

_GROSS = 1 / 8  # of an element
# The norm of a change's sums over that of the change. It is near 1 for unrelated elements.
_CONSERVED_BELOW, _BROKEN_FROM = 0.05, 0.7
_MIN_SHARE_AT_TIES = 0.95  # of the kernel's squared change; the rest may be at kinks
_FIRST_CHOICES = 2


def is_broken(actual: torch.Tensor, steady: torch.Tensor, others: Iterator[torch.Tensor]) -> bool:
    """`others` are the gradient under other choices. Few are taken unless it seems broken."""
    if not is_wide_float(steady):
        return False
    moves = (_change(steady, each) for each in others)
    first = [each for each in itertools.islice(moves, _FIRST_CHOICES) if each.any()]
    # The sums are over the last dimensions, as few as conserve it.
    starts = (
        start
        for start in reversed(range(steady.dim()))
        if all(_imbalance(each, start) < _CONSERVED_BELOW for each in first)
    )
    own, start = _change(steady, actual), next(starts, None)
    if not first or start is None or not _imbalance(own, start) >= _BROKEN_FROM:
        return False
    is_tied = torch.zeros_like(own, dtype=torch.bool)
    for move in itertools.chain(first, moves):
        if _imbalance(move, start) >= _CONSERVED_BELOW:
            return False
        is_tied |= move != 0
    return bool((own * is_tied).square().sum() >= _MIN_SHARE_AT_TIES * own.square().sum())


def _change(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    change = finite_part(after.float() - before.float())
    return change * (change.abs() > _GROSS * before.abs().maximum(after.abs()))


def _imbalance(change: torch.Tensor, start: int) -> float:
    """NaN where nothing changed."""
    return float(change.flatten(start).sum(-1).norm() / change.norm())
