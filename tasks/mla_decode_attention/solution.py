"""Flash decoding in equal shares, with each row of the cache read once as both key and value.

The tiles of all sequences are laid end to end and cut into one share for each program, so the
programs end together however uneven the lengths. A second kernel merges each sequence's pieces.

A tile of DeepSeek's rows takes a third of Hopper's shared memory, and Triton's own pipeline needs
three to keep one arriving. So for those there is a kernel in Gluon, which manages with two.
"""

import math

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

HOPPER_TILE = 64
HOPPER_MAX_HEADS = 64
HOPPER_WARPS_FOR_16_HEADS = 4
PLAIN_HEADS = 16
PLAIN_TILE_BYTES = 32768  # of latent values
PLAIN_PROGRAMS_PER_SM = 2
PLAIN_LAUNCH = {"num_warps": 4, "num_stages": 3}
MAX_PIECES_PER_STEP = 32
MERGED_VALUES_PER_WARP = 2048

# Triton 3.6 has only the old name, and 3.9 only the new.
async_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared


@triton.jit
def plan(lengths_ptr, lengths_stride, batch, shares, BATCH: tl.constexpr, TILE: tl.constexpr):
    """Where each sequence's tiles start and end among all of them, and how many make a share."""
    each = tl.arange(0, BATCH)
    tiles = tl.cdiv(tl.load(lengths_ptr + each * lengths_stride, mask=each < batch, other=0), TILE)
    ends = tl.cumsum(tiles)
    return ends - tiles, ends, tl.maximum(tl.cdiv(tl.sum(tiles), shares), 1)


@triton.jit
def pick(values, index):
    return tl.sum(tl.where(tl.arange(0, values.shape[0]) == index, values, 0))


