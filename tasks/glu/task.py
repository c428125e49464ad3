"""Gate the first half of the float16 channels by the sigmoid of the second."""

import torch

# The convolution block of NeMo's Conformer-CTC Large, on 20 s utterances.
CASES = [{"batch": 64, "channels": 512, "length": 512}]
UNTIMED = [{"batch": 3, "channels": 7, "length": 331}]


def make_inputs(batch, channels, length, dtype=torch.float16):
    # Wide enough to reach both flat ends of the sigmoid.
    return (3 * torch.randn(batch, 2 * channels, length, dtype=dtype),)


def reference(x):
    return torch.nn.functional.glu(x, dim=1)


LIBRARIES = {"PyTorch": reference}


def flops(batch, channels, length):
    return 4 * batch * channels * length


def bytes_moved(batch, channels, length, dtype=torch.float16):
    return 3 * batch * channels * length * dtype.itemsize
