"""Weights stream through registers, where one instruction turns two codes into two floats.

The product is transposed, so that the weights are the tensor cores' tall operand and the few rows
of `x` their narrow one. Scales are applied to a group's sums, not to each weight.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

TILE_N = 128
WARPS = 4
STAGES = 4
PROGRAMS_PER_SM = 2  # with fewer tiles than this, k is split


@triton.jit
def unpack_pair(words, zero, dtype: tl.constexpr, HAS_PTX: tl.constexpr):
    """Codes 0 and 4 of each word, less the zero point, along a new last dimension."""
    if HAS_PTX and dtype.primitive_bitwidth == 16:
        # 128 and 1024 are the floats whose last bit is worth 1, so a code can be put in their bits.
        BASE: tl.constexpr = 0x4300 if dtype == tl.bfloat16 else 0x6400
        low, high = tl.inline_asm_elementwise(
            "{ .reg .b32 pair; lop3.b32 pair, $2, 0x000F000F, $3, 0xEA; mov.b32 {$0, $1}, pair; }",
            "=h,=h,r,r", [words, BASE * 0x10001], (tl.int16, tl.int16), True, 1,
        )  # fmt: skip
        zero = (zero | BASE).to(tl.int16)
        return tl.join(low, high).to(dtype, bitcast=True) - zero.to(dtype, bitcast=True)
    return (tl.join(words & 15, words >> 16 & 15) - zero).to(dtype)


@triton.jit
def int4_matmul(
    x, codes, scales, zeros_ptr, out_ptr, m, n, k, span,
    GROUP: tl.constexpr, STAGES: tl.constexpr, HAS_PTX: tl.constexpr,
):  # fmt: skip
    TILE_M: tl.constexpr = x.block_shape[0]
    TILE_K: tl.constexpr = x.block_shape[1]
    TILE_N: tl.constexpr = codes.block_shape[1]
    row, col, first = tl.program_id(0) * TILE_M, tl.program_id(1) * TILE_N, tl.program_id(2) * span
    rows, cols = row + tl.arange(0, TILE_M), col + tl.arange(0, TILE_N)
    total = tl.zeros((TILE_N, TILE_M), tl.float32)
    for start in tl.range(first, tl.minimum(first + span, k), TILE_K, num_stages=STAGES):
        group = start // GROUP
        words = codes.load([start // 8, col]).T
        zero = tl.load(zeros_ptr + group * (n // 8) + cols // 8, mask=cols < n)
        zero = (zero >> cols % 8 * 4 & 15)[:, None, None]
        pair0 = unpack_pair(words, zero, x.dtype, HAS_PTX)
        pair1 = unpack_pair(words >> 4, zero, x.dtype, HAS_PTX)
        pair2 = unpack_pair(words >> 8, zero, x.dtype, HAS_PTX)
        pair3 = unpack_pair(words >> 12, zero, x.dtype, HAS_PTX)
        # In this order each word is unpacked by the thread that needs its codes. `x` follows it.
        weight = tl.join(tl.join(pair0, pair1), tl.join(pair2, pair3))
        weight = weight.permute(0, 4, 3, 1, 2).reshape(TILE_N, TILE_K)
        inputs = x.load([row, start]).reshape(TILE_M, TILE_K // 8, 2, 4)
        inputs = inputs.permute(0, 3, 1, 2).reshape(TILE_M, TILE_K)
        sums = tl.dot(weight, inputs.T, input_precision="ieee")  # float32 would default to TF32
        total += sums * scales.load([group, col]).T.to(tl.float32)
    out_rows = (tl.program_id(2) * m + rows[None, :]).to(tl.int64)
    inside = (rows[None, :] < m) & (cols[:, None] < n)
    tl.store(out_ptr + out_rows * n + cols[:, None], total, inside)


def describe(matrix, *tile):
    if not matrix.is_contiguous() or matrix.data_ptr() % 16:  # TMA needs aligned rows
        matrix = matrix.clone(memory_format=torch.contiguous_format)
    return TensorDescriptor.from_tensor(matrix, list(tile))


def kernel_function(x, codes, scales, zeros):
    (m, k), n = x.shape, codes.shape[1]
    group = k // len(scales)
    tile_m, tile_k = min(64, max(16, triton.next_power_of_2(m))), math.gcd(group, 128)
    down, across = triton.cdiv(m, tile_m), triton.cdiv(n, TILE_N)
    sms = torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 4
    span = triton.cdiv(k // tile_k, triton.cdiv(PROGRAMS_PER_SM * sms, down * across)) * tile_k
    splits = triton.cdiv(k, span)
    out = x.new_empty(m, n) if splits == 1 else x.new_empty(splits, m, n, dtype=torch.float32)
    int4_matmul[down, across, splits](
        describe(x, tile_m, tile_k), describe(codes, tile_k // 8, TILE_N),
        describe(scales, 1, TILE_N), zeros.contiguous(), out, m, n, k, span,
        group, STAGES, x.is_cuda and not torch.version.hip, num_warps=WARPS,
    )  # fmt: skip
    return out if splits == 1 else out.sum(0).to(x.dtype)
