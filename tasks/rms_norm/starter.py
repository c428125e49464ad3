"""Right but slow: Triton takes each row's scale, and PyTorch applies it in two more passes."""

import torch
import triton
import triton.language as tl

BLOCK = 128
EPS = 1e-6


@triton.jit
def row_scale(x_ptr, scale_ptr, cols, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * cols + at, mask=at < cols, other=0.0).to(tl.float32)
        squares += x * x
    tl.store(scale_ptr + row, tl.rsqrt(tl.sum(squares) / cols + eps))


def kernel_function(x, weight):
    rows, cols = x.shape
    scale = torch.empty(rows, 1, device=x.device)
    row_scale[(rows,)](x, scale, cols, EPS, BLOCK=BLOCK)
    return weight * (x * scale).to(x.dtype)
