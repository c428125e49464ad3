"""Softmax over each row of a float32 matrix."""

import torch

CASES = [{"rows": 4096, "cols": 4096}]
UNTIMED = [{"rows": 37, "cols": 1001}]


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def reference(x):
    return torch.softmax(x, dim=-1)


def liger(x):
    from liger_kernel.transformers.functional import liger_softmax

    return liger_softmax(x)


def flashinfer(x):
    from flashinfer.sampling import softmax

    return softmax(x)


LIBRARIES = {"PyTorch": reference, "Liger": liger, "FlashInfer": flashinfer}


def flops(rows, cols):
    return 5 * rows * cols


def bytes_moved(rows, cols, dtype=torch.float32):
    return 2 * rows * cols * dtype.itemsize
