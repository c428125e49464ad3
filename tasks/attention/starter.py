"""Right but slow: the whole matrix of scores goes through memory, its masked half included.

Walk the keys in tiles with a running softmax, and stop at the diagonal.
"""

import torch


def kernel_function(q, k, v):
    _, heads, length, head_dim = q.shape
    k, v = (each.repeat_interleave(heads // each.shape[1], dim=1) for each in (k, v))
    scores = q.float() @ k.float().mT / head_dim**0.5  # 16 bits are too few for large scores
    future = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill_(future, -torch.inf).softmax(dim=-1).to(v.dtype) @ v
