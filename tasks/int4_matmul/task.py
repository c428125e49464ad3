"""A linear layer with 4-bit weights and 16-bit activations, on a step of decoding.

The weights are laid out as in a GPTQ checkpoint. `codes` is (k / 8, n), and each int32 holds 8
consecutive rows, the first in its lowest bits. Each `group` rows of a column share one of the
(k / group, n) `scales` and a zero point. `zeros` is (k / group, n / 8), packed likewise but along
its rows. A weight is `(code - zero) * scale`. `group` is a multiple of 32.
"""

import torch

# Qwen3-32B's gate and up projections, for 16 sequences.
CASES = [{"m": 16, "n": 51200, "k": 5120, "group": 128}]
UNTIMED = [{"m": 19, "n": 136, "k": 640, "group": 64}]
CONSTANT = ["codes", "scales", "zeros"]


def make_inputs(m, n, k, group, dtype=torch.bfloat16):
    def words(*shape):
        return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)

    scales = (2 * torch.rand(k // group, n) - 4).exp2() / k**0.5
    x = torch.randn(m, k, dtype=dtype)
    return x, words(k // 8, n), scales.to(dtype), words(k // group, n // 8)


def unpack(words, dim):
    nibbles = [(words >> shift & 15).to(torch.int8) for shift in range(0, 32, 4)]
    return torch.stack(nibbles, dim + 1).flatten(dim, dim + 1)


def reference(x, codes, scales, zeros):
    groups = unpack(codes, 0).unflatten(0, (len(scales), -1))
    weight = (groups - unpack(zeros, 1)[:, None]) * scales[:, None]
    return x @ weight.flatten(0, 1)


def tinygemm(x, codes, scales, zeros):
    """Its weights are `(code - 8) * scale + offset`, two to a byte with the first on top."""
    rows = unpack(codes, 0).T.to(torch.uint8)
    pairs = (rows[:, ::2] << 4 | rows[:, 1::2]).contiguous()
    packed = torch._convert_weight_to_int4pack(pairs, 8)
    scales_and_offsets = torch.stack([scales, (8 - unpack(zeros, 1)) * scales], 2)
    group = x.shape[1] // len(scales)
    return lambda x, *_: torch._weight_int4pack_mm(x, packed, group, scales_and_offsets)


def gemlite(x, codes, scales, zeros):
    from gemlite import DType, GemLiteLinear

    k, n = x.shape[1], codes.shape[1]
    dtype = {torch.float16: DType.FP16, torch.bfloat16: DType.BF16}[x.dtype]
    layer = GemLiteLinear(4, k // len(scales), k, n, input_dtype=dtype, output_dtype=dtype)
    parts = unpack(codes, 0).to(torch.uint8), scales, unpack(zeros, 1).to(x.dtype)
    layer.pack(*(each.T.contiguous() for each in parts))
    return lambda x, *_: layer(x)


LIBRARIES = {"tinygemm": tinygemm, "GemLite": gemlite}


def flops(m, n, k, group):
    return 2 * m * n * k


def bytes_moved(m, n, k, group, dtype=torch.bfloat16):
    return (k + k // group) * n // 2 + (m * k + k // group * n + m * n) * dtype.itemsize
