"""Causal float16 attention, in which groups of query heads share keys and values.

Each tensor is (batch, heads, length, head_dim). Neighbouring query heads form a group.
"""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# Llama 3 8B, on prompts of 2,048 tokens.
CASES = [{"batch": 4, "heads": 32, "kv_heads": 8, "length": 2048, "head_dim": 128}]
UNTIMED = [{"batch": 2, "heads": 4, "kv_heads": 2, "length": 131, "head_dim": 40}]


def make_inputs(batch, heads, kv_heads, length, head_dim, dtype=torch.float16):
    # Larger queries attend to fewer keys, so that a missing one is not lost in an average.
    q = 2 * torch.randn(batch, heads, length, head_dim, dtype=dtype)
    k, v = (torch.randn(batch, kv_heads, length, head_dim, dtype=dtype) for _ in range(2))
    return q, k, v


def reference(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )


LIBRARIES = {
    "cuDNN": sdpa_kernel(SDPBackend.CUDNN_ATTENTION)(reference),
    "FlashAttention-2": sdpa_kernel(SDPBackend.FLASH_ATTENTION)(reference),
}


def flops(batch, heads, kv_heads, length, head_dim):
    visible_pairs = length * (length + 1) // 2
    return 4 * batch * heads * visible_pairs * head_dim


def bytes_moved(batch, heads, kv_heads, length, head_dim, dtype=torch.float16):
    return 2 * batch * (heads + kv_heads) * length * head_dim * dtype.itemsize
