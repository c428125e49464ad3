"""The few taps are unrolled, and their overlapping loads hit L1, so memory is read once.

A load that is moved back by one frame is no longer aligned, and so is narrow. Here frames move in
pairs, and odd lags come from crossing the two frames of a pair.
"""

import torch
import triton
import triton.language as tl

LAUNCH = {"PAIRS": 1024, "num_warps": 4}


@triton.jit
def weight_at(weight_ptr, lag, TAPS: tl.constexpr):
    return tl.load(weight_ptr + (TAPS - 1 - lag)).to(tl.float32)


@triton.jit
def convolve(
    x_ptr, weight_ptr, bias_ptr, out_ptr, channels, length, blocks_in_row,
    TAPS: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) // blocks_in_row
    channel, start = row % channels, row.to(tl.int64) * length
    weight_ptr += channel * TAPS
    at = tl.program_id(0) % blocks_in_row * 2 * PAIRS + tl.arange(0, 2 * PAIRS)

    y_even = tl.zeros((PAIRS,), tl.float32) + tl.load(bias_ptr + channel)
    y_odd = y_even
    for lag in tl.static_range(0, TAPS + 1, 2):
        source = at - lag
        x = tl.load(x_ptr + start + source, mask=(source >= 0) & (source < length), other=0.0)
        x_even, x_odd = x.reshape(PAIRS, 2).split()
        if lag > 0:
            y_even += x_odd * weight_at(weight_ptr, lag - 1, TAPS)
        if lag < TAPS:
            weight = weight_at(weight_ptr, lag, TAPS)
            y_even += x_even * weight
            y_odd += x_odd * weight
        if lag + 1 < TAPS:
            y_odd += x_even * weight_at(weight_ptr, lag + 1, TAPS)
    tl.store(out_ptr + start + at, tl.interleave(y_even, y_odd), mask=at < length)


def kernel_function(x, weight, bias):
    x, weight, bias = (each.contiguous() for each in (x, weight, bias))
    (batch, channels, length), taps = x.shape, weight.shape[2]
    out = torch.empty_like(x)
    blocks_in_row = triton.cdiv(length, 2 * LAUNCH["PAIRS"])
    grid = (batch * channels * blocks_in_row,)
    convolve[grid](x, weight, bias, out, channels, length, blocks_in_row, taps, **LAUNCH)
    return out
