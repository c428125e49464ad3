"""One program a token. Its keys and values are on their way while it looks up their page."""

import triton
import triton.language as tl

MAX_BLOCK = 1024
BYTES_PER_WARP = 1024  # of keys, and as many of values


@triton.jit
def within_token(strides, heads, dims):
    return heads * strides[-2] + dims * strides[-1]


@triton.jit
def append(
    k_ptr, v_ptr, k_cache_ptr, v_cache_ptr, table_ptr, sequences_ptr, positions_ptr,
    k_strides, v_strides, k_cache_strides, v_cache_strides, table_strides,
    sequences_stride, positions_stride,
    KV_HEADS: tl.constexpr, HEAD_DIM: tl.constexpr, PAGE_SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    sequence = tl.load(sequences_ptr + token * sequences_stride)
    position = tl.load(positions_ptr + token * positions_stride)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    heads, dims = (at // HEAD_DIM).to(tl.int64), (at % HEAD_DIM).to(tl.int64)
    inside = at < KV_HEADS * HEAD_DIM
    k = tl.load(k_ptr + token * k_strides[0] + within_token(k_strides, heads, dims), mask=inside)
    v = tl.load(v_ptr + token * v_strides[0] + within_token(v_strides, heads, dims), mask=inside)

    entry = sequence * table_strides[0] + position // PAGE_SIZE * table_strides[1]
    page, row = tl.load(table_ptr + entry).to(tl.int64), position % PAGE_SIZE
    k_cache_ptr += page * k_cache_strides[0] + row * k_cache_strides[1]
    v_cache_ptr += page * v_cache_strides[0] + row * v_cache_strides[1]
    tl.store(k_cache_ptr + within_token(k_cache_strides, heads, dims), k, mask=inside)
    tl.store(v_cache_ptr + within_token(v_cache_strides, heads, dims), v, mask=inside)


def kernel_function(k, v, k_cache, v_cache, table, sequences, positions):
    tokens, kv_heads, head_dim = k.shape
    block = min(MAX_BLOCK, triton.next_power_of_2(kv_heads * head_dim))
    append[(tokens, triton.cdiv(kv_heads * head_dim, block))](
        k, v, k_cache, v_cache, table, sequences, positions,
        k.stride(), v.stride(), k_cache.stride(), v_cache.stride(), table.stride(),
        sequences.stride(0), positions.stride(0), kv_heads, head_dim, k_cache.shape[1], block,
        num_warps=max(1, block * k.element_size() // BYTES_PER_WARP),
    )  # fmt: skip
