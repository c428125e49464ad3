"""The gate of a Llama-style MLP: the swish of one float16 matrix times another."""

import torch

# Llama 3 8B, on 4,096 tokens.
CASES = [{"rows": 4096, "cols": 14336}]
UNTIMED = [{"rows": 13, "cols": 331}]


def make_inputs(rows, cols, dtype=torch.float16):
    # The gate is wide enough to reach both flat ends of the sigmoid.
    return 3 * torch.randn(rows, cols, dtype=dtype), torch.randn(rows, cols, dtype=dtype)


def reference(gate, up):
    return torch.nn.functional.silu(gate) * up


def liger(gate, up):
    from liger_kernel.transformers.functional import liger_swiglu

    return liger_swiglu(gate, up)


LIBRARIES = {"Liger": liger}


def flops(rows, cols):
    return 5 * rows * cols


def bytes_moved(rows, cols, dtype=torch.float16):
    return 3 * rows * cols * dtype.itemsize
