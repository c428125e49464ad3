"""A float16 convolution of width 1, with a bias, over (batch, channels, length)."""

import torch

# The first layer of the convolution block in NeMo's Conformer-CTC Large, on 20 s utterances.
CASES = [{"batch": 64, "c_in": 512, "c_out": 1024, "length": 512}]
UNTIMED = [{"batch": 3, "c_in": 77, "c_out": 45, "length": 131}]
CONSTANT = ["weight", "bias"]


def make_inputs(batch, c_in, c_out, length, dtype=torch.float16):
    x, weight = torch.randn(batch, c_in, length), torch.randn(c_out, c_in, 1) / c_in**0.5
    return x.to(dtype), weight.to(dtype), torch.randn(c_out, dtype=dtype)


def reference(x, weight, bias):
    return torch.nn.functional.conv1d(x, weight, bias)


def cublas(x, weight, bias):
    return torch.baddbmm(bias[:, None], weight[:, :, 0].expand(len(x), -1, -1), x)


LIBRARIES = {"cuDNN": reference, "cuBLAS": cublas}


def flops(batch, c_in, c_out, length):
    return 2 * batch * length * c_out * c_in


def bytes_moved(batch, c_in, c_out, length, dtype=torch.float16):
    return (batch * (c_in + c_out) * length + c_out * c_in + c_out) * dtype.itemsize
