"""Right but slow: PyTorch reads the logits for their maximum, and Triton reads them again."""

import torch
import triton
import triton.language as tl

BLOCK = 512
IGNORED = -100


@triton.jit
def sum_of_exps(logits_ptr, largest_ptr, out_ptr, vocabulary, BLOCK: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    largest = tl.load(largest_ptr + token)
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, vocabulary, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(logits_ptr + token * vocabulary + at, at < vocabulary, other=-float("inf"))
        sums += tl.exp(x - largest)
    tl.store(out_ptr + token, tl.sum(sums))


def kernel_function(logits, targets):
    tokens, vocabulary = logits.shape
    largest = logits.amax(dim=1).float()
    sums = torch.empty_like(largest)
    sum_of_exps[(tokens,)](logits, largest, sums, vocabulary, BLOCK=BLOCK)
    chosen = logits.gather(1, targets.clamp(min=0)[:, None])[:, 0]
    return torch.where(targets == IGNORED, 0.0, largest - chosen + sums.log())
