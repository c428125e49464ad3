"""For prefill with no cache. Queries and keys are rotated in place, in one launch each."""

import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def rotate(x_ptr, cos_ptr, sin_ptr, positions, HEADS: tl.constexpr, HALF: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, HALF)[None, :]
    angles = token % positions * 2 * HALF + columns
    cos, sin = tl.load(cos_ptr + angles).to(tl.float32), tl.load(sin_ptr + angles).to(tl.float32)
    first = x_ptr + (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + columns
    low, high = tl.load(first).to(tl.float32), tl.load(first + HALF).to(tl.float32)
    tl.store(first, low * cos - high * sin)
    tl.store(first + HALF, high * cos + low * sin)


def kernel_function(
    hidden_states,
    position_embeddings,
    attention_mask,
    q_proj_weight,
    k_proj_weight,
    v_proj_weight,
    o_proj_weight,
    *,
    head_dim,
):
    batch, length, _ = hidden_states.shape
    cos, sin = (each.contiguous() for each in position_embeddings)
    q, k, v = (
        F.linear(hidden_states, weight).view(batch, length, -1, head_dim)
        for weight in (q_proj_weight, k_proj_weight, v_proj_weight)
    )
    positions = cos.numel() // head_dim
    for x in (q, k):
        rotate[(batch * length,)](x, cos, sin, positions, HEADS=x.shape[2], HALF=head_dim // 2)
    heads = F.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in (q, k, v)),
        attn_mask=attention_mask,
        is_causal=attention_mask is None,
        enable_gqa=True,
    )
    return F.linear(heads.transpose(1, 2).reshape(batch, length, -1), o_proj_weight), None
