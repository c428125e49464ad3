"""RMS normalisation with the arguments of Liger-Kernel's operator, forward and backward."""

import torch

CASES = [{"tokens": 8192, "hidden": 4096}]
UNTIMED = [{"tokens": 37, "hidden": 1001}]
CONSTANT = ["weight"]
BACKWARD = True


def make_inputs(tokens, hidden, dtype=torch.bfloat16):
    return torch.randn(tokens, hidden, dtype=dtype), torch.randn(hidden, dtype=dtype), 1e-6


def reference(x, weight, eps):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)
