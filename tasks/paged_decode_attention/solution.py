"""Flash decoding in equal shares, planned on the GPU.

The tiles of all sequences are laid end to end and cut into one share for each program, so the
programs end together however uneven the lengths. A second kernel merges each sequence's pieces.
"""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

TOKENS_PER_WARP = 16
VALUES_PER_WARP = 2048  # of the output. A group that fits one warp never waits for another
WARPS_PER_SM = 8
NUM_STAGES = 3
MAX_PIECES_PER_STEP = 32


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
def attend(
    q_ptr, k_ptr, v_ptr, table_ptr, lengths_ptr, pieces_ptr, log_totals_ptr,
    q_strides, k_strides, v_strides, table_strides, lengths_stride, batch, scale,
    GROUP: tl.constexpr, HEAD_DIM: tl.constexpr, PAGE_SIZE: tl.constexpr,
    BATCH: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
    MERGES_EARLY: tl.constexpr,
):  # fmt: skip
    if MERGES_EARLY:
        gdc_launch_dependents()
    kv_head, share = tl.program_id(0).to(tl.int64), tl.program_id(1)
    starts, ends, size = plan(lengths_ptr, lengths_stride, batch, tl.num_programs(1), BATCH, TILE)
    low, high = share * size, (share + 1) * size
    heads, dims = kv_head * GROUP + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    in_group, in_head = tl.arange(0, ROWS) < GROUP, dims < HEAD_DIM
    k_ptr += kv_head * k_strides[2] + dims * k_strides[3]
    v_ptr += kv_head * v_strides[2] + dims * v_strides[3]
    q_ptr += heads[:, None] * q_strides[1] + dims * q_strides[2]

    start = pick(starts, tl.sum(ends <= low))
    for sequence in range(tl.sum(ends <= low), tl.minimum(tl.sum(starts < high), batch)):
        length = tl.load(lengths_ptr + sequence * lengths_stride)
        first, last = tl.maximum(low - start, 0) * TILE, tl.minimum((high - start) * TILE, length)
        start += tl.cdiv(length, TILE)
        q = tl.load(q_ptr + sequence * q_strides[0], mask=in_group[:, None] & in_head, other=0.0)
        own_table = table_ptr + sequence * table_strides[0]

        mixed = tl.zeros((ROWS, WIDTH), tl.float32)
        largest = tl.full((ROWS,), -float("inf"), tl.float32)
        totals = tl.zeros((ROWS, TILE), tl.float32)  # summed last, since that crosses threads
        pages = pages_of(own_table, table_strides[1], first, last, PAGE_SIZE, TILE)
        for at in range(first, last, TILE):
            tokens = at + tl.arange(0, TILE)
            rows, mask = tokens % PAGE_SIZE, (tokens < last)[:, None] & in_head
            k = tl.load(k_ptr + (pages * k_strides[0] + rows * k_strides[1])[:, None], mask, 0.0)
            v = tl.load(v_ptr + (pages * v_strides[0] + rows * v_strides[1])[:, None], mask, 0.0)
            pages = pages_of(own_table, table_strides[1], at + TILE, last, PAGE_SIZE, TILE)
            scores = tl.dot(q, k.T, input_precision="ieee")  # float32 would default to TF32
            scores = tl.where(tokens < last, scores * scale, -float("inf"))
            raised = tl.maximum(largest, tl.max(scores, axis=1))
            weights, fade = tl.exp2(scores - raised[:, None]), tl.exp2(largest - raised)[:, None]
            largest, totals = raised, totals * fade + weights
            mixed = tl.dot(weights.to(v.dtype), v, mixed * fade, input_precision="ieee")

        total = tl.sum(totals, axis=1)
        # From each piece to the next, the share or the sequence goes up, so their sum names it.
        piece = (share + sequence) * tl.num_programs(0) * GROUP + heads
        tl.store(log_totals_ptr + piece, largest + tl.log2(total), mask=in_group)
        mixed /= total[:, None]
        tl.store(pieces_ptr + piece[:, None] * WIDTH + dims, mixed, mask=in_group[:, None])


@triton.jit
def merge(
    pieces_ptr, log_totals_ptr, lengths_ptr, out_ptr, lengths_stride, shares,
    HEAD_DIM: tl.constexpr, BATCH: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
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
    tl.store(out_ptr + (sequence * heads + head) * HEAD_DIM + dims, out, mask=dims < HEAD_DIM)


def kernel_function(q, k_cache, v_cache, table, lengths):
    (batch, heads, head_dim), (_, page_size, kv_heads, _) = q.shape, k_cache.shape
    gpu = torch.cuda.get_device_properties(q.device) if q.is_cuda else None
    # From Hopper on, the merge can be launched and planned while the first kernel runs.
    is_early = bool(gpu and torch.version.cuda and gpu.major >= 9)
    group = heads // kv_heads
    rows, width = (max(16, triton.next_power_of_2(size)) for size in (group, head_dim))
    warps = min(4, triton.cdiv(rows * width, VALUES_PER_WARP))
    shares = max(1, (gpu.multi_processor_count if gpu else 1) * WARPS_PER_SM // (warps * kv_heads))
    step = min(MAX_PIECES_PER_STEP, triton.next_power_of_2(2 * shares // batch + 1))
    sizes = {
        "BATCH": triton.next_power_of_2(batch),
        "WIDTH": width,
        "TILE": warps * TOKENS_PER_WARP,
    }
    pieces = q.new_empty(shares + batch, heads, width, dtype=torch.float32)
    log_totals = q.new_empty(shares + batch, heads, dtype=torch.float32)
    out = q.new_empty(q.shape)
    scale = math.log2(math.e) / math.sqrt(head_dim)  # the GPU's own exponential is to base 2
    attend[(kv_heads, shares)](
        q, k_cache, v_cache, table, lengths, pieces, log_totals,
        q.stride(), k_cache.stride(), v_cache.stride(), table.stride(), lengths.stride(0),
        batch, scale, group, head_dim, page_size, ROWS=rows, **sizes, MERGES_EARLY=is_early,
        num_warps=warps, num_stages=NUM_STAGES,
    )  # fmt: skip
    merge[(batch, heads)](
        pieces, log_totals, lengths, out, lengths.stride(0), shares, head_dim, **sizes,
        PIECES=step, IS_EARLY=is_early, **({"launch_pdl": True} if is_early else {}),
        num_warps=min(8, triton.cdiv(step * width, VALUES_PER_WARP)),
    )  # fmt: skip
    return out
