"""The few taps are unrolled, and their overlapping loads hit L1, so memory is read once."""

import torch
import triton
import triton.language as tl

LAUNCH = {"BLOCK": 2048, "num_warps": 2}


@triton.jit
def convolve(
    x_ptr, weight_ptr, bias_ptr, out_ptr, channels, length, blocks_in_row,
    TAPS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) // blocks_in_row
    channel, start = row % channels, row.to(tl.int64) * length
    at = tl.program_id(0) % blocks_in_row * BLOCK + tl.arange(0, BLOCK)
    y = tl.zeros((BLOCK,), tl.float32) + tl.load(bias_ptr + channel)
    for lag in tl.static_range(TAPS):
        x = tl.load(x_ptr + start + at - lag, mask=(at >= lag) & (at < length), other=0.0)
        y += x.to(tl.float32) * tl.load(weight_ptr + channel * TAPS + (TAPS - 1 - lag))
    tl.store(out_ptr + start + at, y, mask=at < length)


def kernel_function(x, weight, bias):
    (batch, channels, length), taps = x.shape, weight.shape[2]
    out = torch.empty_like(x)
    blocks_in_row = triton.cdiv(length, LAUNCH["BLOCK"])
    grid = (batch * channels * blocks_in_row,)
    convolve[grid](x, weight, bias, out, channels, length, blocks_in_row, taps, **LAUNCH)
    return out
