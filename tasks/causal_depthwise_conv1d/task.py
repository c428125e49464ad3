"""Filter each float16 channel with its own taps on the past, and add a bias."""

import torch

# The convolution in a block of Mamba-2.8B, on sequences of 2,048 tokens.
CASES = [{"batch": 4, "channels": 5120, "length": 2048, "taps": 4}]
UNTIMED = [{"batch": 2, "channels": 3, "length": 531, "taps": 3}]
CONSTANT = ["weight", "bias"]


def make_inputs(batch, channels, length, taps, dtype=torch.float16):
    x, weight = torch.randn(batch, channels, length), torch.randn(channels, 1, taps) / taps**0.5
    return x.to(dtype), weight.to(dtype), torch.randn(channels, dtype=dtype)


def reference(x, weight, bias):
    channels, _, taps = weight.shape
    y = torch.nn.functional.conv1d(x, weight, bias, padding=taps - 1, groups=channels)
    return y[..., : x.shape[2]]


def causal_conv1d(x, weight, bias):
    from causal_conv1d import causal_conv1d_fn

    return causal_conv1d_fn(x, weight[:, 0], bias)


LIBRARIES = {"causal-conv1d": causal_conv1d}


def flops(batch, channels, length, taps):
    return 2 * batch * channels * length * taps


def bytes_moved(batch, channels, length, taps, dtype=torch.float16):
    return channels * (2 * batch * length + taps + 1) * dtype.itemsize
