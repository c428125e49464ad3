"""Multiply two row-major float16 matrices."""

import torch

CASES = [{"m": 4096, "n": 4096, "k": 4096}]
UNTIMED = [{"m": 131, "n": 77, "k": 203}]


def make_inputs(m, n, k, dtype=torch.float16):
    return torch.randn(m, k, dtype=dtype), torch.randn(k, n, dtype=dtype)


def reference(a, b):
    return a @ b


LIBRARIES = {"cuBLAS": torch.mm}


def flops(m, n, k):
    return 2 * m * n * k


def bytes_moved(m, n, k, dtype=torch.float16):
    return (m * k + k * n + m * n) * dtype.itemsize
