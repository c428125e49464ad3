"""Right but slow: a program for each head moves very little, and loads the tables again."""

import torch
import triton
import triton.language as tl


@triton.jit
def rope(x_ptr, cos_ptr, sin_ptr, out_ptr, length, heads, half, BLOCK: tl.constexpr):
    position, pair = tl.program_id(0) // heads % length, tl.arange(0, BLOCK)
    cos = tl.load(cos_ptr + position * half + pair, mask=pair < half).to(tl.float32)
    sin = tl.load(sin_ptr + position * half + pair, mask=pair < half).to(tl.float32)
    at = tl.program_id(0) * 2 * half + pair
    first = tl.load(x_ptr + at, mask=pair < half)
    second = tl.load(x_ptr + at + half, mask=pair < half)
    tl.store(out_ptr + at, first * cos - second * sin, mask=pair < half)
    tl.store(out_ptr + at + half, second * cos + first * sin, mask=pair < half)


def kernel_function(x, cos, sin):
    (batch, length, heads, _), half = x.shape, cos.shape[1]
    out = torch.empty_like(x)
    block = triton.next_power_of_2(half)
    rope[(batch * length * heads,)](x, cos, sin, out, length, heads, half, BLOCK=block)
    return out
