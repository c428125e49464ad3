"""Right but slow: the host waits for `lengths`, then gathers each sequence's pages into a copy.

Read each row once, for all heads and as both key and value, and split long sequences.
"""

import torch


def kernel_function(q, cache, table, lengths, latent_dim, scale):
    mixed = []
    for query, pages, length in zip(q, table, lengths.tolist(), strict=True):
        rows = cache[pages[: -(-length // cache.shape[1])]].flatten(0, 1)[:length].float()
        weights = (query.float() @ rows.T * scale).softmax(dim=-1)
        mixed.append(weights @ rows[:, :latent_dim])
    return torch.stack(mixed).to(q.dtype)
