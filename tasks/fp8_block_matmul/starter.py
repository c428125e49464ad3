"""Right but slow: each block of k is a float32 product of its own, which goes out to memory.

Multiply in FP8 on the tensor cores, and scale each block's sums while they are in registers.
"""

import torch

BLOCK = 128


def kernel_function(x, weight, x_scales, weight_scales, out_dtype):
    total = torch.zeros(len(x), len(weight), device=x.device)
    column_scales = weight_scales.repeat_interleave(BLOCK, 0)[: len(weight)]
    for block, start in enumerate(range(0, x.shape[1], BLOCK)):
        sums = x[:, start : start + BLOCK].float() @ weight[:, start : start + BLOCK].float().T
        total += sums * x_scales[:, block, None] * column_scales[:, block]
    return total.to(out_dtype)
