"""Calling a kernel on tensors that hold nothing, so that its launches are compiled ahead of need.

It runs with the GPU hidden, and leaves nothing but Triton's cache. Whatever stops it, such as
reading a value, costs only the head start.
"""

import contextlib

import torch

from ..._build.base import BuildContext, Unavailable
from ..._build.meta_tensors import posing_as_cuda
from ..._contracts.job import Candidate, Setup
from ..._device.tensors.bundle import Bundle
from .candidate import LoadedCandidate


def compile_launches(
    context: BuildContext, loaded: LoadedCandidate, setup: Setup, candidate: Candidate
) -> None:
    context.prebuilding = context.compiles_only = True
    with posing_as_cuda():
        loaded.load_task(setup)
        loaded.load(candidate)
        for case in range(len(loaded.cases)):
            with contextlib.suppress(Exception, Unavailable):
                loaded.turn_to(case)
                _call(loaded)


def _call(loaded: LoadedCandidate) -> None:
    kernel, problem = loaded.kernel, loaded.problem
    assert kernel
    if isinstance(kernel, type):
        kernel = kernel(*problem.constructor_args())
    if isinstance(kernel, torch.nn.Module):
        kernel.to(dtype=loaded.floats)
    drawn, meta = Bundle.pack(problem.draw_inputs()), torch.device("meta")
    kernel(*drawn.to(meta, loaded.floats, keeps_float32=problem.keeps_float32).unpack())
