"""Tokens are sorted by expert on the GPU, into tiles of rows that each belong to one expert.

The first product gathers its rows from `x` and applies SwiGLU in registers. The second reads and
writes whole tiles, and a last pass adds up each token's rows. The host never learns the loads. No
floats are added by atomics, so results repeat exactly.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# For 16-bit numbers on Hopper and later.
MAX_TILE_M = 128
UP_TILE_N = 128
UP_WARPS = 8
UP_STAGES = 4
DOWN_TILE_N = 256
DOWN_WARPS = 8
DOWN_STAGES = 3
DOWN_PER_SM = 1
SKIPS = True
SORT_BLOCK = 256

SPACING = tl.constexpr(32)  # between counters, since atomics on one line of the cache take turns


@triton.jit
def count_rows(chosen_ptr, counts_ptr, rows_ptr, choices, BLOCK: tl.constexpr):
    """Gives each choice a row among its expert's."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    expert = tl.load(chosen_ptr + at, mask=at < choices)
    ranks = tl.atomic_add(counts_ptr + expert * SPACING, 1, mask=at < choices, sem="relaxed")
    tl.store(rows_ptr + at, ranks, mask=at < choices)


@triton.jit
def place_rows(
    chosen_ptr, counts_ptr, rows_ptr, tokens_ptr, owners_ptr, heights_ptr, tiles_ptr, choices,
    experts, k, EXPERTS: tl.constexpr, TILE_M: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Moves those into whole tiles. Notes each row's token, and each tile's expert and height."""
    at, each = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, EXPERTS)
    inside = at < choices
    expert, ranks = tl.load(chosen_ptr + at, inside, other=0), tl.load(rows_ptr + at, inside)
    counts = tl.load(counts_ptr + each * SPACING, mask=each < experts, other=0)
    tiles = tl.cdiv(counts, TILE_M)
    rows = tl.gather(tl.cumsum(tiles) - tiles, expert, 0) * TILE_M + ranks
    tl.store(rows_ptr + at, rows, mask=inside)
    tl.store(tokens_ptr + rows, at // k, mask=inside)
    is_first = inside & (ranks % TILE_M == 0)
    tl.store(owners_ptr + rows // TILE_M, expert, mask=is_first)
    tl.store(heights_ptr + rows // TILE_M, tl.gather(counts, expert, 0) - ranks, mask=is_first)
    tl.store(tiles_ptr, tl.sum(tiles), mask=tl.program_id(0) == 0)


@triton.jit
def swiglu_tile(
    x_ptr, gate_up, tokens_ptr, out_ptr, expert, row, col, height, hidden, x_stride, out_stride,
    TILE_M: tl.constexpr,
):  # fmt: skip
    TILE_N: tl.constexpr = gate_up.block_shape[1]
    TILE_K: tl.constexpr = gate_up.block_shape[2]
    rows, steps = tl.arange(0, TILE_M), tl.arange(0, TILE_K)[None, :]
    tokens = tl.load(tokens_ptr + row + rows, mask=rows < height, other=0)
    x_tile = x_ptr + tokens[:, None].to(tl.int64) * x_stride + steps
    total = tl.zeros((TILE_M, 2 * TILE_N), tl.float32)
    for start in range(0, hidden, TILE_K):
        inside = (rows[:, None] < height) & (steps < hidden - start)
        x = tl.load(x_tile + start, mask=inside, other=0.0)
        both = gate_up.load([2 * expert, col, start]).reshape(2 * TILE_N, TILE_K)
        total = tl.dot(x, both.T, total, input_precision="ieee")  # float32 would default to TF32
    gate, up = total.reshape(TILE_M, 2, TILE_N).permute(0, 2, 1).split()
    cols = col + tl.arange(0, TILE_N)[None, :]
    out_tile = out_ptr + (row + rows[:, None]).to(tl.int64) * out_stride + cols
    tl.store(out_tile, gate * tl.sigmoid(gate) * up, mask=cols < out_stride)


@triton.jit
def project_up(
    x_ptr, gate_up, tokens_ptr, owners_ptr, heights_ptr, tiles_ptr, out_ptr,
    across, hidden, x_stride, out_stride, TILE_M: tl.constexpr, SKIPS: tl.constexpr,
):  # fmt: skip
    tile, col = tl.program_id(0) // across, tl.program_id(0) % across * gate_up.block_shape[1]
    if tile >= tl.load(tiles_ptr):
        return
    expert, height, row = tl.load(owners_ptr + tile), tl.load(heights_ptr + tile), tile * TILE_M
    if SKIPS and TILE_M == 128 and height <= 64:
        swiglu_tile(
            x_ptr,
            gate_up,
            tokens_ptr,
            out_ptr,
            expert,
            row,
            col,
            height,
            hidden,
            x_stride,
            out_stride,
            64,
        )
    else:
        swiglu_tile(
            x_ptr,
            gate_up,
            tokens_ptr,
            out_ptr,
            expert,
            row,
            col,
            height,
            hidden,
            x_stride,
            out_stride,
            TILE_M,
        )


@triton.jit
def project_down(inner, down, owners_ptr, tiles_ptr, out, across, width):
    TILE_M: tl.constexpr = inner.block_shape[0]
    TILE_N: tl.constexpr = down.block_shape[1]
    TILE_K: tl.constexpr = down.block_shape[2]
    jobs = tl.load(tiles_ptr) * across
    for job in tl.range(tl.program_id(0), jobs, tl.num_programs(0), flatten=True):
        row, col = job // across * TILE_M, job % across * TILE_N
        expert = tl.load(owners_ptr + job // across)
        total = tl.zeros((TILE_M, TILE_N), tl.float32)
        for start in range(0, width, TILE_K):
            weight = down.load([expert, col, start]).reshape(TILE_N, TILE_K)
            total = tl.dot(inner.load([row, start]), weight.T, total, input_precision="ieee")
        out.store([row, col], total.to(out.dtype))


@triton.jit
def combine(
    outputs_ptr, rows_ptr, weights_ptr, out_ptr, hidden, stride,
    k: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token, cols = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for place in tl.static_range(k):
        row = tl.load(rows_ptr + token * k + place).to(tl.int64)
        output = tl.load(outputs_ptr + row * stride + cols, mask=cols < hidden)
        total += output.to(tl.float32) * tl.load(weights_ptr + token * k + place)
    tl.store(out_ptr + token * hidden + cols, total, mask=cols < hidden)


def empty_aligned(like, *shape):
    """A tensor whose rows start at multiples of 16 bytes, as TMA needs."""
    padded = shape[-1] + -shape[-1] % (16 // like.itemsize)
    return like.new_empty(*shape[:-1], padded)[..., : shape[-1]]


def describe(tensor, *tile):
    *strides, last = tensor.stride()
    if last != 1 or tensor.data_ptr() % 16 or any(each * tensor.itemsize % 16 for each in strides):
        tensor = empty_aligned(tensor, *tensor.shape).copy_(tensor)
    return TensorDescriptor.from_tensor(tensor, list(tile))


def kernel_function(x, gate_up, down, chosen, weights):
    x, chosen, weights = x.contiguous(), chosen.contiguous(), weights.contiguous()
    (tokens, k), (experts, hidden, width) = chosen.shape, down.shape
    gpu = torch.cuda.get_device_properties(x.device) if x.is_cuda else None
    tile_m = max(16, triton.next_power_of_2(2 * tokens * k // experts))
    if gpu and gpu.major in (9, 10) and x.itemsize == 2:
        tile_m, up_n, down_n, tile_k = min(tile_m, MAX_TILE_M), UP_TILE_N, DOWN_TILE_N, 64
        up_options = {"num_warps": UP_WARPS, "num_stages": UP_STAGES}
        down_options = {"num_warps": DOWN_WARPS, "num_stages": DOWN_STAGES}
    else:
        tile_m, up_n, down_n, tile_k, up_options, down_options = min(tile_m, 64), 32, 64, 32, {}, {}

    # Enough for the worst case, in which every expert ends in a partial tile.
    choices = tokens * k
    max_tiles = choices // tile_m + min(experts, choices)
    counts = x.new_zeros(experts * SPACING.value, dtype=torch.int32)
    rows, row_tokens, owners, heights, tiles = (
        x.new_empty(size, dtype=torch.int32)
        for size in (choices, max_tiles * tile_m, max_tiles, max_tiles, 1)
    )
    grid = (triton.cdiv(choices, SORT_BLOCK),)
    count_rows[grid](chosen, counts, rows, choices, SORT_BLOCK)
    place_rows[grid](
        chosen, counts, rows, row_tokens, owners, heights, tiles, choices,
        experts, k, triton.next_power_of_2(experts), tile_m, SORT_BLOCK,
    )  # fmt: skip

    inner, across = empty_aligned(x, max_tiles * tile_m, width), triton.cdiv(width, up_n)
    project_up[(max_tiles * across,)](
        x, describe(gate_up.reshape(2 * experts, width, hidden), 2, up_n, tile_k),
        row_tokens, owners, heights, tiles, inner, across, hidden, x.stride(0), inner.stride(0),
        tile_m, SKIPS, **up_options,
    )  # fmt: skip
    outputs = empty_aligned(x, max_tiles * tile_m, hidden)
    project_down[(gpu.multi_processor_count * DOWN_PER_SM if gpu else 4,)](
        describe(inner, tile_m, tile_k), describe(down, 1, down_n, tile_k), owners, tiles,
        describe(outputs, tile_m, down_n), triton.cdiv(hidden, down_n), width, **down_options,
    )  # fmt: skip
    out = torch.empty_like(x)
    combine[tokens, triton.cdiv(hidden, 1024)](
        outputs, rows, weights, out, hidden, outputs.stride(0), k, 1024
    )
    return out
