"""Right but slow: the host waits for `offsets`, and each matrix of scores goes through memory.

Use one launch, in which each tile of queries finds its sequence and walks that one's keys with a
running softmax. Start the tiles that see the most keys first.
"""

import itertools

import torch


def kernel_function(q, k, v, offsets):
    _, heads, head_dim = q.shape
    k, v = (each.repeat_interleave(heads // each.shape[1], dim=1) for each in (k, v))
    out = torch.empty_like(q)
    for start, end in itertools.pairwise(offsets.tolist()):
        own = slice(start, end)
        scores = torch.einsum("qhd,khd->hqk", q[own].float(), k[own].float()) / head_dim**0.5
        future = torch.ones(scores.shape[1:], dtype=torch.bool, device=q.device).triu(1)
        weights = scores.masked_fill_(future, -torch.inf).softmax(dim=-1)
        out[own] = torch.einsum("hqk,khd->qhd", weights.to(v.dtype), v[own])
    return out
