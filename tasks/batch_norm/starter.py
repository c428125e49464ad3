"""Right but slow: PyTorch takes the statistics in a pass of its own, and Triton applies them."""

import torch
import triton
import triton.language as tl

BLOCK = 256
EPS = 1e-5


@triton.jit
def scale_and_shift(x_ptr, scale_ptr, shift_ptr, out_ptr, channels, length, BLOCK: tl.constexpr):
    row, channel = tl.program_id(0), tl.program_id(0) % channels
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * length + at, mask=at < length)
    y = x * tl.load(scale_ptr + channel) + tl.load(shift_ptr + channel)
    tl.store(out_ptr + row * length + at, y, mask=at < length)


def kernel_function(x, weight, bias):
    batch, channels, length = x.shape
    variance, mean = torch.var_mean(x.float(), dim=(0, 2), correction=0)
    scale = weight * torch.rsqrt(variance + EPS)
    out = torch.empty_like(x)
    grid = (batch * channels, triton.cdiv(length, BLOCK))
    scale_and_shift[grid](x, scale, bias - mean * scale, out, channels, length, BLOCK=BLOCK)
    return out
