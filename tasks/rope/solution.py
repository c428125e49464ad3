"""One pass. A program turns several heads of one token, which share a row of the tables."""

import torch
import triton
import triton.language as tl

LAUNCH = {"HEADS": 16, "num_warps": 4}


@triton.jit
def rope(
    x_ptr, cos_ptr, sin_ptr, out_ptr, length, heads, half, blocks_in_token,
    PAIRS: tl.constexpr, HEADS: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0) // blocks_in_token
    head = (tl.program_id(0) % blocks_in_token * HEADS + tl.arange(0, HEADS))[:, None]
    pair = tl.arange(0, PAIRS)[None, :]
    angle = token % length * half + pair
    cos = tl.load(cos_ptr + angle, mask=pair < half).to(tl.float32)
    sin = tl.load(sin_ptr + angle, mask=pair < half).to(tl.float32)

    at = (token.to(tl.int64) * heads + head) * 2 * half + pair
    inside = (head < heads) & (pair < half)
    first, second = tl.load(x_ptr + at, mask=inside), tl.load(x_ptr + at + half, mask=inside)
    tl.store(out_ptr + at, first * cos - second * sin, mask=inside)
    tl.store(out_ptr + at + half, second * cos + first * sin, mask=inside)


def kernel_function(x, cos, sin):
    x, cos, sin = (each.contiguous() for each in (x, cos, sin))
    (batch, length, heads, _), half = x.shape, cos.shape[1]
    out = torch.empty_like(x)
    blocks_in_token, pairs = triton.cdiv(heads, LAUNCH["HEADS"]), triton.next_power_of_2(half)
    grid = (batch * length * blocks_in_token,)
    rope[grid](x, cos, sin, out, length, heads, half, blocks_in_token, pairs, **LAUNCH)
    return out