@triton.jit
def pages_of(table_ptr, stride, first, last, PAGE_SIZE: tl.constexpr, TILE: tl.constexpr):
    """The page of each token in a tile, or just one if tiles never cross pages."""
    tokens = first if PAGE_SIZE % TILE == 0 else first + tl.arange(0, TILE)
    return tl.load(table_ptr + tokens // PAGE_SIZE * stride, mask=tokens < last).to(tl.int64)


@triton.jit
def load_part(rows_ptr, inside, stride, FIRST: tl.constexpr, SIZE: tl.constexpr):
    """SIZE values of each row, padded with zeros to a width that a product takes."""
    dims = tl.arange(0, max(16, triton.next_power_of_2(SIZE)))[None, :]
    mask = inside[:, None] & (dims < SIZE)
    return tl.load(rows_ptr[:, None] + (FIRST + dims) * stride, mask=mask, other=0.0)


@triton.jit
def attend(
    q_ptr, cache_ptr, table_ptr, lengths_ptr, pieces_ptr, log_totals_ptr,
    q_strides, cache_strides, table_strides, lengths_stride, batch, head_count, scale,
    LATENT_DIM: tl.constexpr, ROPE_DIM: tl.constexpr, PAGE_SIZE: tl.constexpr,
    BATCH: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    heads, share = tl.program_id(0).to(tl.int64) * HEADS + tl.arange(0, HEADS), tl.program_id(1)
    starts, ends, size = plan(lengths_ptr, lengths_stride, batch, tl.num_programs(1), BATCH, TILE)
    low, high = share * size, (share + 1) * size
    is_head = heads < head_count

    start = pick(starts, tl.sum(ends <= low))
    for sequence in range(tl.sum(ends <= low), tl.minimum(tl.sum(starts < high), batch)):
        length = tl.load(lengths_ptr + sequence * lengths_stride)
        first, last = tl.maximum(low - start, 0) * TILE, tl.minimum((high - start) * TILE, length)
        start += tl.cdiv(length, TILE)
        q_rows = q_ptr + sequence * q_strides[0] + heads * q_strides[1]
        q_latent = load_part(q_rows, is_head, q_strides[2], 0, LATENT_DIM)
        q_rope = load_part(q_rows, is_head, q_strides[2], LATENT_DIM, ROPE_DIM)
        own_table = table_ptr + sequence * table_strides[0]

        mixed = tl.zeros((HEADS, WIDTH), tl.float32)
        largest = tl.full((HEADS,), -float("inf"), tl.float32)
        totals = tl.zeros((HEADS, TILE), tl.float32)  # summed last, since that crosses warps
        pages = pages_of(own_table, table_strides[1], first, last, PAGE_SIZE, TILE)
        for at in range(first, last, TILE):
            tokens = at + tl.arange(0, TILE)
            inside = tokens < last
            rows = cache_ptr + pages * cache_strides[0] + tokens % PAGE_SIZE * cache_strides[1]
            latent = load_part(rows, inside, cache_strides[2], 0, LATENT_DIM)
            rope = load_part(rows, inside, cache_strides[2], LATENT_DIM, ROPE_DIM)
            pages = pages_of(own_table, table_strides[1], at + TILE, last, PAGE_SIZE, TILE)
            scores = tl.dot(q_rope, rope.T, input_precision="ieee")  # float32 defaults to TF32
            scores = tl.dot(q_latent, latent.T, scores, input_precision="ieee")
            scores = tl.where(inside[None, :], scores * scale, -float("inf"))
            raised = tl.maximum(largest, tl.max(scores, axis=1))
            weights, fade = tl.exp2(scores - raised[:, None]), tl.exp2(largest - raised)[:, None]
            largest, totals = raised, totals * fade + weights
            mixed = tl.dot(weights.to(latent.dtype), latent, mixed * fade, input_precision="ieee")

        # From each piece to the next, the share or the sequence goes up, so their sum names it.
        piece, total = (share + sequence) * head_count + heads, tl.sum(totals, axis=1)
        tl.store(log_totals_ptr + piece, largest + tl.log2(total), mask=is_head)
        own = piece[:, None] * WIDTH + tl.arange(0, WIDTH)
        tl.store(pieces_ptr + own, mixed / total[:, None], mask=is_head[:, None])


@gluon.jit
def allocate(blocks, COUNT: gl.constexpr):
    shape: gl.constexpr = [COUNT, 1, blocks.block_type.shape[1], blocks.block_type.shape[2]]
    return gl.allocate_shared_memory(blocks.dtype, shape, blocks.layout)


@gluon.jit
def fetch(blocks, page, row, arrived, latent, rope, is_wanted=True):
    """Start copying a block of rows into shared memory. Rows outside the page arrive as zeros."""
    size_bytes: gl.constexpr = blocks[0].block_type.nbytes + blocks[1].block_type.nbytes
    mbarrier.expect(arrived, size_bytes, pred=is_wanted)
    async_load(blocks[0], [page, row, 0], arrived, latent, is_wanted)
    async_load(blocks[1], [page, row, 0], arrived, rope, is_wanted)


@gluon.jit
def as_rows(block):
    return block.reshape([block.shape[1], block.shape[2]])


@gluon.jit
def as_columns(block):
    return as_rows(block).permute([1, 0])


@gluon.jit
def add(a, b):
    return a + b


@gluon.jit
def locate(tile, high, each, lengths, starts, ends, table_ptr, table_strides, PAGE_SIZE, TILE):
    """A tile's page and row. A last tile is moved back, to end at its sequence's last token.

    It then holds no unused row, whose NaNs would survive a weight of zero.
    """
    owns, at = (starts <= tile) & (tile < ends), (tile - starts) * TILE
    entry = gl.sum(gl.where(owns, each * table_strides[0] + at // PAGE_SIZE * table_strides[1], 0))
    row = gl.sum(gl.where(owns, at % PAGE_SIZE + gl.minimum(lengths - at - TILE, 0), 0))
    return gl.load(table_ptr + entry, mask=tile < high).to(gl.int32), row


@gluon.jit
def attend_on_hopper(
    q_latent_blocks, q_rope_blocks, latent_blocks, rope_blocks,
    table_ptr, lengths_ptr, pieces_ptr, log_totals_ptr,
    table_strides, lengths_stride, batch, head_count, scale, PAGE_SIZE: gl.constexpr,
    BATCH: gl.constexpr, HEADS: gl.constexpr, WIDTH: gl.constexpr, TILE: gl.constexpr,
):  # fmt: skip
    """As `attend`, but two tiles take turns, and their copies run on from sequence to sequence.

    Both products are transposed. The tokens, and then the latent values, fill the 64 rows of the
    matrix instruction, and the few heads are its columns.
    """
    WARPS: gl.constexpr = gl.num_warps()
    IN_EACH_WARP: gl.constexpr = gl.BlockedLayout([(BATCH + 31) // 32], [32], [WARPS], [0])
    ACROSS: gl.constexpr = WARPS // 4
    SCORES: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, ACROSS], [16, HEADS // ACROSS, 16])
    MIXED: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [WARPS, 1], [16, HEADS, 16])
    WEIGHTS: gl.constexpr = gl.NVMMASharedLayout.get_default_for([TILE, HEADS], rope_blocks.dtype)
    gdc_launch_dependents()
    q_latent, q_rope = allocate(q_latent_blocks, 1).index(0), allocate(q_rope_blocks, 1).index(0)
    latents, ropes = allocate(latent_blocks, 2), allocate(rope_blocks, 2)
    shared_weights = gl.allocate_shared_memory(rope_blocks.dtype, [TILE, HEADS], WEIGHTS)
    arrived = gl.allocate_shared_memory(gl.int64, [3, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(3):  # one for each tile, and one for the queries
        mbarrier.init(arrived.index(index), count=1)
    hopper.fence_async_shared()
    tl.debug_barrier()

    first_head, share = gl.program_id(0) * HEADS, gl.program_id(1)
    each = gl.arange(0, BATCH, IN_EACH_WARP)
    lengths = gl.load(lengths_ptr + each * lengths_stride, mask=each < batch, other=0).to(gl.int32)
    ends = gl.associative_scan(gl.cdiv(lengths, TILE), 0, add)
    starts = ends - gl.cdiv(lengths, TILE)
    size = gl.cdiv(gl.max(ends), gl.num_programs(1))
    low, high = share * size, gl.minimum((share + 1) * size, gl.max(ends))
    places = each, lengths, starts, ends, table_ptr, table_strides
    queries, cache = (q_latent_blocks, q_rope_blocks), (latent_blocks, rope_blocks)
    for index in gl.static_range(2):
        page, row = locate(low + index, high, *places, PAGE_SIZE, TILE)
        buffers = arrived.index(index), latents.index(index), ropes.index(index)
        fetch(cache, page, row, *buffers, low + index < high)

    first_sequence = gl.sum((ends <= low).to(gl.int32))
    for sequence in range(first_sequence, gl.sum((starts < high).to(gl.int32))):
        fetch(queries, sequence, first_head, arrived.index(2), q_latent, q_rope)
        start = gl.sum(gl.where(each == sequence, starts, 0))
        length = gl.sum(gl.where(each == sequence, lengths, 0))
        mixed = gl.zeros([WIDTH, HEADS], gl.float32, MIXED)
        largest = gl.full([HEADS], -float("inf"), gl.float32, gl.SliceLayout(0, SCORES))
        totals = gl.zeros([TILE, HEADS], gl.float32, SCORES)
        mbarrier.wait(arrived.index(2), (sequence - first_sequence) % 2)
        for tile in range(gl.maximum(start, low), gl.minimum(start + gl.cdiv(length, TILE), high)):
            next_page, next_row = locate(tile + 2, high, *places, PAGE_SIZE, TILE)
            turn = (tile - low) % 2
            latent, rope = latents.index(turn), ropes.index(turn)
            mbarrier.wait(arrived.index(turn), (tile - low) // 2 % 2)
            scores = gl.zeros([TILE, HEADS], gl.float32, SCORES)
            scores = hopper.warpgroup_mma(as_rows(rope), as_columns(q_rope), scores)
            scores = hopper.warpgroup_mma(as_rows(latent), as_columns(q_latent), scores)
            moved_back = (tile + 1 - start) * TILE - length
            is_new = gl.arange(0, TILE, gl.SliceLayout(1, SCORES)) >= moved_back
            scores = gl.where(is_new[:, None], scores * scale, -float("inf"))
            raised = gl.maximum(largest, gl.max(scores, axis=0))
            weights, fade = gl.exp2(scores - raised[None, :]), gl.exp2(largest - raised)
            largest, totals = raised, totals * fade[None, :] + weights
            shared_weights.store(weights.to(shared_weights.dtype))
            mixed *= gl.convert_layout(fade, gl.SliceLayout(0, MIXED))[None, :]
            hopper.fence_async_shared()
            tl.debug_barrier()
            mixed = hopper.warpgroup_mma(as_columns(latent), shared_weights, mixed)
            tl.debug_barrier()  # every warp has finished with the tile
            fetch(cache, next_page, next_row, arrived.index(turn), latent, rope, tile + 2 < high)

        total = gl.convert_layout(gl.sum(totals, axis=0), gl.SliceLayout(0, MIXED))
        largest = gl.convert_layout(largest, gl.SliceLayout(0, MIXED))
        heads = first_head + gl.arange(0, HEADS, gl.SliceLayout(0, MIXED))
        piece, is_head = (share + sequence).to(gl.int64) * head_count + heads, heads < head_count
        gl.store(log_totals_ptr + piece, largest + gl.log2(total), mask=is_head)
        own = piece[None, :] * WIDTH + gl.arange(0, WIDTH, gl.SliceLayout(1, MIXED))[:, None]
        gl.store(pieces_ptr + own, mixed * (1 / total)[None, :], mask=is_head[None, :])


@triton.jit
def merge(
    pieces_ptr, log_totals_ptr, lengths_ptr, out_ptr, lengths_stride, shares,
    LATENT_DIM: tl.constexpr, BATCH: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
    PIECES: tl.constexpr, IS_EARLY: tl.constexpr,
):  # fmt: skip
    sequence, head, heads = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    starts, ends, size = plan(lengths_ptr, lengths_stride, tl.num_programs(0), shares, BATCH, TILE)
    start, end = pick(starts, sequence), pick(ends, sequence)
    last = tl.where(start < end, tl.cdiv(end, size), 0)
    dims = tl.arange(0, WIDTH)
    mixed, largest, total = tl.zeros((WIDTH,), tl.float32), -float("inf"), 0.0
    if IS_EARLY:
        gdc_wait()
    for first in range(start // size, last, PIECES):
        share = first + tl.arange(0, PIECES)
        piece, inside = (share + sequence) * heads + head, share < last
        log_totals = tl.load(log_totals_ptr + piece, mask=inside, other=-float("inf"))
        pieces = tl.load(pieces_ptr + piece[:, None] * WIDTH + dims, inside[:, None], other=0.0)
        raised = tl.maximum(largest, tl.max(log_totals))
        weights, fade = tl.exp2(log_totals - raised), tl.exp2(largest - raised)
        largest, total = raised, total * fade + tl.sum(weights)
        mixed = mixed * fade + tl.sum(weights[:, None] * pieces, axis=0)
    out = mixed / tl.maximum(total, 1.0)  # an empty sequence, as pads a CUDA graph's batch, gets 0
    tl.store(out_ptr + (sequence * heads + head) * LATENT_DIM + dims, out, mask=dims < LATENT_DIM)


def fits_hopper(gpu, q, cache, latent_dim):
    is_hopper = gpu is not None and torch.version.cuda is not None and gpu.major == 9
    is_dense = all(each.is_contiguous() and each.data_ptr() % 16 == 0 for each in (q, cache))
    sizes = q.element_size(), latent_dim, q.shape[2] - latent_dim, cache.shape[1] % HOPPER_TILE
    return is_hopper and is_dense and sizes == (2, 512, 64, 0)


def in_blocks(x, rows, latent_dim):
    layout = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=3)
    parts = x[..., :latent_dim], x[..., latent_dim:]
    return [TensorDescriptor.from_tensor(part, [1, rows, part.shape[2]], layout) for part in parts]


def kernel_function(q, cache, table, lengths, latent_dim, scale):
    (batch, heads, row_dim), page_size = q.shape, cache.shape[1]
    gpu = torch.cuda.get_device_properties(q.device) if q.is_cuda else None
    programs = gpu.multi_processor_count if gpu else 2
    width = max(16, triton.next_power_of_2(latent_dim))
    if on_hopper := fits_hopper(gpu, q, cache, latent_dim):
        tile, block = HOPPER_TILE, min(HOPPER_MAX_HEADS, max(16, triton.next_power_of_2(heads)))
    else:
        tile = min(64, max(16, PLAIN_TILE_BYTES // (width * q.element_size())))
        block, programs = PLAIN_HEADS, programs * PLAIN_PROGRAMS_PER_SM
    blocks = triton.cdiv(heads, block)
    shares = max(1, programs // blocks)
    step = min(MAX_PIECES_PER_STEP, triton.next_power_of_2(2 * shares // batch + 1))
    sizes = {"BATCH": triton.next_power_of_2(batch), "WIDTH": width, "TILE": tile}
    pieces = q.new_empty(shares + batch, heads, width, dtype=torch.float32)
    log_totals = q.new_empty(shares + batch, heads, dtype=torch.float32)
    out = q.new_empty(batch, heads, latent_dim)
    scale *= math.log2(math.e)  # the GPU's own exponential is to base 2
    if on_hopper:
        attend_on_hopper[(blocks, shares)](
            *in_blocks(q, block, latent_dim), *in_blocks(cache, tile, latent_dim),
            table, lengths, pieces, log_totals, table.stride(), lengths.stride(0),
            batch, heads, scale, page_size, HEADS=block, **sizes,
            num_warps=HOPPER_WARPS_FOR_16_HEADS if block == 16 else 8,
        )  # fmt: skip
    else:
        attend[(blocks, shares)](
            q, cache, table, lengths, pieces, log_totals,
            q.stride(), cache.stride(), table.stride(), lengths.stride(0), batch, heads, scale,
            latent_dim, row_dim - latent_dim, page_size, HEADS=block, **sizes, **PLAIN_LAUNCH,
        )  # fmt: skip
    # On Hopper it is launched and planned while the first kernel runs.
    merge[(batch, heads)](
        pieces, log_totals, lengths, out, lengths.stride(0), shares, latent_dim, **sizes,
        PIECES=step, IS_EARLY=on_hopper, **({"launch_pdl": True} if on_hopper else {}),
        num_warps=min(8, triton.cdiv(step * width, MERGED_VALUES_PER_WARP)),
    )  # fmt: skip
    return out
