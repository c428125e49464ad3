"""Which cases are too large to attempt on a machine with no GPU."""

import contextlib

import torch

from .._formats.base import Problem
from .._tensors.bundle import Bundle
from .._tensors.models import weights_of

# A job holds about six copies of its inputs and calls the reference about 20 times.
MAX_BYTES = 512 << 20
MAX_FLOPS = 2e10


def too_large_for_cpu(problem: Problem) -> str | None:
    """The reason to skip the case, if there is one. Sizes are found without allocating."""
    if (problem.flops or 0) > MAX_FLOPS:
        return f"too much arithmetic for a CPU (limit: {MAX_FLOPS / 1e9:g} GFLOP)"
    size_bytes = 0
    with torch.device("meta"):
        # Code that reads values cannot run on the meta device. It is then simply tried.
        with contextlib.suppress(Exception):
            size_bytes += Bundle.pack(problem.draw_inputs()).size_bytes
        with contextlib.suppress(Exception):
            if isinstance(problem.reference, type):
                model = problem.reference(*problem.constructor_args())
                size_bytes += sum(weight.nbytes for weight in weights_of(model).values())
    if size_bytes > MAX_BYTES:
        return (
            f"{size_bytes / 2**30:.1f} GiB of inputs and weights is too much without a GPU "
            f"(limit: {MAX_BYTES >> 20} MiB)"
        )
    return None
