"""One launch, in which a few tokens' scores stay in registers and give up their maximum k times.

Those k passes are most of the work, so they run over the kept groups alone, which are read again
from the cache.
"""

import torch
import triton
import triton.language as tl

SCORES_PER_WARP = 1024
WARPS = 1


@triton.jit
def load_scores(row_ptr, bias_ptr, expert, inside):
    logits = tl.load(row_ptr + expert, mask=inside, other=0.0).to(tl.float32)
    scores = tl.sigmoid(logits) + tl.load(bias_ptr + expert, mask=inside, other=-float("inf"))
    return tl.where(scores == scores, scores, float("inf"))  # as in torch, a NaN ranks first


@triton.jit
def top_two(best_a, second_a, best_b, second_b):
    runner_up = tl.minimum(best_a, best_b)
    return tl.maximum(best_a, best_b), tl.maximum(runner_up, tl.maximum(second_a, second_b))


@triton.jit
def route(
    logits_ptr, bias_ptr, weights_ptr, experts_ptr, tokens, scale,
    groups: tl.constexpr, size: tl.constexpr, kept_groups: tl.constexpr, k: tl.constexpr,
    TOKENS: tl.constexpr, GROUPS: tl.constexpr, SIZE: tl.constexpr, KEPT: tl.constexpr,
    K: tl.constexpr,
):  # fmt: skip
    token = (tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS))[:, None]
    row_ptr = logits_ptr + tl.minimum(token, tokens - 1) * groups * size

    group, member = tl.arange(0, GROUPS)[None, :, None], tl.arange(0, SIZE)[None, None, :]
    inside = (group < groups) & (member < size)
    scores = load_scores(row_ptr[:, :, None], bias_ptr, group * size + member, inside)
    best, second = tl.reduce((scores, tl.full(scores.shape, -float("inf"), tl.float32)), 2, top_two)
    merits = best + second

    mine, theirs = merits[:, :, None], merits[:, None, :]
    is_ahead = (theirs > mine) | (theirs == mine) & (tl.arange(0, GROUPS)[None, None, :] < group)
    rank = tl.sum(is_ahead.to(tl.int32), 2, keep_dims=True)
    kept = tl.sum(tl.where(rank == tl.arange(0, KEPT)[None, None, :], group, 0), 1)

    NONE: tl.constexpr = groups * size
    inside = (tl.arange(0, KEPT)[None, :, None] < kept_groups) & (member < size)
    candidates = tl.where(inside, kept[:, :, None] * size, NONE) + member
    scores = load_scores(row_ptr[:, :, None], bias_ptr, candidates, inside)
    place = tl.arange(0, K)[None, :]
    experts = tl.zeros((TOKENS, K), tl.int32)
    # These stay in three dimensions: Triton 3.6 reduces some reshaped tensors across wrong lanes.
    for turn in tl.static_range(k):
        best = tl.max(tl.max(scores, 1), 1)[:, None, None]
        expert = tl.min(tl.min(tl.where(scores == best, candidates, NONE), 1), 1, keep_dims=True)
        experts = tl.where(place == turn, expert, experts)
        # Maxima pass over a NaN and nothing equals it, so an expert cannot be taken twice.
        scores = tl.where(candidates == expert[:, :, None], float("nan"), scores)

    logits = tl.load(row_ptr + experts, mask=place < k, other=-float("inf"))
    weights = tl.sigmoid(logits.to(tl.float32))
    weights = weights * scale / (tl.sum(weights, 1, keep_dims=True) + 1e-20)
    inside = (token < tokens) & (place < k)
    tl.store(weights_ptr + token * k + place, weights, mask=inside)
    tl.store(experts_ptr + token * k + place, experts, mask=inside)


def kernel_function(logits, bias, groups, kept_groups, k, scale):
    tokens, size = len(logits), logits.shape[1] // groups
    weights, experts = logits.new_empty(tokens, k), logits.new_empty(tokens, k, dtype=torch.int32)
    sizes = groups, size, kept_groups, k
    padded = [triton.next_power_of_2(each) for each in sizes]
    height = max(1, SCORES_PER_WARP * WARPS // (padded[0] * padded[1]))
    route[(triton.cdiv(tokens, height),)](
        logits.contiguous(), bias.contiguous(), weights, experts, tokens, scale,
        *sizes, height, *padded, num_warps=WARPS,
    )  # fmt: skip
    return weights, experts
