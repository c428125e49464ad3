"""Right but slow: PyTorch takes the statistics in a pass of its own, and Triton applies them."""

import torch
import triton
import triton.language as tl

BLOCK = 256
EPS = 1e-5


@triton.jit
def scale_and_shift(x_ptr, scale_ptr, shift_ptr, out_ptr, length, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * length + at, mask=at < length)
    y = x * tl.load(scale_ptr + row) + tl.load(shift_ptr + row)
    tl.store(out_ptr + row * length + at, y, mask=at < length)


def kernel_function(x, weight, bias, groups):
    batch, channels, length = x.shape
    grouped = x.float().view(batch, groups, -1)
    variance, mean = torch.var_mean(grouped, dim=2, correction=0, keepdim=True)
    scale = weight.view(groups, -1) * torch.rsqrt(variance + EPS)
    shift = bias.view(groups, -1) - mean * scale
    out = torch.empty_like(x)
    grid = (batch * channels, triton.cdiv(length, BLOCK))
    scale_and_shift[grid](x, scale, shift, out, length, BLOCK=BLOCK)
    return out
