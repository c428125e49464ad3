"""Filter each float16 channel with its own centred taps, and add a bias."""

import torch

# The convolution block of NeMo's Conformer-CTC Large, on 20 s utterances.
CASES = [{"batch": 64, "channels": 512, "length": 512, "taps": 31}]
UNTIMED = [{"batch": 2, "channels": 3, "length": 261, "taps": 9}]
CONSTANT = ["weight", "bias"]


def make_inputs(batch, channels, length, taps, dtype=torch.float16):
    x, weight = torch.randn(batch, channels, length), torch.randn(channels, 1, taps) / taps**0.5
    return x.to(dtype), weight.to(dtype), torch.randn(channels, dtype=dtype)


def reference(x, weight, bias):
    return torch.nn.functional.conv1d(x, weight, bias, padding="same", groups=len(weight))


LIBRARIES = {"PyTorch": reference}


def flops(batch, channels, length, taps):
    return 2 * batch * channels * length * taps


def bytes_moved(batch, channels, length, taps, dtype=torch.float16):
    return channels * (2 * batch * length + taps + 1) * dtype.itemsize
