"""Multiply a batch of pairs of row-major float16 matrices."""

import torch

# BERT-large's attention scores: 48 sequences of 512 tokens, each with 16 heads of 64.
CASES = [{"batch": 768, "m": 512, "n": 512, "k": 64}]
UNTIMED = [{"batch": 2, "m": 67, "n": 131, "k": 45}]


def make_inputs(batch, m, n, k, dtype=torch.float16):
    return torch.randn(batch, m, k, dtype=dtype), torch.randn(batch, k, n, dtype=dtype)


def reference(a, b):
    return torch.bmm(a, b)


LIBRARIES = {"cuBLAS": torch.bmm}


def flops(batch, m, n, k):
    return 2 * batch * m * n * k


def bytes_moved(batch, m, n, k, dtype=torch.float16):
    return batch * (m * k + k * n + m * n) * dtype.itemsize
