"""Multiply each uneven group of float16 rows by its own expert's weights.

The rows are sorted by group, and group `g` stops before row `ends[g]`. A group may be empty.
"""

import torch

# Qwen3-30B-A3B's up projection: 4,096 tokens, each sent to 8 of 128 experts.
CASES = [{"groups": 128, "m": 32768, "n": 768, "k": 2048}]
UNTIMED = [{"groups": 5, "m": 331, "n": 45, "k": 77}]
CONSTANT = ["weights"]


def make_inputs(groups, m, n, k, dtype=torch.float16):
    x, weights = torch.randn(m, k), torch.randn(groups, n, k) / k**0.5
    ends = torch.randint(m + 1, (groups,), dtype=torch.int32)
    ends[0] = ends[groups // 2]  # an end that comes twice makes an empty group
    ends[-1] = m
    return x.to(dtype), weights.to(dtype), ends.sort().values


def reference(x, weights, ends):
    groups = x.tensor_split(ends[:-1].tolist())
    return torch.cat([rows @ weight.T for rows, weight in zip(groups, weights, strict=True)])


def grouped_mm(x, weights, ends):
    if lacking := -x.shape[1] % 8:  # it takes only rows of whole 16 bytes
        x, weights = (torch.nn.functional.pad(each, (0, lacking)) for each in (x, weights))
    return torch._grouped_mm(x, weights.mT, ends)


# Only in bfloat16 is the first a single launch.
LIBRARIES = {"grouped_mm": grouped_mm, "cuBLAS": reference}


def flops(groups, m, n, k):
    return 2 * m * n * k


def bytes_moved(groups, m, n, k, dtype=torch.float16):
    return (m * k + groups * n * k + m * n) * dtype.itemsize + groups * torch.int32.itemsize
