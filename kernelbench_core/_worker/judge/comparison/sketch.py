"""A few thousand numbers that stand for some tensors once those have been freed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from ...._contracts.tolerance import DEFAULT_RTOL, Rule
from ...._device.tensors.tiles import as_real, pieces
from ...._device.tensors.values import (
    SAMPLED_ELEMENTS,
    is_packed,
    is_surely_finite,
    is_wide_float,
    sample,
)
from .compare import compare

_FOLD_WIDTH = 1021  # a prime, so that it matches no row length


@dataclass(frozen=True)
class Sketch:
    """For each tensor a sample, which tells dense ones apart, and a fold, for sparse ones."""

    parts: list[torch.Tensor]

    @classmethod
    def of(cls, tensors: Iterable[torch.Tensor]) -> "Sketch":
        parts = []
        for flat in (as_real(each).reshape(-1) for each in tensors):
            if flat.is_floating_point() and flat.itemsize == 1:  # float8 has few operators
                flat = flat.view(torch.uint8)
            parts.append(sample(flat).clone())
            if len(flat) > 2 * SAMPLED_ELEMENTS:
                parts.append(torch.stack([*map(_fold, pieces(flat))]).sum(dim=0))
        return cls(parts)

    def passes_for(self, other: "Sketch", rule: Rule) -> bool:
        """Whether a kernel that returned these tensors would pass where `other` is the answer."""

        def passes(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
            return not (_are_far_apart(ours, theirs, rule) or compare(ours, theirs, rule).mismatch)

        return self._agrees(other, passes)

    def equals(self, other: "Sketch") -> bool:
        return self._agrees(
            other,
            lambda ours, theirs: ours.double().allclose(theirs.double(), 1e-6, 0, equal_nan=True),
        )

    def _agrees(self, other: "Sketch", test: Callable[[torch.Tensor, torch.Tensor], bool]) -> bool:
        return len(self.parts) == len(other.parts) and all(
            ours.shape == theirs.shape and test(ours, theirs)
            for ours, theirs in zip(self.parts, other.parts, strict=True)
        )


def _are_far_apart(ours: torch.Tensor, theirs: torch.Tensor, rule: Rule) -> bool:
    """As two draws' answers nearly always are. `compare` would take 10 ms to say where."""
    if not (rule.uses_noise and rule.rtol <= DEFAULT_RTOL and is_wide_float(theirs)):
        return False
    size = theirs.double().norm()
    is_normal = size > len(theirs) * torch.finfo(theirs.dtype).smallest_normal
    return bool(is_normal & ((ours.double() - theirs.double()).norm() > size / 2))


def _fold(flat: torch.Tensor) -> torch.Tensor:
    whole = len(flat) // _FOLD_WIDTH * _FOLD_WIDTH
    rows = flat[:whole].view(-1, _FOLD_WIDTH)
    return (rows if rows.is_floating_point() else rows.float()).nansum(dim=0)


def count_non_finite(tensors: Iterable[torch.Tensor]) -> int:
    floats = (each for each in map(as_real, tensors) if each.is_floating_point() and each.numel())
    doubtful = (each for each in floats if not (is_packed(each) or is_surely_finite(each)))
    suspects = (piece for each in doubtful for piece in pieces(each.view(-1)))
    return sum(int((~piece.double().isfinite()).sum()) for piece in suspects)
