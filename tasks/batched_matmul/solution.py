"""Resident programs take tile after tile through TMA, and load the next while one is stored.

The tiles of one pair run together, so its inputs stay in L2.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# For 16-bit numbers, on a GPU with Hopper's shared memory.
TILE_M = 64
TILE_N = 128
WARPS = 4
STAGES = 2
PROGRAMS_PER_SM = 3


@triton.jit
def batched_matmul(a, b, out, batch, m, n, k):
    TILE_M: tl.constexpr = a.block_shape[1]
    TILE_K: tl.constexpr = a.block_shape[2]
    TILE_N: tl.constexpr = b.block_shape[2]
    down, across = tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N)
    for tile in tl.range(tl.program_id(0), batch * down * across, tl.num_programs(0), flatten=True):
        pair, row = tile // (down * across), tile // across % down * TILE_M
        col = tile % across * TILE_N
        total = tl.zeros((TILE_M, TILE_N), tl.float32)
        for start in range(0, k, TILE_K):
            left = a.load([pair, row, start]).reshape(TILE_M, TILE_K)
            right = b.load([pair, start, col]).reshape(TILE_K, TILE_N)
            total = tl.dot(left, right, total, input_precision="ieee")  # not TF32, for float32
        out.store([pair, row, col], total.to(out.dtype).reshape(1, TILE_M, TILE_N))


def empty_aligned(like, *shape):
    """A tensor whose rows start at multiples of 16 bytes, as TMA needs."""
    padded = shape[-1] + -shape[-1] % (16 // like.itemsize)
    return like.new_empty(*shape[:-1], padded)[..., : shape[-1]]


def describe(tensor, *tile):
    *strides, last = tensor.stride()
    are_aligned = all(each and each * tensor.itemsize % 16 == 0 for each in strides)
    if last != 1 or tensor.data_ptr() % 16 or not are_aligned:
        tensor = empty_aligned(tensor, *tensor.shape).copy_(tensor)
    return TensorDescriptor.from_tensor(tensor, list(tile))


def kernel_function(a, b):
    (batch, m, k), n = a.shape, b.shape[2]
    gpu = torch.cuda.get_device_properties(a.device) if a.is_cuda else None
    if gpu and gpu.major in (9, 10) and a.itemsize == 2:
        tile_m, tile_n, tile_k = TILE_M, TILE_N, 64
        programs = PROGRAMS_PER_SM * gpu.multi_processor_count
        options = {"num_warps": WARPS, "num_stages": STAGES}
    else:
        tile_m, tile_n, tile_k, options = 64, 64, 32, {}
        programs = batch * triton.cdiv(m, tile_m) * triton.cdiv(n, tile_n)
    out = empty_aligned(a, batch, m, n)
    batched_matmul[(programs,)](
        describe(a, 1, tile_m, tile_k), describe(b, 1, tile_k, tile_n),
        describe(out, 1, tile_m, tile_n), batch, m, n, k, **options,
    )  # fmt: skip
    return out.contiguous()
