"""Right but unfused: the patches, the product and its sum with the bias all go through memory.

Gather the patches inside the product's own loop, and finish each tile before storing it.
"""

import torch


def kernel_function(x, weight, bias):
    patches = torch.nn.functional.unfold(x, 3, stride=2)
    y = weight.flatten(1) @ patches + bias[:, None]
    return y.relu().unflatten(2, [(size - 1) // 2 for size in x.shape[2:]])
