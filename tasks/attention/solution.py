"""Flash attention: a tile of queries walks the keys with a running softmax. No score is stored."""

import math

import torch
import triton
import triton.language as tl

# QUERIES must be a multiple of KEYS, so that a tile of keys starts where the diagonal does.
LAUNCH_16_BIT = {"QUERIES": 64, "KEYS": 64, "num_warps": 4, "num_stages": 3}
LAUNCH_WIDE = {"QUERIES": 32, "KEYS": 32, "num_warps": 4, "num_stages": 1}


@triton.jit
def attend(
    q, k_tile, v_tile, mixed, largest, total, queries, in_head, first, last, scale,
    HEAD_DIM: tl.constexpr, KEYS: tl.constexpr, ON_DIAGONAL: tl.constexpr,
):  # fmt: skip
    """Fold the keys from `first` to `last` into the running output, maximum and sum."""
    for start in range(first, last, KEYS):
        keys = start + tl.arange(0, KEYS)
        inside = in_head & (keys < last)[:, None] if ON_DIAGONAL else in_head
        k = tl.load(k_tile + start * HEAD_DIM, mask=inside, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")  # float32 would default to TF32
        if ON_DIAGONAL:
            scores = tl.where(keys[None, :] <= queries[:, None], scores, -float("inf"))
        raised = tl.maximum(largest, tl.max(scores, axis=1) * scale)
        weights = tl.exp2(scores * scale - raised[:, None])
        fade = tl.exp2(largest - raised)
        largest, total = raised, total * fade + tl.sum(weights, axis=1)
        v = tl.load(v_tile + start * HEAD_DIM, mask=inside, other=0.0)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * fade[:, None], input_precision="ieee")
    return mixed, largest, total


@triton.jit
def attention(
    q_ptr, k_ptr, v_ptr, out_ptr, length, tiles, group_size, scale,
    HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    head = (tl.program_id(0) // tiles).to(tl.int64)
    # Late queries see the most keys. They go first, so that the launch ends on short programs.
    diagonal = (tiles - 1 - tl.program_id(0) % tiles) * QUERIES
    queries, dims = diagonal + tl.arange(0, QUERIES), tl.arange(0, WIDTH)[None, :]
    in_head = dims < HEAD_DIM
    own = (head * length + queries[:, None]) * HEAD_DIM + dims
    inside = (queries < length)[:, None] & in_head
    q = tl.load(q_ptr + own, mask=inside, other=0.0)
    shared = (head // group_size * length + tl.arange(0, KEYS)[:, None]) * HEAD_DIM + dims
    k_tile, v_tile = k_ptr + shared, v_ptr + shared

    mixed = tl.zeros((QUERIES, WIDTH), tl.float32)
    largest = tl.full((QUERIES,), -float("inf"), tl.float32)
    total = tl.zeros((QUERIES,), tl.float32)
    mixed, largest, total = attend(
        q, k_tile, v_tile, mixed, largest, total, queries, in_head,
        0, diagonal, scale, HEAD_DIM, KEYS, ON_DIAGONAL=False,
    )  # fmt: skip
    mixed, largest, total = attend(
        q, k_tile, v_tile, mixed, largest, total, queries, in_head,
        diagonal, tl.minimum(diagonal + QUERIES, length), scale, HEAD_DIM, KEYS, ON_DIAGONAL=True,
    )  # fmt: skip
    tl.store(out_ptr + own, mixed / total[:, None], mask=inside)


def kernel_function(q, k, v):
    batch, heads, length, head_dim = q.shape
    out = torch.empty_like(q)
    width = max(16, triton.next_power_of_2(head_dim))
    launch = LAUNCH_16_BIT if q.element_size() == 2 and width <= 128 else LAUNCH_WIDE
    tiles = triton.cdiv(length, launch["QUERIES"])
    scale = math.log2(math.e) / math.sqrt(head_dim)  # the GPU's own exponential is to base 2
    attention[(batch * heads * tiles,)](
        q, k, v, out, length, tiles, heads // k.shape[1], scale, head_dim, width, **launch
    )
    return out
