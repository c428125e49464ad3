"""Right but slow: a dozen launches, three of which sort.

Hold a few tokens' scores in registers, and take maxima from them until all is chosen.
"""

import torch


def kernel_function(logits, bias, groups, kept_groups, k, scale):
    affinities = logits.float().sigmoid()
    scores = (affinities + bias).unflatten(1, (groups, -1))
    dropped = scores.sort().values[..., -2:].sum(2).argsort(descending=True)[:, kept_groups:]
    scores[torch.arange(len(scores), device=scores.device)[:, None], dropped] = -torch.inf
    experts = scores.flatten(1).argsort(descending=True)[:, :k]
    weights = affinities.gather(1, experts)
    weights *= scale / (weights.sum(1, keepdim=True) + 1e-20)
    return weights.to(logits.dtype), experts.int()
