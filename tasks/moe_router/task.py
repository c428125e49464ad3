"""Choose each token's experts from its best groups of them, and weigh them.

`logits` is (tokens, experts), and an expert's affinity is their sigmoid. Experts are ranked by
affinity plus `bias`. They form `groups` equal runs, each ranked by the sum of its two best. A token
takes the `k` best experts of its `kept_groups` best groups. It gets their affinities, scaled to sum
to `scale`, and their int32 indices. The experts may come in any order, and ties may go either way.
All of a token's affinities may be tiny, so a sigmoid must not cancel as one made of tanh does.
"""

import torch

# DeepSeek-V3's router, on a prefill batch.
CASES = [{"tokens": 16384, "experts": 256, "groups": 8, "kept_groups": 4, "k": 8}]
UNTIMED = [{"tokens": 37, "experts": 77, "groups": 7, "kept_groups": 3, "k": 5}]
CONSTANT = ["bias"]


def make_inputs(tokens, experts, groups, kept_groups, k, dtype=torch.float32):
    logits, bias = torch.randn(tokens, experts) - 2, torch.randn(experts) / 16
    return logits.to(dtype), bias.to(dtype), groups, kept_groups, k, 2.5


def reference(logits, bias, groups, kept_groups, k, scale):
    affinities = logits.float().sigmoid()
    scores = (affinities + bias).unflatten(1, (groups, -1))
    best_groups = scores.topk(2).values.sum(2).topk(kept_groups, sorted=False).indices
    is_kept = scores.new_zeros(len(scores), groups, dtype=torch.bool).scatter(1, best_groups, True)
    experts = scores.where(is_kept[..., None], -torch.inf).flatten(1).topk(k, sorted=False).indices
    weights = affinities.gather(1, experts)
    weights = weights * scale / (weights.sum(1, keepdim=True) + 1e-20)
    return weights.to(logits.dtype), experts.int()


def flashinfer(logits, bias, groups, kept_groups, k, scale):
    from flashinfer.fused_moe import fused_topk_deepseek

    weights = logits.new_empty(len(logits), k)
    experts = torch.empty_like(weights, dtype=torch.int32)
    fused_topk_deepseek(logits, bias, groups, kept_groups, k, scale, weights, experts)
    return weights, experts


LIBRARIES = {"FlashInfer": flashinfer}


def flops(tokens, experts, groups, kept_groups, k):
    return 6 * tokens * experts  # a sigmoid, a sum, and at least two comparisons


def bytes_moved(tokens, experts, groups, kept_groups, k, dtype=torch.float32):
    return (tokens * (experts + k) + experts) * dtype.itemsize + tokens * k * torch.int32.itemsize
