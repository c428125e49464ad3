"""Add a float16 residual, and return the sum's layer norm and the sum itself."""

import torch

# The encoder of Whisper large: 16 clips of 1,500 frames.
CASES = [{"rows": 24000, "cols": 1280}]
UNTIMED = [{"rows": 11, "cols": 1001}]
CONSTANT = ["weight", "bias"]
EPS = 1e-5


def make_inputs(rows, cols, dtype=torch.float16):
    # Rows are off centre and of unlike sizes, so that leaving out a statistic shows.
    residual = torch.randn(rows, cols) * (0.5 + 2 * torch.rand(rows, 1)) + torch.randn(rows, 1)
    inputs = torch.randn(rows, cols), residual, torch.randn(cols), torch.randn(cols)
    return tuple(each.to(dtype) for each in inputs)


def reference(x, residual, weight, bias):
    total = x + residual
    return torch.nn.functional.layer_norm(total, weight.shape, weight, bias, EPS), total


def fla(x, residual, weight, bias):
    from fla.modules.norm.layernorm import layer_norm

    return layer_norm(x, weight, bias, residual, EPS, prenorm=True)


LIBRARIES = {"PyTorch": reference, "flash-linear-attention": fla}


def flops(rows, cols):
    return 9 * rows * cols


def bytes_moved(rows, cols, dtype=torch.float16):
    return (4 * rows * cols + 2 * cols) * dtype.itemsize
