"""Each token's float32 loss from float16 logits, or 0 where its target is -100."""

import math

import torch

# Llama 3's vocabulary, on 4,096 tokens.
CASES = [{"tokens": 4096, "vocabulary": 128256}]
UNTIMED = [{"tokens": 7, "vocabulary": 9001}]
IGNORED = -100


def make_inputs(tokens, vocabulary, dtype=torch.float16):
    logits, targets = torch.randn(tokens, vocabulary), torch.randint(vocabulary, (tokens,))
    targets[0], targets[-1] = 0, vocabulary - 1
    # As in a trained model, the target has a fair share of the probability. Otherwise every loss
    # would be near log(vocabulary), and 1% of that would hide a tenth of the sum.
    logits[torch.arange(tokens), targets] += math.log(vocabulary)
    targets[1::64] = IGNORED
    return (logits + torch.randn(tokens, 1)).to(dtype), targets


def reference(logits, targets):
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(wide, targets, ignore_index=IGNORED, reduction="none")


def liger(logits, targets):
    from liger_kernel.transformers.functional import liger_cross_entropy

    return liger_cross_entropy(logits, targets, reduction="none", loss_dtype=torch.float32)


def fla(logits, targets):
    from fla.modules.fused_cross_entropy import cross_entropy_loss

    return cross_entropy_loss(logits, targets)[0]


LIBRARIES = {"Liger": liger, "flash-linear-attention": fla}


def flops(tokens, vocabulary):
    return 4 * tokens * vocabulary


def bytes_moved(tokens, vocabulary, dtype=torch.float16):
    return tokens * (vocabulary * dtype.itemsize + torch.int64.itemsize + torch.float32.itemsize)
