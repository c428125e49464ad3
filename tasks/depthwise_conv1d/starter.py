"""Right but slow: every tap loads the signal again."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def convolve(x_ptr, weight_ptr, bias_ptr, out_ptr, channels, length, taps, BLOCK: tl.constexpr):
    row, channel = tl.program_id(0), tl.program_id(0) % channels
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    y = tl.zeros((BLOCK,), tl.float32) + tl.load(bias_ptr + channel)
    for tap in range(taps):
        source = at + tap - (taps - 1) // 2
        x = tl.load(x_ptr + row * length + source, (source >= 0) & (source < length), other=0.0)
        y += x.to(tl.float32) * tl.load(weight_ptr + channel * taps + tap)
    tl.store(out_ptr + row * length + at, y, mask=at < length)


def kernel_function(x, weight, bias):
    batch, channels, length = x.shape
    out = torch.empty_like(x)
    grid = (batch * channels, triton.cdiv(length, BLOCK))
    convolve[grid](x, weight, bias, out, channels, length, weight.shape[2], BLOCK=BLOCK)
    return out
