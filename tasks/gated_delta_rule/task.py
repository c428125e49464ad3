"""The prefill of a Gated DeltaNet layer in float16: its outputs, and its last state.

`q` and `k` are (batch, length, key_heads, key_dim), and are first scaled to unit length. `v` is
(batch, length, heads, value_dim), and neighbouring heads share a key head. `log_decay`, in float32,
and `beta` are (batch, length, heads). `state` is (batch, heads, key_dim, value_dim), in float32.
For each token, a head does:

    state *= exp(log_decay)
    state += outer(k, beta * (v - k @ state))
    out = q @ state / sqrt(key_dim)
"""

import torch
from torch.nn.functional import silu, softplus

# Qwen3-Next-80B-A3B, on two prompts of 4,096 tokens.
CASES = [
    {"batch": 2, "length": 4096, "heads": 32, "key_heads": 16, "key_dim": 128, "value_dim": 128}
]
UNTIMED = [{"batch": 2, "length": 139, "heads": 4, "key_heads": 2, "key_dim": 24, "value_dim": 40}]
KEEP_RANGE = ["log_decay", "beta"]
CHUNK = 128


def make_inputs(batch, length, heads, key_heads, key_dim, value_dim, dtype=torch.float16):
    q, k = (silu(torch.randn(batch, length, key_heads, key_dim, dtype=dtype)) for _ in range(2))
    v = torch.randn(batch, length, heads, value_dim, dtype=dtype)
    # Some heads remember thousands of tokens, and some only the last.
    log_decay = -torch.logspace(-3.5, 0.5, heads) * softplus(torch.randn(batch, length, heads))
    beta = torch.randn(batch, length, heads, dtype=dtype).sigmoid()
    return q, k, v, log_decay, beta, torch.randn(batch, heads, key_dim, value_dim)


def reference(q, k, v, log_decay, beta, state):
    """A chunk of tokens at a time, since a loop over each would take a large part of a second."""
    wide = torch.promote_types(v.dtype, torch.float32)
    q, k = (unit(each.to(wide)).repeat_interleave(v.shape[2] // k.shape[2], 2) for each in (q, k))
    inputs = q / q.shape[3] ** 0.5, k, v, log_decay[..., None], beta[..., None]
    outs, last = [], state.to(wide)
    for chunk in zip(
        *(each.to(wide).transpose(1, 2).split(CHUNK, 2) for each in inputs), strict=True
    ):
        out, last = advance(*chunk, last)
        outs.append(out.transpose(1, 2))
    return torch.cat(outs, 1).to(v.dtype), last.to(state.dtype)


def unit(x):
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def advance(q, k, v, log_decay, beta, state):
    faded = log_decay.cumsum(2)
    since_start, between = faded.exp(), (faded - faded.mT).tril().exp().tril()
    # What a token writes depends on what the earlier ones wrote: a triangular system.
    writes = torch.linalg.solve_triangular(
        beta * between * (k @ k.mT),
        beta * (v - since_start * (k @ state)),
        upper=False,
        unitriangular=True,
    )
    out = since_start * (q @ state) + (between * (q @ k.mT)) @ writes
    return out, since_start[:, :, -1:] * state + (between[:, :, -1:] * k.mT) @ writes


def fla(q, k, v, log_decay, beta, state):
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    return chunk_gated_delta_rule(
        q, k, v, log_decay, beta,
        initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=True,
    )  # fmt: skip


LIBRARIES = {"flash-linear-attention": fla}


def flops(batch, length, heads, key_heads, key_dim, value_dim):
    """The recurrence's own three products with the state. Working in chunks takes more."""
    return 6 * batch * length * heads * key_dim * value_dim


def bytes_moved(batch, length, heads, key_heads, key_dim, value_dim, dtype=torch.float16):
    narrow = length * (2 * key_heads * key_dim + heads * (2 * value_dim + 1))
    wide = heads * (length + 2 * key_dim * value_dim)
    return batch * (narrow * dtype.itemsize + wide * torch.float32.itemsize)
