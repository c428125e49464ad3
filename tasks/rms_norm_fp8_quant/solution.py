"""One program a row, held in registers as blocks of 128. Each byte moves once."""

import torch
import triton
import triton.language as tl

EPS = 1e-6
BLOCK = tl.constexpr(128)
FP8_MAX = tl.constexpr(448.0)
LEAST_PEAK = tl.constexpr(1e-4)
BLOCKS_PER_WARP = 8


@triton.jit
def rms_norm_fp8_quant(
    x_ptr, residual_ptr, weight_ptr, quantised_ptr, scales_ptr, normalised_ptr,
    x_strides, residual_strides, weight_stride, scales_stride, cols, eps, BLOCKS: tl.constexpr,
):  # fmt: skip
    row, blocks = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCKS)[:, None]
    at = (blocks * BLOCK + tl.arange(0, BLOCK)).to(tl.int64)
    inside = blocks * BLOCK < cols
    residual_ptr += row * residual_strides[0] + at * residual_strides[1]
    x = tl.load(x_ptr + row * x_strides[0] + at * x_strides[1], mask=inside, other=0.0)
    total = x.to(tl.float32) + tl.load(residual_ptr, mask=inside, other=0.0)
    weight = tl.load(weight_ptr + at * weight_stride, mask=inside, other=0.0)
    tl.store(residual_ptr, total, mask=inside)

    squares = tl.sum(tl.sum(total * total, axis=1))
    normalised = (total * tl.rsqrt(squares / cols + eps) * weight).to(x.dtype)
    tl.store(normalised_ptr + row * cols + at, normalised, mask=inside)

    # From the rounded values, so that the experts and the router see the same ones.
    normalised = normalised.to(tl.float32)
    # As integers, sizes keep their order and a NaN is the largest. `tl.max` would drop it.
    peaks = tl.max(tl.abs(normalised).to(tl.int32, bitcast=True), axis=1, keep_dims=True)
    peaks = tl.maximum(peaks.to(tl.float32, bitcast=True), LEAST_PEAK, tl.PropagateNan.ALL)
    tl.store(scales_ptr + blocks * scales_stride + row, peaks / FP8_MAX, mask=inside)
    tl.store(quantised_ptr + row * cols + at, normalised * (FP8_MAX / peaks), mask=inside)


def kernel_function(x, residual, weight):
    rows, cols = x.shape
    quantised, normalised = x.new_empty(x.shape, dtype=torch.float8_e4m3fn), x.new_empty(x.shape)
    # In columns that start on 16 bytes, which is how block-scaled products read them.
    scales = x.new_empty(cols // BLOCK.value, rows + -rows % 4, dtype=torch.float32)
    blocks = triton.next_power_of_2(len(scales))
    rms_norm_fp8_quant[(rows,)](
        x, residual, weight, quantised, scales, normalised,
        x.stride(), residual.stride(), weight.stride(0), scales.stride(0), cols, EPS, blocks,
        num_warps=min(32, max(1, blocks // BLOCKS_PER_WARP)),
    )  # fmt: skip
    return quantised, scales.T[:rows], normalised
