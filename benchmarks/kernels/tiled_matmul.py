"""Large tiles on the tensor cores, visited in bands of rows so that neighbours share L2."""

import torch
import triton
import triton.language as tl

# For large matrices of 16-bit numbers.
TILE_M, TILE_N, TILE_K = 128, 256, 64
WARPS, STAGES = 8, 3
BAND = 8


@triton.jit
def matmul(
    a_ptr, b_ptr, out_ptr, m, n, k,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, BAND: tl.constexpr,
):  # fmt: skip
    tiles_in_band = BAND * tl.cdiv(n, TILE_N)
    band_start = tl.program_id(0) // tiles_in_band * BAND
    band_height = tl.minimum(tl.cdiv(m, TILE_M) - band_start, BAND)
    place = tl.program_id(0) % tiles_in_band
    rows = ((band_start + place % band_height) * TILE_M + tl.arange(0, TILE_M))[:, None]
    cols = (place // band_height * TILE_N + tl.arange(0, TILE_N))[None, :]
    steps = tl.arange(0, TILE_K)

    a_tile = a_ptr + rows * k + steps[None, :]
    b_tile = b_ptr + steps[:, None] * n + cols
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        a = tl.load(a_tile, mask=(rows < m) & (steps[None, :] < k - start), other=0.0)
        b = tl.load(b_tile, mask=(steps[:, None] < k - start) & (cols < n), other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")  # float32 would default to TF32
        a_tile += TILE_K
        b_tile += TILE_K * n
    tl.store(out_ptr + rows * n + cols, total, mask=(rows < m) & (cols < n))


def kernel_function(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    large = a.element_size() == 2 and min(m, n) >= 1024
    tile_m, tile_n, tile_k = (TILE_M, TILE_N, TILE_K) if large else (64, 64, 32)
    options = {"num_warps": WARPS, "num_stages": STAGES} if large else {"num_warps": 4}
    grid = (triton.cdiv(m, tile_m) * triton.cdiv(n, tile_n),)
    matmul[grid](a, b, out, m, n, k, tile_m, tile_n, tile_k, BAND, **options)
    return out
