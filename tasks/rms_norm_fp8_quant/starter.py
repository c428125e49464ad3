"""Right but slow: the sum, the norm, the scales and the cast each go through memory.

Hold a row in registers, as blocks of 128, and write all four results from there.
"""

import torch


def kernel_function(x, residual, weight):
    total = x.float() + residual
    residual.copy_(total)
    normalised = torch.rms_norm(total, weight.shape, weight.float(), 1e-6).to(x.dtype)
    blocks = normalised.float().unflatten(1, (-1, 128))
    scales = blocks.abs().amax(dim=2).clamp(min=1e-4) / 448
    return (blocks / scales[..., None]).to(torch.float8_e4m3fn).flatten(1), scales, normalised
