"""One program a group. It reads the group for its statistics, then again while L2 is warm."""

import torch
import triton
import triton.language as tl

EPS = 1e-5
LAUNCH = {"BLOCK": 16384, "num_warps": 32}


@triton.jit
def group_norm(
    x_ptr, weight_ptr, bias_ptr, out_ptr, groups, group_channels, length, eps, BLOCK: tl.constexpr
):
    count = group_channels * length
    x_ptr += tl.program_id(0).to(tl.int64) * count
    out_ptr += tl.program_id(0).to(tl.int64) * count
    # Sums are taken about one of the values, so that a large mean does not swamp the variance.
    pivot = tl.load(x_ptr).to(tl.float32)
    sums, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, count, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, mask=at < count)
        moved = tl.where(at < count, x - pivot, 0.0)
        sums += moved
        squares += moved * moved
    drift = tl.sum(sums) / count
    mean, rstd = pivot + drift, tl.rsqrt(tl.sum(squares) / count - drift * drift + eps)

    for member in range(group_channels):
        channel = tl.program_id(0) % groups * group_channels + member
        scale, bias = rstd * tl.load(weight_ptr + channel), tl.load(bias_ptr + channel)
        for start in range(0, length, BLOCK):
            frames = start + tl.arange(0, BLOCK)
            at = member * length + frames
            x = tl.load(x_ptr + at, mask=frames < length, eviction_policy="evict_first")
            tl.store(out_ptr + at, (x - mean) * scale + bias, mask=frames < length)


def kernel_function(x, weight, bias, groups):
    x, weight, bias = (each.contiguous() for each in (x, weight, bias))
    batch, channels, length = x.shape
    out = torch.empty_like(x)
    grid = (batch * groups,)
    group_norm[grid](x, weight, bias, out, groups, channels // groups, length, EPS, **LAUNCH)
    return out
