"""Rows stay in registers, and give up their maximum k times. It suits short rows and a small k."""

import torch
import triton
import triton.language as tl

SCORES_PER_PROGRAM = 2048
SCORES_PER_WARP = 512


@triton.jit
def top_k(
    scores_ptr, values_ptr, indices_ptr, rows, cols, k, ROWS: tl.constexpr, COLS: tl.constexpr
):
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    col = tl.arange(0, COLS)[None, :]
    inside = (row < rows) & (col < cols)
    scores = tl.load(scores_ptr + row * cols + col, mask=inside, other=-float("inf")).to(tl.float32)
    # A score that is taken also loses its index, so that it cannot tie with a real -inf.
    candidates = tl.where(inside, col, COLS)
    for rank in range(k):
        best = tl.max(scores, axis=1, keep_dims=True)
        index = tl.min(tl.where(scores == best, candidates, COLS), axis=1, keep_dims=True)
        tl.store(values_ptr + row * k + rank, best, mask=row < rows)
        tl.store(indices_ptr + row * k + rank, index, mask=row < rows)
        scores = tl.where(col == index, -float("inf"), scores)
        candidates = tl.where(col == index, COLS, candidates)


def kernel_function(scores, k):
    scores = scores.contiguous()
    rows, cols = scores.shape
    values, indices = scores.new_empty(rows, k), scores.new_empty(rows, k, dtype=torch.int64)
    width = triton.next_power_of_2(cols)
    height = max(1, SCORES_PER_PROGRAM // width)
    warps = min(16, height * width // SCORES_PER_WARP)
    grid = (triton.cdiv(rows, height),)
    top_k[grid](scores, values, indices, rows, cols, k, height, width, num_warps=warps)
    return values, indices
