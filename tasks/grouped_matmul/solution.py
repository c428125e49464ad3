"""One launch for all groups. Each program finds its own, so the host never reads `ends`."""

import torch
import triton
import triton.language as tl

LAUNCH_16_BIT = {"TILE_M": 128, "TILE_N": 256, "TILE_K": 64, "num_warps": 8, "num_stages": 4}
LAUNCH_32_BIT = {"TILE_M": 64, "TILE_N": 64, "TILE_K": 32, "num_warps": 4, "num_stages": 2}


@triton.jit
def locate(tile, ends_ptr, groups, GROUPS: tl.constexpr, TILE_M: tl.constexpr):
    """A row tile's group, its first row, and the end of its group, which is 0 for a spare tile."""
    each = tl.arange(0, GROUPS)
    ends = tl.load(ends_ptr + each, mask=each < groups, other=0)
    starts = tl.load(ends_ptr + each - 1, mask=(each > 0) & (each < groups), other=0)
    tiles = tl.cdiv(ends - starts, TILE_M)
    place = tile - (tl.cumsum(tiles) - tiles)
    owns = ((place >= 0) & (place < tiles)).to(tl.int32)
    return tl.sum(owns * each), tl.sum(owns * (starts + place * TILE_M)), tl.sum(owns * ends)


@triton.jit
def grouped_matmul(
    x_ptr, weights_ptr, ends_ptr, out_ptr, groups, n, k, tiles_across,
    GROUPS: tl.constexpr, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    group, first, end = locate(tl.program_id(0) // tiles_across, ends_ptr, groups, GROUPS, TILE_M)
    if end == 0:
        return
    rows = (first + tl.arange(0, TILE_M))[:, None]
    cols = (tl.program_id(0) % tiles_across * TILE_N + tl.arange(0, TILE_N))[None, :]
    steps = tl.arange(0, TILE_K)

    x_tile = x_ptr + rows.to(tl.int64) * k + steps[None, :]
    weight_tile = weights_ptr + (group.to(tl.int64) * n + cols) * k + steps[:, None]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        left = steps < k - start
        x = tl.load(x_tile + start, mask=(rows < end) & left[None, :], other=0.0)
        weight = tl.load(weight_tile + start, mask=left[:, None] & (cols < n), other=0.0)
        total = tl.dot(x, weight, total, input_precision="ieee")  # float32 would default to TF32
    tl.store(out_ptr + rows.to(tl.int64) * n + cols, total, mask=(rows < end) & (cols < n))


def kernel_function(x, weights, ends):
    x, weights, ends = (each.contiguous() for each in (x, weights, ends))
    m, (groups, n, k) = len(x), weights.shape
    out = torch.empty(m, n, dtype=x.dtype, device=x.device)
    launch = LAUNCH_16_BIT if x.element_size() == 2 else LAUNCH_32_BIT
    # Enough for the worst case, in which every group ends in a partial tile.
    down, across = m // launch["TILE_M"] + groups, triton.cdiv(n, launch["TILE_N"])
    grouped_matmul[(down * across,)](
        x, weights, ends, out, groups, n, k, across, triton.next_power_of_2(groups), **launch
    )
    return out
