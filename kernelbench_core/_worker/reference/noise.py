"""How far an answer is itself from the truth: the scale on which a kernel's error is judged."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..._device.tensors.tiles import Tile, as_real, as_rows, tiles

# Where there is no float64 answer, assume the coarsest arithmetic that torch uses for float32
# unasked: TF32, in convolutions.
_TF32_ROUNDOFF = 2.0**-11
# A float64 run that differs by more than this share of the answer's size measured something
# other than rounding, such as state that the reference keeps between calls.
MAX_CREDIBLE_NOISE = 0.2


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def finite_part(values: torch.Tensor) -> torch.Tensor:
    return values.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)


def row_squares(values: torch.Tensor) -> torch.Tensor:
    """Each row's sum of squares, in float64: squares of float32 values overflow and underflow."""
    return torch.square(torch.linalg.vector_norm(values, dim=1, dtype=torch.float64))


def rms_of(tensor: torch.Tensor) -> float:
    squares = sum(float(row_squares(each).sum()) for each in _finite_tiles(tensor))
    return math.sqrt(squares / max(1, tensor.numel()))


def peak_of(tensor: torch.Tensor) -> float:
    return max((float(each.abs().amax()) for each in _finite_tiles(tensor)), default=0.0)


def rounding_noise(dtype: torch.dtype, rms: float, roundings: int) -> float:
    """The `rms_noise` that `Noise.measure` finds from rounding alone."""
    return max(rms * _roundoff(dtype, roundings), _smallest_step(dtype))


def _roundoff(dtype: torch.dtype, roundings: int) -> float:
    return torch.finfo(dtype).eps / 2 * math.sqrt(roundings)


def _smallest_step(dtype: torch.dtype) -> float:
    """Below the smallest normal number, rounding is absolute."""
    return torch.finfo(dtype).smallest_normal * _roundoff(dtype, 1)


def _finite_tiles(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if tensor.numel():
        rows = as_rows(as_real(tensor))
        yield from (finite_part(rows[tile].to(working_dtype(rows.dtype))) for tile in tiles(rows))


@dataclass(frozen=True)
class Noise:
    """Statistics of an answer, taken over its finite values. Row statistics are columns."""

    roundoff: float
    row_rms: torch.Tensor
    rms: float
    row_noise: torch.Tensor
    rms_noise: float
    worst_noise: float
    precise: torch.Tensor | None
    rival: torch.Tensor | None

    @classmethod
    def measure(
        cls,
        expected: torch.Tensor,
        precise: torch.Tensor | None = None,
        rival: torch.Tensor | None = None,
        *,
        assumed: bool = False,
        roundings: int = 1,
    ) -> "Noise":
        """From rounding alone; with the answer's error against `precise`; or `assumed` TF32.

        A `rival` is another right answer. Where its error is the larger, that counts. `roundings`
        is how many times a right result may have been rounded to its dtype.
        """
        roundoff = max(_roundoff(expected.dtype, roundings), _TF32_ROUNDOFF if assumed else 0.0)
        working = working_dtype(expected.dtype)
        squares, errors, counts = expected.new_zeros((3, len(expected)), dtype=torch.float64)
        worst = expected.new_zeros((), dtype=working)
        for tile in tiles(expected):
            rows, values = tile[0], expected[tile].to(working)
            counts[rows] += values.isfinite().sum(dim=1)
            finite = finite_part(values)
            squares[rows] += row_squares(finite)
            worst = worst.maximum(finite.abs().amax() * roundoff)
            if precise is not None:
                error = _worse_error(values, precise, rival, tile)
                errors[rows] += row_squares(error)
                worst = worst.maximum(error.amax())
        total = counts.sum().clamp(min=1)
        rms, rms_error = float((squares.sum() / total).sqrt()), float((errors.sum() / total).sqrt())
        row_rms = (squares / counts.clamp(min=1)).sqrt()
        row_error = (errors / counts.clamp(min=1)).sqrt()
        smallest_step = _smallest_step(expected.dtype)
        rms_noise = max(rms_error, rms * roundoff, smallest_step)
        row_noise = row_error.maximum(row_rms * roundoff).clamp(min=smallest_step)
        # A row of zeros, or of little but rounding error, may be a difference that cancels. What is
        # left of it is a single draw, which says little of what another order of operations leaves.
        row_noise = row_noise.where(row_rms > 2 * row_error, row_noise.clamp(min=rms_noise))
        return cls(
            roundoff=roundoff,
            row_rms=row_rms.to(working)[:, None],
            rms=rms,
            row_noise=row_noise.to(working)[:, None],
            rms_noise=rms_noise,
            worst_noise=max(float(worst), smallest_step),
            precise=precise,
            rival=rival,
        )

    @property
    def credible(self) -> bool:
        return self.rms_noise <= max(MAX_CREDIBLE_NOISE, self.roundoff) * self.rms

    def of_elements(self, tile: Tile, values: torch.Tensor) -> torch.Tensor:
        """An element can be exact by luck, so its noise is at least its row's."""
        noise = (values.abs() * self.roundoff).maximum(self.row_noise[tile[0]])
        if self.precise is None:
            return noise
        return noise.maximum(_worse_error(values, self.precise, self.rival, tile))


def _worse_error(
    values: torch.Tensor, precise: torch.Tensor, rival: torch.Tensor | None, tile: Tile
) -> torch.Tensor:
    error = _own_error(values, precise[tile])
    return (
        error if rival is None else error.maximum(_own_error(rival[tile].to(values), precise[tile]))
    )


def _own_error(values: torch.Tensor, precise: torch.Tensor) -> torch.Tensor:
    return finite_part((values - precise.double()).to(values.dtype)).abs()
