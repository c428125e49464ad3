"""For KernelBench level 2 problem 1: cuDNN, then both biases and the ReLU in one pass."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def finish(y_ptr, before_ptr, after_ptr, channels, pixels, BLOCK: tl.constexpr):
    plane = tl.program_id(1)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    y_ptr += plane.to(tl.int64) * pixels
    y = tl.load(y_ptr + at, mask=at < pixels) + tl.load(before_ptr + plane % channels)
    y = tl.maximum(y, 0.0) + tl.load(after_ptr + plane % channels)
    tl.store(y_ptr + at, y, mask=at < pixels)


class ModelNew(torch.nn.Module):
    def __init__(self, channels_in, channels_out, window, bias_shape):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels_in, channels_out, window)
        self.bias = torch.nn.Parameter(torch.randn(bias_shape))

    def forward(self, x):
        y = torch.nn.functional.conv2d(x, self.conv.weight)
        batch, channels, height, width = y.shape
        grid = (triton.cdiv(height * width, BLOCK), batch * channels)
        finish[grid](y, self.conv.bias, self.bias, channels, height * width, BLOCK=BLOCK)
        return y
