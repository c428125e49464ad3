"""FP8 products over 128 columns at a time, each scaled and added to a float32 total.

Scaling needs a finished product, so a warpgroup leaves the tensor cores idle while it scales. On
Hopper two warpgroups therefore run out of step, each on half of a tile's rows, and one more warp
feeds them through a ring of buffers. That takes Gluon. Other GPUs get plain Triton.
"""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

STAGES = 4
EARLY = tl.constexpr(True)
BAND = 16  # rows of tiles that are visited together, to share their inputs in L2

BLOCK = tl.constexpr(128)  # of the scales. On Hopper a tile is one block high and two wide
HALF = tl.constexpr(64)  # the rows of a warpgroup

# Triton 3.6 has only the long names, and 3.9 only the short.
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.jit
def count_tiles(out):
    return gl.cdiv(out.shape[0], BLOCK) * gl.cdiv(out.shape[1], 2 * BLOCK)


@gluon.jit
def locate(tile, out, BAND: gl.constexpr):
    """A tile's first row and column."""
    tiles_in_band = BAND * gl.cdiv(out.shape[1], 2 * BLOCK)
    band_start, place = tile // tiles_in_band * BAND, tile % tiles_in_band
    height = gl.minimum(gl.cdiv(out.shape[0], BLOCK) - band_start, BAND)
    return (band_start + place % height) * BLOCK, place // height * 2 * BLOCK


