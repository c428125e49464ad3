"""One program a row, with the mean and variance taken in float32 from registers."""

import torch
import triton
import triton.language as tl

EPS = 1e-5


@triton.jit
def layer_norm(x_ptr, weight_ptr, bias_ptr, out_ptr, cols, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    offsets = tl.arange(0, BLOCK)
    inside = offsets < cols
    x = tl.load(x_ptr + start + offsets, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, x - tl.sum(x) / cols, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / cols + eps)
    weight = tl.load(weight_ptr + offsets, mask=inside)
    bias = tl.load(bias_ptr + offsets, mask=inside)
    tl.store(out_ptr + start + offsets, centred * scale * weight + bias, mask=inside)


def kernel_function(x, weight, bias):
    x, weight, bias = (each.contiguous() for each in (x, weight, bias))
    rows, cols = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    warps = min(16, max(1, block // 512))
    layer_norm[(rows,)](x, weight, bias, out, cols, EPS, BLOCK=block, num_warps=warps)
    return out
