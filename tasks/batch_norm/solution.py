"""One program a channel. It reads the channel for its statistics, then again while L2 is warm."""

import torch
import triton
import triton.language as tl

EPS = 1e-5
LAUNCH = {"BLOCK": 8192, "num_warps": 16}


@triton.jit
def batch_norm(
    x_ptr, weight_ptr, bias_ptr, out_ptr, channels, count, eps,
    LENGTH: tl.constexpr, BLOCK: tl.constexpr,  # a constant length makes dividing by it cheap
):  # fmt: skip
    channel = tl.program_id(0).to(tl.int64)
    # Sums are taken about one of the values, so that a large mean does not swamp the variance.
    pivot = tl.load(x_ptr + channel * LENGTH).to(tl.float32)
    sums, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        at = ((index // LENGTH).to(tl.int64) * channels + channel) * LENGTH + index % LENGTH
        x = tl.load(x_ptr + at, mask=index < count)
        moved = tl.where(index < count, x - pivot, 0.0)
        sums += moved
        squares += moved * moved
    drift = tl.sum(sums) / count
    variance = tl.sum(squares) / count - drift * drift

    mean, bias = pivot + drift, tl.load(bias_ptr + channel)
    scale = tl.load(weight_ptr + channel) * tl.rsqrt(variance + eps)
    for start in range(0, count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        at = ((index // LENGTH).to(tl.int64) * channels + channel) * LENGTH + index % LENGTH
        x = tl.load(x_ptr + at, mask=index < count, eviction_policy="evict_first")
        tl.store(out_ptr + at, (x - mean) * scale + bias, mask=index < count)


def kernel_function(x, weight, bias):
    x, weight, bias = (each.contiguous() for each in (x, weight, bias))
    batch, channels, length = x.shape
    out = torch.empty_like(x)
    batch_norm[(channels,)](x, weight, bias, out, channels, batch * length, EPS, length, **LAUNCH)
    return out
