"""Errors that the answer's own sensitivity explains.

Cancellation, a near tie or the kink of a ReLU can turn a last-digit difference into a large one.
No kernel is to blame for that.
"""

import math

import torch

from ..._device.tensors.tiles import as_real, as_rows, tiles
from .noise import MAX_CREDIBLE_NOISE, finite_part, row_squares, working_dtype
from .operators import is_discrete

_MOVEMENT_FACTOR = 3
_ROUNDING_RTOL = 1e-5
# Where the true value is zero, the size of a result depends on the order of a sum.
_NOISE_FACTOR, _NOISE_FACTOR_AROUND_ZERO = 4, 64


def forgive(
    actual: torch.Tensor,
    expected: torch.Tensor,
    steady: torch.Tensor,
    moved: torch.Tensor,
    *,
    by_row: bool = False,
) -> None:
    """Correct the elements of `actual` whose error is like their move from `steady` to `moved`.

    An element can stay put by luck, so `by_row` takes its move to be at least its row's RMS.
    """
    matrices = [as_rows(as_real(each)) for each in (actual, expected, steady, moved)]
    for tile in tiles(matrices[0]):
        got, want, before, after = (_widened(each[tile]) for each in matrices)
        explained = (got == after) | (got.isnan() & after.isnan())
        if not is_discrete(actual.dtype):
            move = finite_part(after - before).abs()
            if by_row:
                row_rms = (row_squares(move) / move.shape[1]).sqrt()
                move = move.maximum(row_rms.to(move)[:, None])
            explained |= (got - want).abs() <= _MOVEMENT_FACTOR * move
        matrices[0][tile] = torch.where(explained, want, got).to(matrices[0].dtype)


def forgive_steps(
    actual: torch.Tensor, expected: torch.Tensor, up: torch.Tensor, down: torch.Tensor
) -> None:
    """Correct the discrete elements that lie between the answers with boundaries moved each way.

    Of values packed into one integer, one may step up while another steps down. So a bit may also
    differ if it does in either answer.
    """
    matrices = [as_rows(each) for each in (actual, expected, up, down)]
    for tile in tiles(matrices[0]):
        got, want, high, low = (_widened(each[tile]) for each in matrices)
        explained = (want.minimum(low).minimum(high) <= got) & (
            got <= want.maximum(low).maximum(high)
        )
        if not actual.is_floating_point():
            explained |= (got ^ want) & ~((high ^ want) | (low ^ want)) == 0
        matrices[0][tile] = torch.where(explained, want, got).to(actual.dtype)


def forgive_moved_rows(
    actual: torch.Tensor, expected: torch.Tensor, steady: torch.Tensor, moved: torch.Tensor
) -> None:
    """Correct all that is finite in the rows of which anything moved."""
    matrices = [as_rows(as_real(each)) for each in (actual, expected, steady, moved)]
    for tile in tiles(matrices[0]):
        got, want, before, after = (_widened(each[tile]) for each in matrices)
        has_moved = ~torch.isclose(before.double(), after.double(), _ROUNDING_RTOL, 0, True)
        explained = has_moved.any(1, keepdim=True) & got.isfinite()
        matrices[0][tile] = torch.where(explained, want, got).to(matrices[0].dtype)


def forgive_finite(actual: torch.Tensor, expected: torch.Tensor) -> None:
    """Leave only the NaNs and infinities where the answer is finite."""
    ours, theirs = as_rows(as_real(actual)), as_rows(as_real(expected))
    for tile in tiles(ours):
        got, want = _widened(ours[tile]), _widened(theirs[tile])
        ours[tile] = torch.where(got.isfinite() | ~want.isfinite(), want, got).to(ours.dtype)


def _widened(values: torch.Tensor) -> torch.Tensor:
    return values.to(working_dtype(values.dtype) if values.is_floating_point() else torch.int64)


def is_mostly_noise(expected: torch.Tensor, precise: torch.Tensor) -> bool:
    return _distance(expected, precise)[0] > MAX_CREDIBLE_NOISE * _distance(expected)[0]


def is_as_noisy(actual: torch.Tensor, expected: torch.Tensor, precise: torch.Tensor) -> bool:
    """Whether `actual` is about as far from the truth as the answer is."""
    is_zero = _distance(precise)[0] < MAX_CREDIBLE_NOISE * _distance(expected)[0]
    factor = _NOISE_FACTOR_AROUND_ZERO if is_zero else _NOISE_FACTOR
    pairs = zip(_distance(actual, precise), _distance(expected, precise), strict=True)
    same_holes = actual.isfinite().equal(expected.isfinite())
    return same_holes and all(own <= factor * theirs for own, theirs in pairs)


def _distance(first: torch.Tensor, second: torch.Tensor | None = None) -> tuple[float, float]:
    """The length and the largest element of the finite differences. `second` defaults to zero."""
    squares, worst, matrix = 0.0, 0.0, as_rows(as_real(first))
    for tile in tiles(matrix):
        other = 0 if second is None else as_rows(as_real(second))[tile].double()
        differences = finite_part(matrix[tile].double() - other)
        squares += float(row_squares(differences).sum())
        worst = max(worst, float(differences.abs().amax()))
    return math.sqrt(squares), worst
