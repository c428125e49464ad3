"""Right but slow: every 3x3 patch is written to memory, nine times the input, and read back.

Gather the patches inside the product's own loop.
"""

import torch


def kernel_function(x, weight):
    patches = torch.nn.functional.unfold(x, 3, padding=1)
    return (weight.flatten(1) @ patches).unflatten(2, x.shape[2:])
