"""Right but slow: it sorts each whole row, and keeps only the start.

Hold a row in registers, and take its maximum k times.
"""


def kernel_function(scores, k):
    values, indices = scores.sort(dim=1, descending=True)
    return values[:, :k].contiguous(), indices[:, :k].contiguous()
