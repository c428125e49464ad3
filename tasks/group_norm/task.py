"""Normalise each sample's groups of float32 channels, with a scale and shift."""

import torch

# The first layer of wav2vec 2.0 Base, on 10 s of audio. It has a group for each channel.
CASES = [{"batch": 4, "channels": 512, "length": 31999, "groups": 512}]
UNTIMED = [{"batch": 2, "channels": 9, "length": 301, "groups": 3}]
CONSTANT = ["weight", "bias"]
EPS = 1e-5


def make_inputs(batch, channels, length, groups):
    # Every signal has its own centre and size, so that statistics over the wrong axes show.
    signals = (batch, channels, 1)
    x = torch.randn(batch, channels, length) * (0.5 + torch.rand(signals)) + torch.randn(signals)
    return x, torch.randn(channels), torch.randn(channels), groups


def reference(x, weight, bias, groups):
    return torch.nn.functional.group_norm(x, groups, weight, bias, EPS)


def liger(x, weight, bias, groups):
    from liger_kernel.transformers.functional import liger_group_norm

    return liger_group_norm(x, weight, bias, len(weight), groups, EPS)


LIBRARIES = {"PyTorch": reference, "Liger": liger}


def flops(batch, channels, length, groups):
    return 8 * batch * channels * length


def bytes_moved(batch, channels, length, groups, dtype=torch.float32):
    return channels * (2 * batch * length + 2) * dtype.itemsize
