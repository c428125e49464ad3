"""Right but unfused: PyTorch writes the sum, and Triton reads it back to normalise it."""

import torch
import triton
import triton.language as tl

EPS = 1e-5


@triton.jit
def layer_norm(x_ptr, weight_ptr, bias_ptr, out_ptr, cols, eps, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + at, mask=at < cols, other=0.0).to(tl.float32)
    centred = tl.where(at < cols, x - tl.sum(x) / cols, 0.0)
    y = centred * tl.rsqrt(tl.sum(centred * centred) / cols + eps)
    y = y * tl.load(weight_ptr + at, mask=at < cols) + tl.load(bias_ptr + at, mask=at < cols)
    tl.store(out_ptr + row * cols + at, y, mask=at < cols)


def kernel_function(x, residual, weight, bias):
    rows, cols = x.shape
    total, out = x + residual, torch.empty_like(x)
    layer_norm[(rows,)](total, weight, bias, out, cols, EPS, BLOCK=triton.next_power_of_2(cols))
    return out, total
