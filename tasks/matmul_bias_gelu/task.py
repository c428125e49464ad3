"""A float16 linear layer and its exact GELU: the first half of a transformer's MLP."""

import torch

CASES = [{"m": 8192, "n": 4096, "k": 1024}]
UNTIMED = [{"m": 131, "n": 77, "k": 203}]
CONSTANT = ["weight", "bias"]


def make_inputs(m, n, k, dtype=torch.float16):
    x, weight, bias = torch.randn(m, k), torch.randn(n, k) / k**0.5, torch.randn(n)
    return x.to(dtype), weight.to(dtype), bias.to(dtype)


def reference(x, weight, bias):
    return torch.nn.functional.gelu(torch.nn.functional.linear(x, weight, bias))


def cublaslt(x, weight, bias):
    """Its GELU is the approximation by tanh, which is within the tolerance."""
    return torch._addmm_activation(bias, x, weight.T, use_gelu=True)


LIBRARIES = {"cuBLAS": reference, "cuBLASLt": cublaslt}


def flops(m, n, k):
    return 2 * m * n * k


def bytes_moved(m, n, k, dtype=torch.float16):
    return (m * k + n * k + n + m * n) * dtype.itemsize
