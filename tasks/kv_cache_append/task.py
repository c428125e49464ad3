"""Write a step's new bfloat16 keys and values into their pages of a cache, in place.

`k` and `v` are (tokens, kv_heads, head_dim), and each cache is (pages, page_size, kv_heads,
head_dim). Token `i` is at position `p = positions[i]` of sequence `s = sequences[i]`, so it goes to
row `p % page_size` of page `table[s, p // page_size]`. No two tokens go to one row.
"""

import torch

# Llama 3.3 70B or Qwen3-32B, in vLLM's pages. Each sequence has up to `past` tokens already.
CASES = [
    {"tokens": 8192, "batch": 32, "past": 1024, "kv_heads": 8, "head_dim": 128, "page_size": 16}
]
UNTIMED = [{"tokens": 53, "batch": 5, "past": 30, "kv_heads": 3, "head_dim": 64, "page_size": 12}]
INPLACE = ["k_cache", "v_cache"]
CONSTANT = ["table", "sequences", "positions"]  # every layer of a step has the same
TOLERANCE = {"rtol": 0, "atol": 0}  # a copy does not round


def make_inputs(tokens, batch, past, kv_heads, head_dim, page_size, dtype=torch.bfloat16):
    ends = torch.randint(tokens + 1, (batch,))
    ends[0] = ends[batch // 2]  # an end that comes twice leaves a sequence with no new token
    ends[-1] = tokens
    ends = ends.sort().values
    lengths = torch.randint(past + 1, (batch,)) + ends.diff(prepend=ends.new_zeros(1))
    sequences = torch.searchsorted(ends, torch.arange(tokens), right=True)
    positions = torch.arange(tokens) + (lengths - ends)[sequences]
    pages = (batch * past + tokens) // page_size + batch
    used = torch.arange(0, past + tokens, page_size) < lengths[:, None]
    table = torch.randperm(pages)[used.flatten().cumsum(0).view_as(used) - 1] * used
    k, v = (torch.randn(tokens, kv_heads, head_dim, dtype=dtype) for _ in range(2))
    k_cache, v_cache = (
        torch.randn(pages, page_size, kv_heads, head_dim, dtype=dtype) for _ in range(2)
    )
    return k, v, k_cache, v_cache, table.int(), sequences.int(), positions.int()


def reference(k, v, k_cache, v_cache, table, sequences, positions):
    page_size = k_cache.shape[1]
    pages, rows = table[sequences, positions // page_size], positions % page_size
    k_cache[pages, rows] = k
    v_cache[pages, rows] = v


def flashinfer(k, v, k_cache, v_cache, table, sequences, positions):
    from flashinfer import append_paged_kv_cache

    batch, width = table.shape
    starts = width * torch.arange(batch + 1, dtype=torch.int32, device=k.device)
    in_last_page = table.new_ones(batch)  # only its size is read
    return lambda k, v, k_cache, v_cache, table, sequences, positions: append_paged_kv_cache(
        k, v, sequences, positions, (k_cache, v_cache), table.flatten(), starts, in_last_page
    )


LIBRARIES = {"FlashInfer": flashinfer}


def flops(tokens, batch, past, kv_heads, head_dim, page_size):
    return 0


def bytes_moved(tokens, batch, past, kv_heads, head_dim, page_size, dtype=torch.bfloat16):
    indices = 2 * tokens + tokens // page_size
    return 4 * tokens * kv_heads * head_dim * dtype.itemsize + indices * torch.int32.itemsize
