"""What usually causes each pattern of wrong values."""

import torch

from ...._contracts.advice import Advice
from .mismatch import Mismatch

# TF32 and float16 keep 10 bits of each operand, which puts a product's RMS error near 3e-4 to
# 8e-4. bfloat16 keeps 7.
_TF32_ERROR_FROM, _BFLOAT16_ERROR_FROM, _ROUNDING_ERROR_TO = 1e-4, 1.2e-3, 1e-2
_MIN_VALUES_FOR_A_LAW = 8
_MAX_CHANCE = 0.05


def general_advice(advice: Advice) -> str:
    return f"Compare the formula with the reference's, then check strides, and {advice.padding}."


def precision_advice(
    dtype: torch.dtype, relative_rms_error: float, advice: Advice, *, has_products: bool
) -> str:
    if dtype != torch.float32:
        return "Accumulate in float32, and round once at the end."
    if relative_rms_error >= _BFLOAT16_ERROR_FROM and has_products:
        return (
            "The error is the size of bfloat16 rounding, or of TF32 over several products. For "
            f"the first, send dtype='bf16' to use it on both sides. {advice.rounding}"
        )
    if relative_rms_error >= _BFLOAT16_ERROR_FROM:
        return (
            "The error is the size of bfloat16 rounding. If the kernel rounds so, keep values in "
            "float32 or send dtype='bf16'. If not, a small term or factor is wrong."
        )
    if not has_products:
        return (
            "The error is the size of float16 rounding. Look for a cast to float16, an "
            "approximated function, or a constant or an epsilon that is not quite the reference's."
        )
    return f"The error is the size of TF32 or float16 rounding. {advice.rounding}"


def is_rounding(mismatch: Mismatch, relative_rms_error: float) -> bool:
    """A small error overall, in many elements, none of them far off for the size of the rest."""
    got, expected = mismatch.got, mismatch.expected
    is_scattered = not any(
        each.is_periodic or each.step == 0 < each.size - 1 for each in mismatch.extents
    )
    return (
        _TF32_ERROR_FROM < relative_rms_error < _ROUNDING_ERROR_TO
        and is_scattered
        and mismatch.count >= _MIN_VALUES_FOR_A_LAW
        and not (mismatch.non_finite or mismatch.zeros == mismatch.count)
        and not _constant(got / expected)
        and not _constant(got - expected)
    )


def from_place(mismatch: Mismatch, advice: Advice) -> str | None:
    for dimension, extent in enumerate(mismatch.extents):
        # A few errors at random places fall in the last half by chance.
        chance = ((extent.size - extent.start) / extent.size) ** min(mismatch.count, 64)
        is_tail = extent.last == extent.size - 1 and extent.start > extent.last // 2
        if is_tail and chance < _MAX_CHANCE:
            return (
                f"Only the tail of dimension {dimension} is wrong, from index {extent.start}. "
                f"{advice.tail}"
            )
        hits = min(mismatch.count, (extent.last - extent.start) // max(1, extent.step) + 1, 64)
        if extent.is_periodic and extent.step ** (1 - hits) < _MAX_CHANCE:
            return (
                f"Along dimension {dimension}, only one index in every {extent.step} is wrong. "
                "Look for an off-by-one at the edge of a block or vector of that width."
            )
    return None


def from_values(mismatch: Mismatch, advice: Advice) -> str | None:
    got, expected = mismatch.got, mismatch.expected
    if mismatch.unwritten and mismatch.non_finite:
        return (
            f"{mismatch.unwritten:,} values were never written, or came from memory that was not: "
            "torch.empty holds NaN here. Cover every element, and zero what you accumulate into."
        )
    if mismatch.non_finite:
        return (
            f"{mismatch.non_finite:,} of the wrong values are NaN or infinite. Look for overflow, "
            f"a division by zero, sums into torch.empty, and {advice.padding}."
        )
    if not expected.isfinite().any():
        return (
            "The reference is infinite or NaN there, and the kernel must be too. Use -inf, not a "
            "large number, and do not clamp."
        )
    if mismatch.zeros == mismatch.count:
        return f"Every wrong value is zero, so probably never written. {advice.unwritten}"
    if mismatch.is_transposed:
        return "The last two dimensions are transposed. Swap the strides or the indices."
    if factor := _constant(got / expected):
        return (
            f"The first wrong values are all {factor:.4g} times the right ones. Look for a missing "
            "or repeated factor, a wrong count in a mean, or a sum that is not reset."
        )
    if offset := _constant(got - expected):
        return f"The first wrong values are all off by {offset:.4g}. Look for a missing term."
    return None


def from_steps(mismatch: Mismatch, dtype: torch.dtype) -> str | None:
    """For a discrete output."""
    got, expected = mismatch.got.abs(), mismatch.expected.abs()
    step = 1 if not dtype.is_floating_point else torch.finfo(dtype).eps * expected.clamp(min=1)
    is_one_less = (got < expected) & (expected - got <= step)
    if dtype == torch.bool or len(got) < _MIN_VALUES_FOR_A_LAW or not is_one_less.all():
        return None
    return (
        "Every wrong value is one step nearer zero. Round to nearest before the cast, which "
        "truncates, and check the scale."
    )


def _constant(values: torch.Tensor) -> float | None:
    """The one value, give or take rounding, that nearly all of them have."""
    if len(values) < _MIN_VALUES_FOR_A_LAW or not (middle := float(values.nanmedian())):
        return None
    # A factor of 1.01 is told from rounding by how little it varies next to its distance from 1.
    spread = min(0.02 * abs(middle), 0.2 * abs(middle - 1) or 0.02)
    return middle if ((values - middle).abs() <= spread).double().mean() > 0.95 else None
