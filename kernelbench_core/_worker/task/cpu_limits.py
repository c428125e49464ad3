"""Which cases are too large to attempt on a machine with no GPU."""

import contextlib
import mmap
import os
import signal
import struct
from collections.abc import Callable

import torch

from ..._device.current import device
from ..._device.tensors.bundle import Bundle
from ..._device.tensors.weights import weights_of
from ..._tasks.formats.base import Problem

# A job holds about six copies of its inputs and calls the reference a few dozen times.
MAX_BYTES = 512 << 20
MAX_FLOPS = 2e10
_CALLS_OF_A_SAMPLER = 16  # for each of another task's, since a distribution takes many draws
_COPIES_OF_A_MODEL = 12  # in three processes, and once in float64, beside its activations

_PROBE_LIMIT_S = 20
_SIZE = struct.Struct("d")


def too_large_for_cpu(problem: Problem, *, is_model: bool = False) -> str | None:
    """The reason to skip the case, if there is one."""
    max_bytes = max(MAX_BYTES, is_model * device().total_bytes() // _COPIES_OF_A_MODEL)
    if problem.output_cdf:
        max_bytes //= _CALLS_OF_A_SAMPLER
    if (problem.flops or 0) > MAX_FLOPS:
        return f"too much arithmetic for a CPU (limit: {MAX_FLOPS / 1e9:g} GFLOP)"
    if (size_bytes := _size_bytes(problem)) > max_bytes:
        return (
            f"{size_bytes / 2**30:,.2f} GiB of tensors is too much without a GPU "
            f"(limit: {max_bytes / 2**30:,.2f} GiB)"
        )
    return None


def _size_bytes(problem: Problem) -> float:
    """The largest of the inputs, weights and outputs, found on the meta device.

    It runs in a fork, since a task that caches a table would otherwise keep a meta tensor. Code
    that reads values stops part of the way, and what was found until then counts.
    """
    with mmap.mmap(-1, _SIZE.size) as largest:

        def note(size_bytes: int) -> None:
            _SIZE.pack_into(largest, 0, max(size_bytes, *_SIZE.unpack(largest)))

        if (pid := os.fork()) == 0:
            signal.alarm(_PROBE_LIMIT_S)
            with contextlib.suppress(BaseException), torch.device("meta"):
                _dry_run(problem, note)
            os._exit(0)
        os.waitpid(pid, 0)
        return float(*_SIZE.unpack(largest))


def _dry_run(problem: Problem, note: Callable[[int], None]) -> None:
    for fd in (1, 2):  # the task's prints belong in the log once
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
    inputs = Bundle.pack(problem.draw_inputs())
    note(inputs.size_bytes)
    model = problem.reference
    if isinstance(model, type):
        model = model(*problem.constructor_args())
        note(Bundle.pack([weights_of(model)]).size_bytes)
    note(Bundle.pack([model(*inputs.unpack())]).size_bytes)
