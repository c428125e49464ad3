"""A Conformer's whole convolution block in float16, as in inference.

Layer norm, a pointwise convolution, GLU, a depthwise convolution, batch norm with running
statistics, swish, another pointwise convolution, and the residual.
`x` is (batch, length, channels).
"""

import torch
from torch.nn import functional

# NeMo's Conformer-CTC Large, on 20 s utterances.
CASES = [{"batch": 64, "length": 512, "channels": 512, "taps": 31}]
UNTIMED = [{"batch": 2, "length": 45, "channels": 37, "taps": 9}]
CONSTANT = ["layer_norm", "expand", "depthwise", "running_mean", "running_var", "batch_norm", "mix"]
KEEP_RANGE = ["running_var"]
EPS = 1e-5


def make_inputs(batch, length, channels, taps, dtype=torch.float16):
    def weight_and_bias(outputs, *inputs):
        weight = torch.randn(outputs, *inputs) / torch.Size(inputs).numel() ** 0.5
        return weight.to(dtype), (0.5 * torch.randn(outputs)).to(dtype)

    # Frames are off centre and of unlike sizes, so that leaving out a statistic shows.
    frames = (batch, length, 1)
    x = torch.randn(batch, length, channels) * (0.5 + torch.rand(frames)) + torch.randn(frames)
    return (
        x.to(dtype),
        weight_and_bias(channels),
        weight_and_bias(2 * channels, channels, 1),
        weight_and_bias(channels, 1, taps),
        (0.5 * torch.randn(channels)).to(dtype),
        (0.25 + torch.rand(channels)).to(dtype),
        weight_and_bias(channels),
        weight_and_bias(channels, channels, 1),
    )


def reference(x, layer_norm, expand, depthwise, running_mean, running_var, batch_norm, mix):
    """Each layer is a pair of its weight and its bias."""
    channels = x.shape[2]
    y = functional.layer_norm(x, (channels,), *layer_norm, EPS).mT
    y = functional.glu(functional.conv1d(y, *expand), dim=1)
    y = functional.conv1d(y, *depthwise, padding="same", groups=channels)
    y = functional.silu(functional.batch_norm(y, running_mean, running_var, *batch_norm, eps=EPS))
    return x + functional.conv1d(y, *mix).mT


def flops(batch, length, channels, taps):
    return 2 * batch * length * channels * (3 * channels + taps)


def bytes_moved(batch, length, channels, taps, dtype=torch.float16):
    matrices, vectors = channels * (3 * channels + taps), 10 * channels
    return (2 * batch * length * channels + matrices + vectors) * dtype.itemsize
