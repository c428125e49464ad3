"""For KernelBench level 2 problem 12: cuBLAS, then the two elementwise steps as one."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def scale_and_leak(y_ptr, size, scale, slope, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    y = tl.load(y_ptr + at, mask=at < size) * scale
    tl.store(y_ptr + at, tl.where(y < 0, y * slope, y), mask=at < size)


class ModelNew(torch.nn.Module):
    def __init__(self, width_in, width_out, scale, slope):
        super().__init__()
        self.layer = torch.nn.Linear(width_in, width_out)
        self.constants = (scale, slope)

    def forward(self, x):
        y = self.layer(x)
        scale_and_leak[(triton.cdiv(y.numel(), BLOCK),)](y, y.numel(), *self.constants, BLOCK=BLOCK)
        return y
