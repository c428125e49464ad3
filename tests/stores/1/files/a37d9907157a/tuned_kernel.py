"""Right but slow: it walks each row three times, in small steps."""

import torch
import triton
import triton.language as tl

BLOCK = 2048


@triton.jit
def softmax(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    x_ptr += tl.program_id(0) * cols
    out_ptr += tl.program_id(0) * cols
    largest = -float("inf")
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, mask=at < cols, other=-float("inf")).to(tl.float32)
        largest = tl.maximum(largest, tl.max(x))
    total = 0.0
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, mask=at < cols, other=-float("inf")).to(tl.float32)
        total += tl.sum(tl.exp(x - largest))
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, mask=at < cols).to(tl.float32)
        tl.store(out_ptr + at, tl.exp(x - largest) / total, mask=at < cols)


def kernel_function(x):
    out = torch.empty_like(x)
    softmax[(x.shape[0],)](x, out, x.shape[1], BLOCK=BLOCK)
    return out
