"""Vector add, and a twin that ends by doing its first 2% again."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["blocks"])
def add(x_ptr, y_ptr, out_ptr, blocks):
    block = tl.program_id(0)
    at = tl.where(block < blocks, block, block - blocks).to(tl.int64) * 1024 + tl.arange(0, 1024)
    tl.store(out_ptr + at, tl.load(x_ptr + at) + tl.load(y_ptr + at))


def kernel_function(x, y, work=1):
    out, blocks = torch.empty_like(x), x.numel() // 1024
    add[(round(work * blocks),)](x, y, out, blocks)
    return out


def slowed(x, y):
    return kernel_function(x, y, work=1.02)
