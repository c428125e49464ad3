"""Right but slow: the host waits for `ends`, then launches a small product for each group.

Use one launch, in which each program finds its own group.
"""

import torch


def kernel_function(x, weights, ends):
    out = x.new_empty(len(x), weights.shape[1])
    start = 0
    for weight, end in zip(weights, ends.tolist(), strict=True):
        out[start:end] = torch.mm(x[start:end], weight.T)
        start = end
    return out
