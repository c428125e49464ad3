"""Tiles on the tensor cores. Those of one pair run together, so its inputs stay in L2."""

import torch
import triton
import triton.language as tl

LAUNCH_16_BIT = {"TILE_M": 64, "TILE_N": 128, "TILE_K": 32, "num_warps": 4, "num_stages": 3}
LAUNCH_32_BIT = {"TILE_M": 64, "TILE_N": 64, "TILE_K": 32, "num_warps": 4, "num_stages": 2}


@triton.jit
def batched_matmul(
    a_ptr, b_ptr, out_ptr, m, n, k, tiles_down, tiles_across,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    pair = (tl.program_id(0) // (tiles_down * tiles_across)).to(tl.int64)
    rows = (tl.program_id(0) // tiles_across % tiles_down * TILE_M + tl.arange(0, TILE_M))[:, None]
    cols = (tl.program_id(0) % tiles_across * TILE_N + tl.arange(0, TILE_N))[None, :]
    steps = tl.arange(0, TILE_K)

    a_tile = a_ptr + (pair * m + rows) * k + steps[None, :]
    b_tile = b_ptr + (pair * k + steps[:, None]) * n + cols
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        a = tl.load(a_tile, mask=(rows < m) & (steps[None, :] < k - start), other=0.0)
        b = tl.load(b_tile, mask=(steps[:, None] < k - start) & (cols < n), other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")  # float32 would default to TF32
        a_tile += TILE_K
        b_tile += TILE_K * n
    tl.store(out_ptr + (pair * m + rows) * n + cols, total, mask=(rows < m) & (cols < n))


def kernel_function(a, b):
    (batch, m, k), n = a.shape, b.shape[2]
    out = torch.empty(batch, m, n, dtype=a.dtype, device=a.device)
    launch = LAUNCH_16_BIT if a.element_size() == 2 else LAUNCH_32_BIT
    down, across = triton.cdiv(m, launch["TILE_M"]), triton.cdiv(n, launch["TILE_N"])
    batched_matmul[(batch * down * across,)](a, b, out, m, n, k, down, across, **launch)
    return out
