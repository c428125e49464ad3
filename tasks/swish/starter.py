"""Right but slow: each program moves too little to keep the memory system busy."""

import torch
import triton
import triton.language as tl

BLOCK = 128


@triton.jit
def swish(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < size).to(tl.float32)
    tl.store(out_ptr + at, x / (1 + tl.exp(-x)), mask=at < size)


def kernel_function(x):
    out = torch.empty_like(x)
    swish[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK=BLOCK)
    return out
