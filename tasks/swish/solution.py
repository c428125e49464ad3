"""One pass, with blocks wide enough for 16-byte loads."""

import torch
import triton
import triton.language as tl

LAUNCH = {"BLOCK": 1024, "num_warps": 4}


@triton.jit
def swish(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside).to(tl.float32)
    tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask=inside)


def kernel_function(x):
    x = x.contiguous()
    out, size = torch.empty_like(x), x.numel()
    swish[(triton.cdiv(size, LAUNCH["BLOCK"]),)](x, out, size, **LAUNCH)
    return out
