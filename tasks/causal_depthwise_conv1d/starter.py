"""Right but slow: PyTorch makes a padded copy first, and the loop over taps is not unrolled."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def convolve(
    padded_ptr, weight_ptr, bias_ptr, out_ptr, channels, length, taps, BLOCK: tl.constexpr
):
    row, channel = tl.program_id(0), tl.program_id(0) % channels
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    y = tl.zeros((BLOCK,), tl.float32) + tl.load(bias_ptr + channel)
    for tap in range(taps):
        x = tl.load(padded_ptr + row * (length + taps - 1) + at + tap, mask=at < length)
        y += x.to(tl.float32) * tl.load(weight_ptr + channel * taps + tap)
    tl.store(out_ptr + row * length + at, y, mask=at < length)


def kernel_function(x, weight, bias):
    (batch, channels, length), taps = x.shape, weight.shape[2]
    padded = torch.nn.functional.pad(x, (taps - 1, 0))
    out = torch.empty_like(x)
    grid = (batch * channels, triton.cdiv(length, BLOCK))
    convolve[grid](padded, weight, bias, out, channels, length, taps, BLOCK=BLOCK)
    return out
