"""The gradients of causal bfloat16 attention, from what its forward pass saved.

`grad_out`, `q` and `out` are (batch, length, heads, head_dim), and `k` and `v` have `kv_heads` in
place of `heads`. Neighbouring query heads share keys and values. `lse` is the float32
(batch, heads, length) logsumexp of the scaled scores. It returns the gradients of `q`, `k` and `v`.
"""

import torch

# Qwen3-8B, trained on sequences of 2,048 tokens.
CASES = [{"batch": 4, "length": 2048, "heads": 32, "kv_heads": 8, "head_dim": 128}]
UNTIMED = [{"batch": 2, "length": 131, "heads": 4, "kv_heads": 2, "head_dim": 40}]
KEEP_RANGE = ["q", "k", "v", "out", "lse"]  # the last two follow from the first three


def grouped(x, kv_heads):
    """(batch, length, heads, head_dim) as (batch, kv_heads, group, length, head_dim), widened."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return wide.transpose(1, 2).unflatten(1, (kv_heads, -1))


def ungrouped(x, dtype):
    return x.flatten(1, 2).transpose(1, 2).to(dtype).contiguous()


def causal_scores(q, k):
    length, head_dim = q.shape[-2:]
    future = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
    return (q / head_dim**0.5 @ k.mT).masked_fill_(future, -torch.inf)


def make_inputs(batch, length, heads, kv_heads, head_dim, dtype=torch.bfloat16):
    grad_out = torch.randn(batch, length, heads, head_dim, dtype=dtype)
    # Larger queries attend to fewer keys, so that a missing one is not lost in an average.
    q = 2 * torch.randn(batch, length, heads, head_dim, dtype=dtype)
    k, v = (torch.randn(batch, length, kv_heads, head_dim, dtype=dtype) for _ in range(2))
    # Tokens heed themselves, as in a trained model. Else an error on the diagonal could be lost.
    q += 3 / head_dim**0.5 * k.repeat_interleave(heads // kv_heads, dim=2)
    if batch > 1 and length > 1:
        # A key whose masked scores overflow exp. The one query that may see it gives it no weight.
        q[0, -1] = -k[0, -1].repeat_interleave(heads // kv_heads, dim=0)
        k[0, -1] *= 64
    scores = causal_scores(grouped(q, kv_heads), grouped(k, kv_heads))
    out = ungrouped(scores.softmax(dim=-1) @ grouped(v, kv_heads), dtype)
    return grad_out, q, k, v, out, scores.logsumexp(dim=-1).flatten(1, 2)


def reference(grad_out, q, k, v, out, lse):
    dtype, (kv_heads, head_dim) = q.dtype, k.shape[2:]
    grad_out, q, k, v, out = (grouped(each, kv_heads) for each in (grad_out, q, k, v, out))
    weights = (causal_scores(q, k) - lse.unflatten(1, (kv_heads, -1))[..., None]).exp()
    grad_scores = weights * (grad_out @ v.mT - (grad_out * out).sum(dim=-1, keepdim=True))
    grad_q = grad_scores @ k / head_dim**0.5
    grad_k = (grad_scores.mT @ q).sum(dim=2, keepdim=True) / head_dim**0.5
    grad_v = (weights.mT @ grad_out).sum(dim=2, keepdim=True)
    return tuple(ungrouped(each, dtype) for each in (grad_q, grad_k, grad_v))


# What autograd calls for two of SDPA's back ends. With no dropout, the random state is not read.
def cudnn(grad_out, q, k, v, out, lse):
    by_head = (each.transpose(1, 2) for each in (grad_out, q, k, v, out))
    length, state = q.shape[1], q.new_empty((), dtype=torch.int64)
    grads = torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
        *by_head, lse[..., None], state, state, None, None, None, length, length, 0.0, True
    )
    return tuple(each.transpose(1, 2) for each in grads)


def flash(grad_out, q, k, v, out, lse):
    length, state = q.shape[1], q.new_empty(2, dtype=torch.uint64)
    return torch.ops.aten._flash_attention_backward(
        grad_out, q, k, v, out, lse, None, None, length, length, 0.0, True, state, state
    )


LIBRARIES = {"cuDNN": cudnn, "FlashAttention-2": flash}


def flops(batch, length, heads, kv_heads, head_dim):
    visible_pairs = length * (length + 1) // 2
    return 10 * batch * heads * visible_pairs * head_dim  # five products, the scores among them


def bytes_moved(batch, length, heads, kv_heads, head_dim, dtype=torch.bfloat16):
    values = 4 * (heads + kv_heads) * head_dim
    return batch * length * (values * dtype.itemsize + heads * torch.float32.itemsize)
