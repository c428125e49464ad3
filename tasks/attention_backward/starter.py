"""Right but slow: the whole matrices of weights and their gradients go through memory.

Make each tile of weights again from `lse`, and use it while it is in registers. A tile of keys can
sum its gradients over the queries that see it, and a tile of queries over its keys.
"""

import torch


def kernel_function(grad_out, q, k, v, out, lse):
    dtype, (_, length, heads, head_dim) = q.dtype, q.shape
    group_size, scale = heads // k.shape[2], head_dim**-0.5
    grad_out, q, k, v, out = (each.transpose(1, 2).float() for each in (grad_out, q, k, v, out))
    k, v = (each.repeat_interleave(group_size, dim=1) for each in (k, v))
    future = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
    weights = (q @ k.mT * scale - lse[..., None]).exp_().masked_fill_(future, 0)
    grad_scores = weights * (grad_out @ v.mT - (grad_out * out).sum(dim=3, keepdim=True)) * scale
    shared = grad_scores.mT @ q, weights.mT @ grad_out
    grads = grad_scores @ k, *(each.unflatten(1, (-1, group_size)).sum(dim=2) for each in shared)
    return tuple(each.transpose(1, 2).to(dtype) for each in grads)
