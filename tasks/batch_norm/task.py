"""Normalise each float32 channel over the batch and time, as in training."""

import torch

# The convolution block of NeMo's Conformer-CTC Large, on 20 s utterances.
CASES = [{"batch": 64, "channels": 512, "length": 512}]
UNTIMED = [{"batch": 3, "channels": 5, "length": 601}]
CONSTANT = ["weight", "bias"]
EPS = 1e-5


def make_inputs(batch, channels, length):
    # Every signal has its own centre and size, so that statistics over the wrong axes show.
    signals = (batch, channels, 1)
    x = torch.randn(batch, channels, length) * (0.5 + torch.rand(signals)) + torch.randn(signals)
    return x + torch.randn(channels, 1), torch.randn(channels), torch.randn(channels)


def reference(x, weight, bias):
    return torch.nn.functional.batch_norm(x, None, None, weight, bias, training=True, eps=EPS)


LIBRARIES = {"cuDNN": reference}


def flops(batch, channels, length):
    return 8 * batch * channels * length


def bytes_moved(batch, channels, length, dtype=torch.float32):
    return channels * (2 * batch * length + 2) * dtype.itemsize
