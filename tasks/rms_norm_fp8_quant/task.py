"""Add to a bfloat16 residual in place, RMS-normalise, and quantise blocks of 128 to fp8.

`x` and `residual` are (rows, cols), where 128 divides `cols`. It returns the float8_e4m3fn values
and their float32 scales, (rows, cols / 128), which the experts take, and the normalised rows that
those were made from, which the router takes.
"""

import torch

# DeepSeek-V3, between attention and the experts.
CASES = [{"rows": 8192, "cols": 7168}]
UNTIMED = [{"rows": 13, "cols": 768}]
INPLACE = ["residual"]
CONSTANT = ["weight"]
EPS = 1e-6
BLOCK = 128
FP8_MAX = 448.0
LEAST_PEAK = 1e-4  # so that a block of zeros has a scale


def make_inputs(rows, cols, dtype=torch.bfloat16):
    # Rows are of unlike sizes, and a few channels are far larger than the rest, as in a real model.
    channels = torch.randn(cols).exp()
    residual = torch.randn(rows, cols) * channels * (0.5 + torch.rand(rows, 1))
    return torch.randn(rows, cols, dtype=dtype), residual.to(dtype), torch.randn(cols, dtype=dtype)


def reference(x, residual, weight):
    wide = torch.promote_types(x.dtype, torch.float32)
    total = x.to(wide) + residual
    residual.copy_(total)
    normalised = total * torch.rsqrt(total.square().mean(dim=1, keepdim=True) + EPS) * weight
    normalised = normalised.to(x.dtype)
    blocks = normalised.to(wide).unflatten(1, (-1, BLOCK))
    scales = blocks.abs().amax(dim=2).clamp(min=LEAST_PEAK) / FP8_MAX
    quantised = (blocks / scales[..., None]).to(torch.float8_e4m3fn)
    return quantised.flatten(1), scales.float(), normalised


def flashinfer(x, residual, weight):
    from flashinfer.norm import fused_add_rmsnorm_fp8_block_quant

    rows, cols = x.shape
    quantised, normalised = torch.empty_like(x, dtype=torch.float8_e4m3fn), torch.empty_like(x)
    scales = x.new_empty(cols // BLOCK, rows + -rows % 4, dtype=torch.float32)
    fused_add_rmsnorm_fp8_block_quant(quantised, scales, normalised, x, residual, weight, EPS)
    return quantised, scales.T[:rows], normalised


LIBRARIES = {"FlashInfer": flashinfer}


def flops(rows, cols):
    return 8 * rows * cols


def bytes_moved(rows, cols, dtype=torch.bfloat16):
    quantised = rows * cols + rows * cols // BLOCK * torch.float32.itemsize
    return (4 * rows * cols + cols) * dtype.itemsize + quantised
