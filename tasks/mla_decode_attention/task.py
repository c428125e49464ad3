"""Multi-head latent attention of one new bfloat16 query a sequence, over a paged cache.

The projections are absorbed, so all heads share one row of the cache for each token. The whole row
is its key, and the first `latent_dim` values, before the rotary ones, are its value too.

`q` is (batch, heads, latent_dim + rope_dim), and `cache` is (pages, page_size, the same). Sequence
`b` has `lengths[b]` tokens, at least one, and its token `t` is in row `t % page_size` of page
`table[b, t // page_size]`. Other rows are stale, but finite.
"""

import functools

import torch

# DeepSeek-V3's 128 heads, over eight GPUs. `length` is the mean of the sequences' lengths.
CASES = [
    {"batch": 128, "heads": 16, "length": 4096, "latent_dim": 512, "rope_dim": 64, "page_size": 64}
]
UNTIMED = [
    {"batch": 5, "heads": 19, "length": 77, "latent_dim": 512, "rope_dim": 64, "page_size": 64},
    {
        "batch": 33,
        "heads": 16,
        "length": 40,
        "latent_dim": 512,
        "rope_dim": 64,
        "page_size": 64,
        "skewed": True,
    },
]
CONSTANT = ["table", "lengths"]  # every layer of a step has the same, so a server plans once
SCALE = 0.1352  # DeepSeek-V3's: that of a head of 192, corrected for YaRN
WORKSPACE_BYTES = 128 << 20  # what FlashInfer recommends


def make_inputs(
    batch, heads, length, latent_dim, rope_dim, page_size, skewed=False, dtype=torch.bfloat16
):
    # Lengths come in pairs of one sum, so that every draw is the same work.
    drawn = torch.randint(1, 2 * length, (batch // 2,))
    drawn[1:2] = 1  # a lone token, whose scores can all lie far below zero
    lengths = torch.cat([drawn, 2 * length - drawn, torch.full((batch % 2,), length)])
    if skewed:  # one long sequence among short ones, which a kernel cuts into the most pieces
        lengths = lengths // 8 + 1
        lengths[-1] += batch * length - lengths.sum()
    longest = batch * length if skewed else 2 * length - 1
    pages = batch * (length // page_size + 2)
    used = torch.arange(0, longest, page_size) < lengths[:, None]
    table = torch.randperm(pages)[used.flatten().cumsum(0).view_as(used) - 1] * used
    q = torch.randn(batch, heads, latent_dim + rope_dim, dtype=dtype)
    cache = torch.randn(pages, page_size, latent_dim + rope_dim, dtype=dtype)
    return q, cache, table.int(), lengths.int(), latent_dim, SCALE


def reference(q, cache, table, lengths, latent_dim, scale):
    wide = torch.promote_types(q.dtype, torch.float32)
    rows = cache[table].flatten(1, 2)
    unused = torch.arange(rows.shape[1], device=q.device) >= lengths[:, None]
    rows = rows.masked_fill(unused[..., None], 0).to(wide)
    scores = q.to(wide) @ rows.mT * scale
    weights = scores.masked_fill(unused[:, None], -torch.inf).softmax(dim=-1)
    return (weights @ rows[..., :latent_dim]).to(q.dtype)


def flashinfer(q, cache, table, lengths, latent_dim, scale, backend="auto"):
    from flashinfer.mla import BatchMLAPagedAttentionWrapper, MLAPlanMetadata

    (batch, heads, row_dim), page_size = q.shape, cache.shape[1]
    counts = (lengths + page_size - 1) // page_size
    starts = torch.nn.functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
    pages = table[torch.arange(table.shape[1], device=q.device) < counts[:, None]]
    queries = torch.arange(batch + 1, dtype=torch.int32, device=q.device)
    workspace = q.new_zeros(WORKSPACE_BYTES, dtype=torch.uint8)
    wrapper = BatchMLAPagedAttentionWrapper(workspace, backend=backend)
    wrapper.plan(
        metadata=MLAPlanMetadata.csr(queries, starts, pages, lengths),
        num_heads=heads,
        head_dim_ckv=latent_dim,
        head_dim_kpe=row_dim - latent_dim,
        page_size=page_size,
        causal=False,
        sm_scale=scale,
        q_data_type=q.dtype,
        kv_data_type=cache.dtype,
    )
    return lambda q, cache, *_: wrapper.run(query=q, kv_cache=cache)


LIBRARIES = {
    "FlashInfer": flashinfer,
    "FlashInfer FA2": functools.partial(flashinfer, backend="fa2"),
}


def flops(batch, heads, length, latent_dim, rope_dim, page_size, skewed=False):
    return 2 * batch * heads * length * (2 * latent_dim + rope_dim)


def bytes_moved(
    batch, heads, length, latent_dim, rope_dim, page_size, skewed=False, dtype=torch.bfloat16
):
    indices = batch * (length // page_size + 1)
    values = batch * ((heads + length) * (latent_dim + rope_dim) + heads * latent_dim)
    return values * dtype.itemsize + indices * torch.int32.itemsize
