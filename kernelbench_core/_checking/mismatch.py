"""Saying where an output is wrong, and what usually causes that."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

_EXAMPLES = 3
# TF32 keeps 10 bits of each operand, which puts a product's RMS error near 3e-4 to 8e-4.
_TF32_ERROR_RANGE = (1e-4, 2e-3)

TF32_ADVICE = (
    "The error is the size of TF32 or half-precision rounding. tl.dot uses TF32 for float32 by "
    "default: pass input_precision='ieee' or 'tf32x3', or send dtype='tf32' to allow it on both "
    "sides."
)


@dataclass(frozen=True)
class Mismatch:
    count: int
    total: int
    shape: tuple[int, ...]
    bounds: list[tuple[int, int]]  # the first and last wrong index along each dimension
    examples: list[tuple[tuple[int, ...], float, float]]  # index, got, expected
    non_finite: int
    zeros: int

    def describe(self) -> str:
        examples = "; ".join(
            f"{list(index)} is {got:.7g}, expected {want:.7g}" for index, got, want in self.examples
        )
        if not self.shape:
            return examples.removeprefix("[] ")
        region = ", ".join(map(_span, self.bounds, self.shape))
        where = f", all within [{region}]" if self._narrow_dimensions() else ""
        shape = "x".join(map(str, self.shape))
        return f"({shape}) is wrong in {self.count:,} of {self.total:,} elements{where}: {examples}"

    def advice(self, dtype: torch.dtype, relative_rms_error: float | None) -> str:
        for dimension in self._narrow_dimensions():
            first, last = self.bounds[dimension]
            if last == self.shape[dimension] - 1 and first > last // 2:
                return (
                    f"Only the tail of dimension {dimension} is wrong, from index {first}. Round "
                    "the grid up, and check the last block's mask and loop bounds."
                )
        if self.non_finite:
            return (
                f"{self.non_finite:,} of the wrong values are NaN or infinite. Look for overflow, "
                "a division by zero, masked loads without `other`, and output never written."
            )
        if self.zeros == self.count:
            return "Every wrong value is zero, so probably never written. Check the grid and masks."
        low, high = _TF32_ERROR_RANGE
        if dtype == torch.float32 and low < (relative_rms_error or 0) < high:
            return TF32_ADVICE
        return (
            "Compare the formula with the reference's, then check strides, and what masked-out "
            "lanes add to a reduction (`other` should be 0 for a sum and -inf for a max)."
        )

    def _narrow_dimensions(self) -> list[int]:
        return [at for at, size in enumerate(self.shape) if self.bounds[at] != (0, size - 1)]


def _span(bounds: tuple[int, int], size: int) -> str:
    first, last = bounds
    if bounds == (0, size - 1):
        return ":"
    return str(first) if first == last else f"{first}:{last + 1}"


def locate(
    masks: Iterable[torch.Tensor],
    actual: torch.Tensor,
    expected: torch.Tensor,
    shape: tuple[int, ...],
) -> Mismatch:
    """Summarise `masks`, which mark the wrong elements of consecutive runs of the output."""
    actual, expected = actual.view(-1), expected.view(-1)
    firsts, lasts = list(shape), [0] * len(shape)
    shown: list[int] = []
    start = count = non_finite = zeros = 0
    for mask in masks:
        positions = mask.view(-1).nonzero().view(-1) + start
        got = actual[start : start + mask.numel()].double()[positions - start]
        start += mask.numel()
        if not len(positions):
            continue
        count += len(positions)
        non_finite += int((~got.isfinite()).sum())
        zeros += int((got == 0).sum())
        shown += positions[: _EXAMPLES - len(shown)].tolist()
        for dimension in reversed(range(len(shape))):
            low, high = (positions % shape[dimension]).aminmax()
            firsts[dimension] = min(firsts[dimension], int(low))
            lasts[dimension] = max(lasts[dimension], int(high))
            positions = positions // shape[dimension]
    return Mismatch(
        count=count,
        total=len(expected),
        shape=shape,
        bounds=list(zip(firsts, lasts, strict=True)),
        examples=[
            (tuple(map(int, np.unravel_index(at, shape))), float(actual[at]), float(expected[at]))
            for at in shown
        ],
        non_finite=non_finite,
        zeros=zeros,
    )
