"""Causal bfloat16 attention within each of several prompts, packed with no padding.

`q` is (tokens, heads, head_dim), and `k` and `v` are (tokens, kv_heads, head_dim). Neighbouring
query heads share keys and values. Sequence `i` is the tokens from `offsets[i]` up to
`offsets[i + 1]`, and may be empty. The int32 offsets run from 0 to `tokens`.
"""

import itertools

import torch

# Qwen3-8B, on one step of a server: eight prompts of 2 to 3,390 tokens.
CASES = [{"sequences": 8, "tokens": 8192, "heads": 32, "kv_heads": 8, "head_dim": 128}]
# Its lengths include 0, 1 and 128. FlashInfer takes no odd head size.
UNTIMED = [{"sequences": 8, "tokens": 474, "heads": 6, "kv_heads": 2, "head_dim": 128}]
CONSTANT = ["offsets"]  # every layer of a step has the same
KEEP_RANGE = ["offsets"]


def lengths_of(sequences, tokens):
    """Many short prompts and a few long ones. Only their order is drawn, so the work is fixed."""
    ends = [tokens * i**4 // sequences**4 for i in range(sequences + 1)]
    return [end - start for start, end in itertools.pairwise(ends)]


def make_inputs(sequences, tokens, heads, kv_heads, head_dim, dtype=torch.bfloat16):
    # Larger queries attend to fewer keys, so that a missing one is not lost in an average.
    q = 2 * torch.randn(tokens, heads, head_dim, dtype=dtype)
    k, v = (torch.randn(tokens, kv_heads, head_dim, dtype=dtype) for _ in range(2))
    lengths = torch.tensor(lengths_of(sequences, tokens))[torch.rand(sequences).argsort()]
    return q, k, v, torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()


def reference(q, k, v, offsets):
    outputs = []
    for start, end in itertools.pairwise(offsets.tolist()):
        if start < end:
            by_head = (each[None, start:end].transpose(1, 2) for each in (q, k, v))
            out = torch.nn.functional.scaled_dot_product_attention(
                *by_head, is_causal=True, enable_gqa=True
            )
            outputs.append(out[0].transpose(0, 1))
    return torch.cat(outputs)


def flashinfer(q, k, v, offsets):
    from flashinfer import BatchPrefillWithRaggedKVCacheWrapper

    workspace = torch.empty(128 << 20, dtype=torch.uint8, device=q.device)
    backend = "fa3" if torch.cuda.get_device_capability(q.device)[0] == 9 else "auto"
    wrapper = BatchPrefillWithRaggedKVCacheWrapper(workspace, backend=backend)
    wrapper.plan(offsets, offsets, q.shape[1], *k.shape[1:], causal=True, q_data_type=q.dtype)
    return lambda q, k, v, offsets: wrapper.run(q, k, v)


# These two are the back ends of `torch.nn.attention.varlen`, which offers no choice between them.
def cudnn(q, k, v, offsets):
    longest = int(offsets.diff().max())
    return lambda q, k, v, offsets: torch.ops.aten._cudnn_attention_forward(
        q, k, v, None, offsets, offsets, longest, longest, False, is_causal=True
    )[0]


def flash(q, k, v, offsets):
    longest = int(offsets.diff().max())
    return lambda q, k, v, offsets: torch.ops.aten._flash_attention_forward(
        q, k, v, offsets, offsets, longest, longest, 0.0, is_causal=True, return_debug_mask=False
    )[0]


def flex(q, k, v, offsets):
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    first = offsets[:-1].repeat_interleave(offsets.diff())
    mask = create_block_mask(
        lambda sample, head, query, key: (first[query] <= key) & (key <= query),
        None, None, len(q), len(k), q.device,
    )  # fmt: skip
    attend = torch.compile(flex_attention, dynamic=False)

    def call(q, k, v, offsets):
        by_head = (each[None].transpose(1, 2) for each in (q, k, v))
        return attend(*by_head, block_mask=mask, enable_gqa=True)[0].transpose(0, 1)

    return call


LIBRARIES = {
    "FlashInfer": flashinfer,
    "cuDNN": cudnn,
    "FlashAttention-2": flash,
    "FlexAttention": flex,
}


def flops(sequences, tokens, heads, kv_heads, head_dim):
    visible_pairs = sum(length * (length + 1) // 2 for length in lengths_of(sequences, tokens))
    return 4 * heads * visible_pairs * head_dim


def bytes_moved(sequences, tokens, heads, kv_heads, head_dim, dtype=torch.bfloat16):
    values = 2 * tokens * (heads + kv_heads) * head_dim
    return values * dtype.itemsize + (sequences + 1) * torch.int32.itemsize
