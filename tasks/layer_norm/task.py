"""Layer normalisation of float32 rows, with a learnt scale and shift."""

import torch

CASES = [{"rows": 8192, "cols": 4096}]
UNTIMED = [{"rows": 37, "cols": 1001}]
CONSTANT = ["weight", "bias"]
EPS = 1e-5


def make_inputs(rows, cols):
    # Rows are off centre and of unlike sizes, so that leaving out a statistic shows.
    x = torch.randn(rows, cols) * (0.5 + torch.rand(rows, 1)) + torch.randn(rows, 1)
    return x, torch.randn(cols), torch.randn(cols)


def reference(x, weight, bias):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, EPS)


def liger(x, weight, bias):
    from liger_kernel.transformers.functional import liger_layer_norm

    return liger_layer_norm(x, weight, bias, EPS)


LIBRARIES = {"PyTorch": reference, "Liger": liger}


def flops(rows, cols):
    return 8 * rows * cols


def bytes_moved(rows, cols, dtype=torch.float32):
    return (2 * rows * cols + 2 * cols) * dtype.itemsize
