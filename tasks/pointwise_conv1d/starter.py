"""Right but slow: it transposes to a linear layer's layout and back.

Multiply the weights by each (channels, length) matrix as it lies, and add the bias to the tile.
"""

import torch


def kernel_function(x, weight, bias):
    y = torch.nn.functional.linear(x.mT.contiguous(), weight.squeeze(2), bias)
    return y.mT.contiguous()
