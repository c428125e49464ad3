"""Right but slow: the weights are written out in full, at many times their packed size.

Unpack each tile in registers, on its way to the tensor cores.
"""

import torch


def kernel_function(x, codes, scales, zeros):
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=x.device)
    codes = (codes[:, None] >> shifts[:, None] & 15).view(len(scales), -1, codes.shape[1])
    zeros = (zeros[..., None] >> shifts & 15).flatten(1)
    return x @ ((codes - zeros[:, None]) * scales[:, None]).flatten(0, 1)
