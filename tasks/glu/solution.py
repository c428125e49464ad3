"""One pass. Each half of a sample is contiguous, so both are read where they lie."""

import torch
import triton
import triton.language as tl

LAUNCH = {"BLOCK": 1024, "num_warps": 4}


@triton.jit
def glu(x_ptr, out_ptr, half, blocks_in_half, BLOCK: tl.constexpr):
    sample = (tl.program_id(0) // blocks_in_half).to(tl.int64)
    offsets = tl.program_id(0) % blocks_in_half * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < half
    value = tl.load(x_ptr + 2 * sample * half + offsets, mask=inside)
    gate = tl.load(x_ptr + (2 * sample + 1) * half + offsets, mask=inside).to(tl.float32)
    tl.store(out_ptr + sample * half + offsets, value * tl.sigmoid(gate), mask=inside)


def kernel_function(x):
    x = x.contiguous()
    batch, channels, length = x.shape
    out = torch.empty(batch, channels // 2, length, dtype=x.dtype, device=x.device)
    half = channels // 2 * length
    blocks_in_half = triton.cdiv(half, LAUNCH["BLOCK"])
    glu[(batch * blocks_in_half,)](x, out, half, blocks_in_half, **LAUNCH)
    return out
