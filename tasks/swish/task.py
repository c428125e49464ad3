"""Swish, or SiLU: each float16 value times its own sigmoid."""

import torch

# The feed-forward layer of NeMo's Conformer-CTC Large: 64 utterances of 512 frames.
CASES = [{"rows": 32768, "cols": 2048}]
UNTIMED = [{"rows": 13, "cols": 331}]


def make_inputs(rows, cols, dtype=torch.float16):
    # Wide enough to reach both flat ends of the sigmoid.
    return (3 * torch.randn(rows, cols, dtype=dtype),)


def reference(x):
    return torch.nn.functional.silu(x)


LIBRARIES = {"PyTorch": reference}


def flops(rows, cols):
    return 4 * rows * cols


def bytes_moved(rows, cols, dtype=torch.float16):
    return 2 * rows * cols * dtype.itemsize
