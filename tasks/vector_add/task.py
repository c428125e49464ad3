"""Add two float32 vectors."""

import torch

CASES = [{"n": 33_554_432}]
UNTIMED = [{"n": 10_007}]


def make_inputs(n):
    return torch.randn(n), torch.randn(n)


def reference(x, y):
    return x + y


LIBRARIES = {"PyTorch": torch.add}


def flops(n):
    return n


def bytes_moved(n, dtype=torch.float32):
    return 3 * n * dtype.itemsize
