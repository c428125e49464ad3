"""One program for each SM, which takes tile after tile through TMA and the tensor cores.

The two loops are flattened into one, so a tile's first loads overlap the last tile's store. Tiles
are visited in bands of rows, so that neighbours share L2.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# For large matrices of 16-bit numbers, on a GPU with Hopper's shared memory.
TILE_M = 128
TILE_N = 256
TILE_K = 64
WARPS = 8
STAGES = 4
BAND = 16
HALVES = True


@triton.jit
def matmul(a, b, out, m, n, k, BAND: tl.constexpr):
    TILE_M: tl.constexpr = a.block_shape[0]
    TILE_K: tl.constexpr = a.block_shape[1]
    TILE_N: tl.constexpr = b.block_shape[1]
    down, across = tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        band_start, place = tile // (BAND * across) * BAND, tile % (BAND * across)
        height = tl.minimum(down - band_start, BAND)
        row, col = (band_start + place % height) * TILE_M, place // height * TILE_N
        total = tl.zeros((TILE_M, TILE_N), tl.float32)
        for start in range(0, k, TILE_K):
            # float32 would default to TF32
            total = tl.dot(
                a.load([row, start]), b.load([start, col]), total, input_precision="ieee"
            )
        if out.block_shape[1] == TILE_N:
            out.store([row, col], total.to(out.dtype))
        else:
            # Half a tile at a time leaves shared memory for one more stage of loads.
            left, right = (
                total.to(out.dtype).reshape(TILE_M, 2, TILE_N // 2).permute(0, 2, 1).split()
            )
            out.store([row, col], left)
            out.store([row, col + TILE_N // 2], right)


def empty_aligned(like, *shape):
    """A tensor whose rows start at multiples of 16 bytes, as TMA needs."""
    padded = shape[-1] + -shape[-1] % (16 // like.itemsize)
    return like.new_empty(*shape[:-1], padded)[..., : shape[-1]]


def describe(tensor, *tile):
    *strides, last = tensor.stride()
    if last != 1 or tensor.data_ptr() % 16 or any(each * tensor.itemsize % 16 for each in strides):
        tensor = empty_aligned(tensor, *tensor.shape).copy_(tensor)
    return TensorDescriptor.from_tensor(tensor, list(tile))


def kernel_function(a, b):
    (m, k), n = a.shape, b.shape[1]
    gpu = torch.cuda.get_device_properties(a.device) if a.is_cuda else None
    if gpu and gpu.major in (9, 10) and a.itemsize == 2 and min(m, n) >= 1024:
        tile_m, tile_n, tile_k, programs = TILE_M, TILE_N, TILE_K, gpu.multi_processor_count
        options = {"num_warps": WARPS, "num_stages": STAGES}
    else:
        tile_m, tile_n, tile_k, options = 64, 64, 32, {}
        programs = triton.cdiv(m, tile_m) * triton.cdiv(n, tile_n)
    out = empty_aligned(a, m, n)
    matmul[(programs,)](
        describe(a, tile_m, tile_k), describe(b, tile_k, tile_n),
        describe(out, tile_m, tile_n // (1 + HALVES)), m, n, k, BAND, **options,
    )  # fmt: skip
    return out.contiguous()
