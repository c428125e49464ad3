"""One program a row. It does in one pass what the reference does in several."""

import torch
import triton
import triton.language as tl

EPS = 1e-6


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, cols, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    offsets = tl.arange(0, BLOCK)
    inside = offsets < cols
    x = tl.load(x_ptr + start + offsets, mask=inside, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / cols + eps)
    weight = tl.load(weight_ptr + offsets, mask=inside)
    tl.store(out_ptr + start + offsets, x * scale * weight, mask=inside)


def kernel_function(x, weight):
    x, weight = x.contiguous(), weight.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    warps = min(16, max(1, block // 512))
    rms_norm[(rows,)](x, weight, out, cols, EPS, BLOCK=block, num_warps=warps)
    return out
