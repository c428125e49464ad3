"""Right but slow: PyTorch takes the statistics in a pass of its own, and Triton applies them."""

import torch
import triton
import triton.language as tl

BLOCK = 256
EPS = 1e-5


@triton.jit
def normalise(x_ptr, mean_ptr, rstd_ptr, weight_ptr, bias_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + at, mask=at < cols)
    y = (x - tl.load(mean_ptr + row)) * tl.load(rstd_ptr + row)
    y = y * tl.load(weight_ptr + at, mask=at < cols) + tl.load(bias_ptr + at, mask=at < cols)
    tl.store(out_ptr + row * cols + at, y, mask=at < cols)


def kernel_function(x, weight, bias):
    rows, cols = x.shape
    variance, mean = torch.var_mean(x.float(), dim=-1, correction=0)
    out = torch.empty_like(x)
    grid = (rows, triton.cdiv(cols, BLOCK))
    normalise[grid](x, mean, torch.rsqrt(variance + EPS), weight, bias, out, cols, BLOCK=BLOCK)
    return out
