"""Multiply two row-major float16 matrices."""

import torch

CASES = [{"m": 4096, "n": 4096, "k": 4096}]
UNTIMED = [{"m": 131, "n": 77, "k": 203}]


def make_inputs(m, n, k):
    return torch.randn(m, k, dtype=torch.float16), torch.randn(k, n, dtype=torch.float16)


def reference(a, b):
    return a @ b


def flops(m, n, k):
    return 2 * m * n * k


def bytes_moved(m, n, k):
    return (m * k + k * n + m * n) * 2
