"""A float16 language-model head and its summed cross-entropy, forward and backward.

`x` is (tokens, hidden), `weight` is (vocabulary, hidden), and a target of -100 counts for nothing.
The loss is one float32: a sum, which trainers divide by the tokens of all their micro-batches.
Peak memory matters as much as time, since the logits are far larger than the inputs.
"""

import math

import torch

# Qwen3-0.6B, on 4,096 tokens.
CASES = [{"tokens": 4096, "hidden": 1024, "vocabulary": 151936}]
UNTIMED = [{"tokens": 19, "hidden": 72, "vocabulary": 1001}]
BACKWARD = ["x", "weight"]
IGNORED = -100


def make_inputs(tokens, hidden, vocabulary, dtype=torch.float16):
    weight = (1 + 2 * torch.randn(vocabulary, hidden, dtype=dtype)) / math.sqrt(hidden)
    targets = torch.randint(vocabulary, (tokens,))
    targets[0], targets[-1] = 0, vocabulary - 1
    # As in a trained model, the target has a fair share of the probability, and so the softmax of
    # the gradient. Its logit gains log(vocabulary) + 2, which is about the others' log-sum-exp.
    x = torch.randn(tokens, hidden) + (math.log(vocabulary) + 2) / 4 * weight[targets]
    x -= torch.linspace(0, 12, tokens)[:, None] / math.sqrt(hidden)  # so that padding with 0 shows
    targets[1::16] = IGNORED
    return x.to(dtype), weight, targets


def reference(x, weight, targets):
    logits = (x @ weight.T).to(torch.promote_types(x.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(logits, targets, ignore_index=IGNORED, reduction="sum")


def liger(x, weight, targets):
    from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

    # Four chunks of tokens. By default, there would be one for each `hidden` of the vocabulary.
    budget = math.ceil(len(weight) / (4 * x.shape[1]))
    return liger_fused_linear_cross_entropy(
        x, weight, targets, reduction="sum", chunk_mem_const=budget
    )


def compiled(x, weight, targets):
    return torch.compile(reference, dynamic=False)


LIBRARIES = {"Liger": liger, "torch.compile": compiled}


def flops(tokens, hidden, vocabulary):
    return 2 * tokens * hidden * vocabulary


def bytes_moved(tokens, hidden, vocabulary, dtype=torch.float16):
    inputs = (tokens + vocabulary) * hidden * dtype.itemsize + tokens * torch.int64.itemsize
    return inputs + torch.float32.itemsize


def backward_flops(tokens, hidden, vocabulary):
    return 2 * flops(tokens, hidden, vocabulary)


def backward_bytes_moved(tokens, hidden, vocabulary, dtype=torch.float16):
    """The gradients alone, since a kernel can work them out while it reads the inputs."""
    return (tokens + vocabulary) * hidden * dtype.itemsize + torch.float32.itemsize
