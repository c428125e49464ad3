"""Right but unfused: Triton writes the swish, and PyTorch reads it back for the product."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def swish(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < size).to(tl.float32)
    tl.store(out_ptr + at, x / (1 + tl.exp(-x)), mask=at < size)


def kernel_function(gate, up):
    opened = torch.empty_like(gate)
    swish[(triton.cdiv(gate.numel(), BLOCK),)](gate, opened, gate.numel(), BLOCK=BLOCK)
    return opened * up
