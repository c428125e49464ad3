"""Right but slow: PyTorch first copies each half, to make it contiguous."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def glu(value_ptr, gate_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.sigmoid(tl.load(gate_ptr + at, mask=at < size).to(tl.float32))
    tl.store(out_ptr + at, tl.load(value_ptr + at, mask=at < size) * gate, mask=at < size)


def kernel_function(x):
    value, gate = (half.contiguous() for half in x.chunk(2, dim=1))
    out = torch.empty_like(value)
    glu[(triton.cdiv(out.numel(), BLOCK),)](value, gate, out, out.numel(), BLOCK=BLOCK)
    return out