@gluon.jit
def load_tiles(x, weight, x_scales, out, ring, BAND: gl.constexpr):
    xs, weights, scales, full, empty = ring
    STAGES: gl.constexpr = weights.shape[0]
    BYTES: gl.constexpr = 3 * BLOCK * BLOCK + 4 * BLOCK
    step = 0
    for tile in range(gl.program_id(0), count_tiles(out), gl.num_programs(0)):
        row, col = locate(tile, out, BAND)
        for block in range(x_scales.shape[0]):
            stage = step % STAGES
            mbarrier.wait(empty.index(stage), step // STAGES & 1 ^ 1)
            landed = full.index(stage)
            mbarrier.expect(landed, BYTES)
            tma_load(x, [row, block * BLOCK], landed, xs.index(stage))
            tma_load(weight, [col, block * BLOCK], landed, weights.index(stage))
            tma_load(x_scales, [block, row], landed, scales.index(stage))
            step += 1


@gluon.jit
def store(out, row, col, total, staging):
    tma.store_wait(0)
    staging.store(total.to(out.dtype))
    hopper.fence_async_shared()
    tma_store(out, [row, col], staging)


@gluon.jit
def start_product(x, weight, sums):
    """It overwrites `sums`, and takes them only so that it gets their registers."""
    return hopper.warpgroup_mma(x, weight.permute((1, 0)), sums, use_acc=False, is_async=True)


@gluon.jit
def add_scaled(total, sums, scale):
    """Impure, or the compiler puts it off until after the next product, and registers spill."""
    return gl.inline_asm_elementwise(
        "fma.rn.f32 $0, $1, $2, $3;", "=f,f,f,f", [sums, scale, total], gl.float32, False, 1
    )


@gluon.jit
def multiply_tiles(
    weight_scales_ptr, blocks, out, ring, stagings, half: gl.constexpr, BAND: gl.constexpr
):
    xs, weights, scales, full, empty = ring
    STAGES: gl.constexpr = weights.shape[0]
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, BLOCK, 32])
    zeros = gl.zeros((HALF, BLOCK), gl.float32, SUMS)
    step = 0
    for tile in range(gl.program_id(0), count_tiles(out), gl.num_programs(0)):
        row, col = locate(tile, out, BAND)
        left_ptr = weight_scales_ptr + col // BLOCK * blocks
        right_ptr = left_ptr + gl.where(col + BLOCK < out.shape[1], blocks, 0)
        rows = row + half * HALF + gl.arange(0, HALF, gl.SliceLayout(1, SUMS))[:, None]
        # Loaded for each row, a scale is not waited for until it is used, one step later.
        left_ptr, right_ptr, inside = left_ptr + 0 * rows, right_ptr + 0 * rows, rows < out.shape[0]
        left_scale, right_scale = gl.load(left_ptr, inside), gl.load(right_ptr, inside)
        left, right = zeros, zeros
        if EARLY:
            mbarrier.wait(full.index(step % STAGES), step // STAGES & 1)
        for block in range(blocks):
            stage = step % STAGES
            x, weight = xs.index(stage).slice(half * HALF, HALF), weights.index(stage)
            if not EARLY:
                mbarrier.wait(full.index(stage), step // STAGES & 1)
            product = start_product(x, weight.slice(0, BLOCK), zeros)
            x_scale = scales.index(stage).permute((1, 0)).slice(half * HALF, HALF).load(SUMS)
            left_factor, right_factor = x_scale * left_scale, x_scale * right_scale
            left_scale = gl.load(left_ptr + block + 1, inside & (block + 1 < blocks))
            right_scale = gl.load(right_ptr + block + 1, inside & (block + 1 < blocks))
            sums = hopper.warpgroup_mma_wait(0, deps=[product])
            left = add_scaled(left, sums, left_factor)
            product = start_product(x, weight.slice(BLOCK, BLOCK), sums)
            step += 1
            if EARLY:
                mbarrier.wait(full.index(step % STAGES), step // STAGES & 1, block + 1 < blocks)
            sums = hopper.warpgroup_mma_wait(0, deps=[product])
            mbarrier.arrive(empty.index(stage))
            right = add_scaled(right, sums, right_factor)
        store(out, row + half * HALF, col, left, stagings.index(half))
        store(out, row + half * HALF, col + BLOCK, right, stagings.index(half))
    tma.store_wait(0)


@gluon.jit
def hopper_matmul(
    x, weight, x_scales, weight_scales_ptr, out, STAGES: gl.constexpr, BAND: gl.constexpr
):
    xs = gl.allocate_shared_memory(x.dtype, [STAGES, BLOCK, BLOCK], x.layout)
    weights = gl.allocate_shared_memory(weight.dtype, [STAGES, 2 * BLOCK, BLOCK], weight.layout)
    stagings = gl.allocate_shared_memory(out.dtype, [2, HALF, BLOCK], out.layout)
    scales = gl.allocate_shared_memory(gl.float32, [STAGES, 1, BLOCK], x_scales.layout)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=2)
    ring, blocks = (xs, weights, scales, full, empty), x_scales.shape[0]
    gl.warp_specialize(
        [
            (multiply_tiles, (weight_scales_ptr, blocks, out, ring, stagings, 0, BAND)),
            (multiply_tiles, (weight_scales_ptr, blocks, out, ring, stagings, 1, BAND)),
            (load_tiles, (x, weight, x_scales, out, ring, BAND)),
        ],
        worker_num_warps=[4, 1],
        worker_num_regs=[232, 40],
    )


@triton.jit
def plain_matmul(
    x_ptr, weight_ptr, x_scales_ptr, weight_scales_ptr, out_ptr, m, n, k,
    x_stride, weight_stride, x_scales_stride,
):  # fmt: skip
    rows = (tl.program_id(0).to(tl.int64) * HALF + tl.arange(0, HALF))[:, None]
    cols = (tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[None, :]
    blocks = tl.cdiv(k, BLOCK)
    total = tl.zeros((HALF, BLOCK), tl.float32)
    for block in range(blocks):
        at = block * BLOCK + tl.arange(0, BLOCK)
        across, down = at[None, :], at[:, None]
        x = tl.load(x_ptr + rows * x_stride + across, (rows < m) & (across < k), other=0.0)
        weight = tl.load(
            weight_ptr + cols * weight_stride + down, (cols < n) & (down < k), other=0.0
        )
        x_scale = tl.load(x_scales_ptr + block * x_scales_stride + rows, rows < m)
        weight_scale = tl.load(weight_scales_ptr + tl.program_id(1) * blocks + block)
        total += tl.dot(x, weight) * (x_scale * weight_scale)
    tl.store(out_ptr + rows * n + cols, total, (rows < m) & (cols < n))


def empty_aligned(rows, cols, dtype, device):
    """A matrix whose rows start at multiples of 16 bytes, as TMA needs."""
    padded = cols + -cols % (16 // dtype.itemsize)
    return torch.empty(rows, padded, dtype=dtype, device=device)[:, :cols]


def aligned(matrix):
    row_bytes = matrix.stride(0) * matrix.itemsize
    if matrix.stride(1) == 1 and matrix.data_ptr() % 16 == row_bytes % 16 == 0:
        return matrix
    return empty_aligned(*matrix.shape, matrix.dtype, matrix.device).copy_(matrix)


def describe(matrix, rows, cols, swizzle_bytes=128):
    layout = gl.NVMMASharedLayout(swizzle_bytes, 8 * matrix.itemsize)
    return TensorDescriptor.from_tensor(matrix, [rows, cols], layout)


def kernel_function(x, weight, x_scales, weight_scales, out_dtype):
    (m, k), n, block, half = x.shape, len(weight), BLOCK.value, HALF.value
    x, weight, x_scales = aligned(x), aligned(weight), aligned(x_scales.float().T)
    weight_scales = weight_scales.float().contiguous()
    gpu = torch.cuda.get_device_properties(x.device) if x.is_cuda and torch.version.cuda else None
    if gpu and gpu.major == 9 and out_dtype.itemsize == 2:
        out = empty_aligned(m, n, out_dtype, x.device)
        tiles = triton.cdiv(m, block) * triton.cdiv(n, 2 * block)
        hopper_matmul[(min(tiles, gpu.multi_processor_count),)](
            describe(x, block, block), describe(weight, 2 * block, block),
            describe(x_scales, 1, block, swizzle_bytes=0), weight_scales,
            describe(out, half, block), STAGES, BAND,
        )  # fmt: skip
        return out.contiguous()
    out = torch.empty(m, n, dtype=out_dtype, device=x.device)
    plain_matmul[triton.cdiv(m, half), triton.cdiv(n, block)](
        x, weight, x_scales, weight_scales, out, m, n, k,
        x.stride(0), weight.stride(0), x_scales.stride(0), num_warps=8,
    )  # fmt: skip
    return out
