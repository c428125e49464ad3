"""Right but slow: the host waits for `lengths`, then gathers each sequence's pages into a copy.

Read the pages in place, once for a whole group of heads, and split long sequences among programs.
"""

import torch


def kernel_function(q, k_cache, v_cache, table, lengths):
    _, page_size, kv_heads, head_dim = k_cache.shape
    out = torch.empty_like(q)
    for sequence, length in enumerate(lengths.tolist()):
        pages = table[sequence, : -(-length // page_size)]
        k, v = (cache[pages].flatten(0, 1)[:length].float() for cache in (k_cache, v_cache))
        groups = q[sequence].float().unflatten(0, (kv_heads, -1))
        weights = (groups @ k.permute(1, 2, 0) / head_dim**0.5).softmax(dim=-1)
        out[sequence] = (weights @ v.transpose(0, 1)).flatten(0, 1)
    return out
