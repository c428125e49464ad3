"""A linear layer in FP8, with a scale for each block of its inputs and of its weights.

`x` is (m, k) and `weight` is (n, k), both row-major in e4m3. Each 1x128 block of `x` has a float32
scale in `x_scales`, which is column-major, and each 128x128 block of `weight` has one in the
row-major `weight_scales`. The last blocks may be partial. Sums are in float32.
"""

import torch

# DeepSeek-V3's shared expert: the gate and up projections of 4,096 tokens.
CASES = [{"m": 4096, "n": 4096, "k": 7168}]
UNTIMED = [{"m": 132, "n": 272, "k": 464}]
CONSTANT = ["weight", "weight_scales"]

BLOCK = 128
E4M3_MAX = 448


def blocks_in(size):
    return -(-size // BLOCK)


def make_inputs(m, n, k, dtype=torch.bfloat16):
    def quantised(rows):  # a block's largest value is near the format's
        return (torch.randn(rows, k) * 128).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)

    def scales(*shape):  # up to 8 times apart, so that a neighbour's will not do
        return (3 * torch.rand(shape) - 9).exp2()

    x_scales, weight_scales = scales(blocks_in(k), m).T, scales(blocks_in(n), blocks_in(k))
    return quantised(m), quantised(n), x_scales, weight_scales / k**0.5, dtype


def reference(x, weight, x_scales, weight_scales, out_dtype):
    n, k = weight.shape
    x_scales = x_scales.repeat_interleave(BLOCK, 1)[:, :k]
    weight_scales = weight_scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:n, :k]
    return ((x.float() * x_scales) @ (weight.float() * weight_scales).T).to(out_dtype)


def cublaslt(x, weight, x_scales, weight_scales, out_dtype):
    return torch._scaled_mm(x, weight.T, x_scales, weight_scales.T, out_dtype=out_dtype)


LIBRARIES = {"cuBLASLt": cublaslt}


def flops(m, n, k):
    return 2 * m * n * k


def bytes_moved(m, n, k, dtype=torch.bfloat16):
    scales = (m + blocks_in(n)) * blocks_in(k)
    return (m + n) * k + scales * torch.float32.itemsize + m * n * dtype.itemsize
