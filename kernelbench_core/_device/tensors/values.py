"""Small operations on a tensor's values."""

import math

import torch

from ..._contracts.tolerance import SLACK_EPSILON
from ..interface import POISON_BYTE

SAMPLED_ELEMENTS = 4096


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_wide_float(tensor: torch.Tensor) -> bool:
    """8-bit floats have few operators, and are left as they are."""
    return tensor.is_floating_point() and tensor.itemsize > 1


def is_packed(tensor: torch.Tensor) -> bool:
    """Two 4-bit floats to a byte, which torch can only view as another type."""
    return tensor.dtype == torch.float4_e2m1fn_x2


def extremes(tensor: torch.Tensor) -> list[float]:
    """The least and the greatest value, with one wait for the device. A NaN makes both NaN."""
    return torch.stack(tensor.aminmax()).tolist()


def is_surely_finite(tensor: torch.Tensor) -> bool:
    """The extremes take one pass, and nearly always settle it. float8 has no such operator."""
    return is_wide_float(tensor) and all(map(math.isfinite, extremes(tensor)))


def sample(flat: torch.Tensor) -> torch.Tensor:
    """A view of a few thousand elements. The step is odd, so as not to follow one column."""
    return flat[:: max(1, len(flat) // SAMPLED_ELEMENTS) | 1]


def holds_fractions(block: torch.Tensor) -> bool:
    """Floats that hold only whole numbers are likely masks, labels or signs, and NaN is unset."""
    return is_wide_float(block) and bool(sample(block).frac().nan_to_num_(0).any())


def within_slack(
    got: torch.Tensor, want: torch.Tensor, rtol: float, epsilon: float = SLACK_EPSILON
) -> torch.Tensor:
    """The elements that the base rule counts as close. A NaN or an infinity never is."""
    return (got - want).abs() / (want.abs() + epsilon) < rtol


def with_other_strides(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, with the last two dimensions swapped in memory, or else every other one."""
    long = [dimension for dimension, size in enumerate(tensor.shape) if size > 1][-2:]
    if len(long) == 2:
        return tensor.transpose(*long).contiguous().transpose(*long)
    return tensor.new_zeros(*tensor.shape, 2)[..., 0].copy_(tensor)


def sliced(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, as the first half of each row of a wider tensor."""
    width = tensor.shape[-1]
    return tensor.new_zeros(*tensor.shape[:-1], 2 * width)[..., :width].copy_(tensor)


def poisoned(empty: torch.Tensor, byte: int = POISON_BYTE) -> torch.Tensor:
    """A new tensor, with every byte of its memory set."""
    if empty.layout == torch.strided and not empty.is_meta:
        empty.new_empty(0, dtype=torch.uint8).set_(empty.untyped_storage()).fill_(byte)
    return empty
