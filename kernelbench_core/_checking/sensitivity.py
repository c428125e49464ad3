"""Whether an error is explained by how far the answer itself moves when its inputs barely do.

Cancellation, a near tie or the kink of a ReLU can turn a last-digit difference into a large one.
No kernel is to blame for that.
"""

import math
from dataclasses import dataclass

import torch

from .noise import MAX_CREDIBLE_NOISE, finite_part, row_squares
from .tiles import as_real, as_rows, tiles

_FACTOR = 4
# An output that is nothing but rounding error has a size that depends on the order of a sum.
_FACTOR_FOR_PURE_NOISE = 64


@dataclass(frozen=True)
class Distance:
    rms: float
    worst: float
    non_finite: int  # elements that are NaN or infinite on one side, and not the same on the other
    relative_rms: float

    @classmethod
    def between(cls, actual: torch.Tensor, expected: torch.Tensor) -> "Distance":
        actual, expected = as_rows(as_real(actual)), as_rows(as_real(expected))
        squares, scale, worst, non_finite = 0.0, 0.0, 0.0, 0
        for tile in tiles(expected):
            got, want = actual[tile].double(), expected[tile].double()
            same = (got == want) | (got.isnan() & want.isnan())
            non_finite += int((~same & ~(got - want).isfinite()).sum())
            error = finite_part(got - want)
            squares += float(row_squares(error).sum())
            scale += float(row_squares(finite_part(want)).sum())
            worst = max(worst, float(error.abs().amax()))
        relative_rms = math.sqrt(squares / scale) if scale else math.inf if squares else 0.0
        return cls(math.sqrt(squares / expected.numel()), worst, non_finite, relative_rms)

    @property
    def is_pure_noise(self) -> bool:
        return self.relative_rms > MAX_CREDIBLE_NOISE

    def explains(self, error: "Distance") -> bool:
        factor = _FACTOR_FOR_PURE_NOISE if self.is_pure_noise else _FACTOR
        return (
            error.rms <= factor * self.rms
            and error.worst <= factor * self.worst
            and error.non_finite <= factor * self.non_finite
        )
