"""A tiled product that adds the bias and applies GELU before the tile leaves its registers."""

import torch
import triton
import triton.language as tl


@triton.jit
def linear_gelu(
    x_ptr, weight_ptr, bias_ptr, out_ptr, m, n, k, TILE: tl.constexpr, TILE_K: tl.constexpr
):
    rows = (tl.program_id(1) * TILE + tl.arange(0, TILE))[:, None]
    cols = (tl.program_id(0) * TILE + tl.arange(0, TILE))[None, :]
    y = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE_K):
        across = (start + tl.arange(0, TILE_K))[None, :]
        down = (start + tl.arange(0, TILE_K))[:, None]
        x = tl.load(x_ptr + rows * k + across, mask=(rows < m) & (across < k), other=0.0)
        weight = tl.load(weight_ptr + cols * k + down, mask=(cols < n) & (down < k), other=0.0)
        y = tl.dot(x, weight, y, input_precision="ieee")  # float32 would default to TF32
    y += tl.load(bias_ptr + cols, mask=cols < n)
    gelu = 0.5 * y * (1 + tl.erf(y * 0.7071067811865476))
    tl.store(out_ptr + rows * n + cols, gelu, mask=(rows < m) & (cols < n))


def kernel_function(x, weight, bias):
    (m, k), n = x.shape, len(weight)
    out = torch.empty(m, n, dtype=x.dtype, device=x.device)
    large = x.element_size() == 2 and min(m, n) >= 1024
    tile, tile_k, warps = (128, 64, 8) if large else (64, 32, 4)
    grid = (triton.cdiv(n, tile), triton.cdiv(m, tile))
    linear_gelu[grid](x, weight, bias, out, m, n, k, tile, tile_k, num_warps=warps, num_stages=3)
    return out
