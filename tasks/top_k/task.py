"""The k largest float16 values of each row, in falling order, and their indices.

Equal values may come in any order, and any of them may take the last place.
"""

import torch

# Qwen3-30B-A3B's router: each of 16,384 tokens picks 8 of 128 experts.
CASES = [{"rows": 16384, "cols": 128, "k": 8}]
UNTIMED = [{"rows": 19, "cols": 77, "k": 5}]


def make_inputs(rows, cols, k, dtype=torch.float16):
    scores = torch.randn(rows, cols)
    scores[::2] = (4 * scores[::2]).round() / 4  # ties, in any dtype
    scores[::3] -= 8  # all negative, so that padding with 0 shows
    return scores.to(dtype), k


def reference(scores, k):
    values, indices = scores.topk(k, dim=1)
    return values, indices


def check(actual, expected, scores, k):
    values, indices = actual
    assert values.equal(expected[0]), "the values are not each row's largest, in falling order"
    # First, since gathering with a bad index would be a device assert.
    assert ((indices >= 0) & (indices < scores.shape[1])).all(), "an index is out of range"
    assert scores.gather(1, indices).equal(values), "an index does not point at its value"
    assert indices.sort(dim=1).values.diff(dim=1).all(), "an index comes twice in a row"


LIBRARIES = {"PyTorch": reference}


def flops(rows, cols, k):
    return rows * cols  # each value is compared at least once


def bytes_moved(rows, cols, k, dtype=torch.float16):
    return rows * ((cols + k) * dtype.itemsize + k * torch.int64.itemsize)
