"""Rotary position embedding of float16 heads, pairing each half with the other.

`x` is (batch, length, heads, head_dim), and the tables are (length, head_dim / 2).
"""

import torch

# The queries of Llama 3 8B.
CASES = [{"batch": 4, "length": 4096, "heads": 32, "head_dim": 128}]
UNTIMED = [{"batch": 2, "length": 7, "heads": 3, "head_dim": 74}]
CONSTANT = ["cos", "sin"]
KEEP_RANGE = ["cos", "sin"]
BASE = 500_000


def make_inputs(batch, length, heads, head_dim, dtype=torch.float16):
    # Positions start part of the way in. Near 0, the slow pairs would hardly turn at all.
    positions = 4096 + torch.arange(length)
    angles = positions[:, None] * BASE ** (-torch.arange(0, head_dim, 2) / head_dim)
    x = torch.randn(batch, length, heads, head_dim, dtype=dtype)
    return x, angles.cos().to(dtype), angles.sin().to(dtype)


def reference(x, cos, sin):
    (first, second), cos, sin = x.chunk(2, dim=-1), cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def fla(x, cos, sin):
    from fla.modules.rotary import rotary_embedding

    return rotary_embedding(x, cos, sin)


LIBRARIES = {"flash-linear-attention": fla}


def flops(batch, length, heads, head_dim):
    return 3 * batch * length * heads * head_dim


def bytes_moved(batch, length, heads, head_dim, dtype=torch.float16):
    return (2 * batch * heads + 1) * length * head_dim * dtype.itemsize
