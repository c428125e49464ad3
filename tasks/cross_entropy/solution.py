"""One program a token, which reads the logits once and rescales its sum as the maximum grows."""

import torch
import triton
import triton.language as tl

IGNORED = tl.constexpr(-100)
LAUNCH = {"BLOCK": 8192, "num_warps": 4}


@triton.jit
def cross_entropy(logits_ptr, targets_ptr, out_ptr, vocabulary, BLOCK: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    logits_ptr += token * vocabulary
    largest, total = -3e38, 0.0  # -inf would give NaN on a first block of masked logits
    for start in range(0, vocabulary, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(logits_ptr + at, mask=at < vocabulary, other=-float("inf")).to(tl.float32)
        raised = tl.maximum(largest, tl.max(x))
        total = total * tl.exp(largest - raised) + tl.sum(tl.exp(x - raised))
        largest = raised
    target = tl.load(targets_ptr + token)
    counts = target != IGNORED
    chosen = tl.load(logits_ptr + target, mask=counts, other=0.0)
    tl.store(out_ptr + token, tl.where(counts, largest - chosen + tl.log(total), 0.0))


def kernel_function(logits, targets):
    logits, targets = logits.contiguous(), targets.contiguous()
    tokens, vocabulary = logits.shape
    out = torch.empty(tokens, dtype=torch.float32, device=logits.device)
    cross_entropy[(tokens,)](logits, targets, out, vocabulary, **LAUNCH)
    return out
