"""One new bfloat16 query for each sequence attends to its pages of a key-value cache.

`q` is (batch, heads, head_dim), and each cache is (pages, page_size, kv_heads, head_dim).
Neighbouring query heads form a group. Sequence `b` has `lengths[b]` tokens, at least one, and its
token `t` is in row `t % page_size` of page `table[b, t // page_size]`. Other rows are stale, but
finite.
"""

import functools

import torch

# Llama 3.3 70B or Qwen3-32B, in vLLM's pages. `length` is the mean of the sequences' lengths.
CASES = [
    {"batch": 64, "heads": 64, "kv_heads": 8, "length": 2048, "head_dim": 128, "page_size": 16}
]
UNTIMED = [
    {"batch": 5, "heads": 24, "kv_heads": 3, "length": 37, "head_dim": 128, "page_size": 16},
    {
        "batch": 33,
        "heads": 8,
        "kv_heads": 1,
        "length": 40,
        "head_dim": 128,
        "page_size": 16,
        "skewed": True,
    },
]
CONSTANT = ["table", "lengths"]  # every layer of a step has the same, so a server plans once
WORKSPACE_BYTES = 128 << 20  # what FlashInfer recommends


def make_inputs(
    batch, heads, kv_heads, length, head_dim, page_size, skewed=False, dtype=torch.bfloat16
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
    # Larger queries attend to fewer keys, so that a missing one is not lost in an average.
    q = 2 * torch.randn(batch, heads, head_dim, dtype=dtype)
    k_cache, v_cache = (
        torch.randn(pages, page_size, kv_heads, head_dim, dtype=dtype) for _ in range(2)
    )
    return q, k_cache, v_cache, table.int(), lengths.int()


def reference(q, k_cache, v_cache, table, lengths):
    wide = torch.promote_types(q.dtype, torch.float32)
    k, v = (cache[table].flatten(1, 2).to(wide) for cache in (k_cache, v_cache))
    unused = torch.arange(k.shape[1], device=q.device) >= lengths[:, None]
    groups = q.to(wide).unflatten(1, (k.shape[2], -1))
    scores = torch.einsum("bhgd,bthd->bhgt", groups, k) / q.shape[2] ** 0.5
    weights = scores.masked_fill(unused[:, None, None], -torch.inf).softmax(dim=-1)
    mixed = torch.einsum("bhgt,bthd->bhgd", weights, v.masked_fill(unused[..., None, None], 0))
    return mixed.flatten(1, 2).to(q.dtype)


def flashinfer(q, k_cache, v_cache, table, lengths, **options):
    from flashinfer import BatchDecodeWithPagedKVCacheWrapper

    _, page_size, kv_heads, head_dim = k_cache.shape
    counts = (lengths + page_size - 1) // page_size
    starts = torch.nn.functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
    pages = table[torch.arange(table.shape[1], device=q.device) < counts[:, None]]
    workspace = q.new_zeros(WORKSPACE_BYTES, dtype=torch.uint8)
    wrapper = BatchDecodeWithPagedKVCacheWrapper(workspace, **options)
    in_last_page = (lengths - 1) % page_size + 1
    wrapper.plan(
        starts, pages, in_last_page, q.shape[1], kv_heads, head_dim, page_size, q_data_type=q.dtype
    )
    return lambda q, k_cache, v_cache, table, lengths: wrapper.run(q, (k_cache, v_cache))


def xqa(q, k_cache, v_cache, table, lengths):
    """TensorRT-LLM's kernel, as FlashInfer ships it."""
    from flashinfer.decode import xqa_batch_decode_with_kv_cache

    workspace = q.new_zeros(WORKSPACE_BYTES, dtype=torch.uint8)
    longest, scale = int(lengths.max()), q.shape[2] ** -0.5
    return lambda q, k_cache, v_cache, table, lengths: xqa_batch_decode_with_kv_cache(
        q, (k_cache, v_cache), workspace, table, lengths, longest, scale
    )


LIBRARIES = {
    "FlashInfer": functools.partial(flashinfer, use_tensor_cores=True),
    "FlashInfer CUDA cores": flashinfer,
    "FlashInfer XQA": xqa,
}


def flops(batch, heads, kv_heads, length, head_dim, page_size, skewed=False):
    return 4 * batch * heads * length * head_dim


def bytes_moved(
    batch, heads, kv_heads, length, head_dim, page_size, skewed=False, dtype=torch.bfloat16
):
    indices = batch * (length // page_size + 1)
    values = 2 * batch * (heads + length * kv_heads) * head_dim
    return values * dtype.itemsize + indices * torch.int32.itemsize
