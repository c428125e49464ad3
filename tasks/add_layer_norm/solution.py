"""One program a row. The sum is normalised from registers, and never read back."""

import torch
import triton
import triton.language as tl

EPS = 1e-5
COLS_PER_WARP = 1024


@triton.jit
def add_layer_norm(
    x_ptr, residual_ptr, weight_ptr, bias_ptr, out_ptr, total_ptr, cols, eps, BLOCK: tl.constexpr
):
    offsets = tl.arange(0, BLOCK)
    inside = offsets < cols
    at = tl.program_id(0).to(tl.int64) * cols + offsets
    x = tl.load(x_ptr + at, mask=inside, other=0.0)
    total = x + tl.load(residual_ptr + at, mask=inside, other=0.0)
    tl.store(total_ptr + at, total, mask=inside)

    total = total.to(tl.float32)
    centred = tl.where(inside, total - tl.sum(total) / cols, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / cols + eps)
    weight = tl.load(weight_ptr + offsets, mask=inside)
    bias = tl.load(bias_ptr + offsets, mask=inside)
    tl.store(out_ptr + at, centred * scale * weight + bias, mask=inside)


def kernel_function(x, residual, weight, bias):
    x, residual, weight, bias = (each.contiguous() for each in (x, residual, weight, bias))
    rows, cols = x.shape
    out, total = torch.empty_like(x), torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    warps = min(16, max(1, block // COLS_PER_WARP))
    add_layer_norm[(rows,)](
        x, residual, weight, bias, out, total, cols, EPS, BLOCK=block, num_warps=warps
    )
    return out, total
