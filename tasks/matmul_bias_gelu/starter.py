"""Right but unfused: the product goes out to memory and is read back for the bias and GELU."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def bias_gelu(y_ptr, bias_ptr, n, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    y = tl.load(y_ptr + at, mask=at < size).to(tl.float32) + tl.load(bias_ptr + at % n)
    tl.store(y_ptr + at, 0.5 * y * (1 + tl.erf(y * 0.5**0.5)), mask=at < size)


def kernel_function(x, weight, bias):
    y = torch.mm(x, weight.T)
    bias_gelu[(triton.cdiv(y.numel(), BLOCK),)](y, bias, len(bias), y.numel(), BLOCK=BLOCK)
    return y
