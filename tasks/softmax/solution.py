"""One program a row. The row stays in registers, so it is read once and written once."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    offsets = tl.arange(0, BLOCK)
    inside = offsets < cols
    x = tl.load(x_ptr + start + offsets, mask=inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x))
    tl.store(out_ptr + start + offsets, weights / tl.sum(weights), mask=inside)


def kernel_function(x):
    x = x.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    softmax[(rows,)](x, out, cols, BLOCK=block, num_warps=min(16, max(1, block // 512)))
    return out
