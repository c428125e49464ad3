"""Root-mean-square normalisation of float32 rows, as Llama-style models write it."""

import torch

CASES = [{"rows": 8192, "cols": 4096}]
UNTIMED = [{"rows": 37, "cols": 1001}]
CONSTANT = ["weight"]
EPS = 1e-6


def make_inputs(rows, cols):
    # Rows are of unlike sizes, so that leaving out the normalisation shows.
    return torch.randn(rows, cols) * (0.5 + torch.rand(rows, 1)), torch.randn(cols)


def reference(x, weight):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    normalised = wide * torch.rsqrt(wide.pow(2).mean(dim=-1, keepdim=True) + EPS)
    return weight * normalised.to(x.dtype)


def pytorch(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, EPS)


def liger(x, weight):
    from liger_kernel.transformers.functional import liger_rms_norm

    return liger_rms_norm(x, weight, EPS)


LIBRARIES = {"PyTorch": pytorch, "Liger": liger}


def flops(rows, cols):
    return 4 * rows * cols


def bytes_moved(rows, cols, dtype=torch.float32):
    return (2 * rows * cols + cols) * dtype.itemsize
