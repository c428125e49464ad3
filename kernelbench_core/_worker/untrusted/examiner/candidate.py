"""A candidate that is ready to be called, on inputs drawn in this process."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import torch

from ...._build.base import BuildContext, CaseTooLarge
from ...._contracts.job import Job
from ...._contracts.messages.examination import CallOnce, Take
from ...._contracts.messages.protocol import Failed
from ...._device.current import device
from ...._device.tensors import gradients, outputs
from ...._device.tensors.bundle import Bundle, assemble
from ...._device.tensors.weights import weights_of
from ...task.case import TaskCase
from ...task.context import TaskContext
from ...task.cpu_limits import too_large_for_cpu
from ..candidate import KERNEL_FOLDER, LoadedCandidate
from .subject import NextCall, RoughTimer, T, call_marked


@dataclass(frozen=True)
class _Drawn:
    case: str
    inputs: Bundle
    tracked: list[int] | None  # None without a backward pass
    weights_seed: int
    on_host: bool


class StandaloneCandidate:
    def __init__(self, context: BuildContext) -> None:
        self._loaded = LoadedCandidate(context)
        self._context = context
        self._folders = (f"{KERNEL_FOLDER}{number}" for number in itertools.count())
        self._drawn: _Drawn | None = None
        self._model: Callable[..., Any] | None = None
        self._library: str | None = None
        self._incoming: dict[str, torch.Tensor] = {}

    def open(self, job: Job, open_data: Callable[[str], BinaryIO]) -> dict[str, bool]:
        self._loaded.load_task(job.setup, open_data)
        self._task = TaskContext(job, self._loaded.checkout)
        return self._cases

    def take(self, order: Take) -> dict[str, bool]:
        self._model = None
        self._library = order.variant if order.candidate.kind == "library" else None
        self._loaded.load(order.candidate, next(self._folders))
        return self._cases

    def input_bytes(self, case: str) -> int:
        self._turn_to(case)
        if not device().is_gpu and (reason := too_large_for_cpu(self._loaded.problem)):
            raise CaseTooLarge(f"{case}: {reason}", "Pass smaller sizes in `cases`.")
        return self._draw(case).inputs.size_bytes

    def call_once(self, order: CallOnce) -> None:
        call_marked(self._context, partial(self._next_call, order.case), order.warmup)

    def look_at(self, case: str, look: Callable[[NextCall], T]) -> list[T]:
        return [look(partial(self._next_call, case))]

    def time_us(self, case: str, timer: RoughTimer) -> float:
        return timer(partial(self._next_call, case))

    def failed(self, error: BaseException, *, loading: bool) -> Failed:
        return self._loaded.failed(error, loading=loading)

    @property
    def _cases(self) -> dict[str, bool]:
        return {case.name: case.timed for case in self._loaded.cases}

    def _turn_to(self, case: str) -> None:
        self._loaded.turn_to([each.name for each in self._loaded.cases].index(case))

    def _draw(self, case: str) -> _Drawn:
        if not self._drawn or self._drawn.case != case:
            self._drawn = self._model = None
            self._incoming = {}
            device().free_cached_memory()
            self._turn_to(case)
            loaded = self._loaded
            task = TaskCase(self._task, loaded.problem, None, loaded.floats)
            inputs = task.generator.draw(self._task.seed_for("draw", case))
            tracked = task.tracked_views(inputs)
            seed, on_host = task.weights_seed, task.built_on_host
            self._drawn = _Drawn(case, inputs, tracked, seed, on_host)
        return self._drawn

    def _next_call(self, case: str) -> Callable[[], object]:
        """All that is not the candidate's own work is done by now, or in a first call."""
        drawn = self._draw(case)
        if self._model is None:
            self._model = self._loaded.construct(
                drawn.weights_seed, on_host=drawn.on_host, library=self._library
            )
        model = self._model
        may_change = self._loaded.problem.in_place or self._loaded.problem.finds_in_place
        inputs = drawn.inputs.map(torch.clone) if may_change else drawn.inputs
        tensors = inputs.tensors()
        sources = list(gradients.track(tensors, inputs.views, drawn.tracked).values())
        arguments = assemble(inputs.skeletons, tensors)
        device().synchronize()
        if drawn.tracked is None:
            return lambda: model(*arguments)
        sources += [each for each in weights_of(model).values() if each.requires_grad]

        def both_passes() -> object:
            with torch.enable_grad():
                leaves = outputs.flatten(model(*arguments))
            smooth = gradients.differentiable(leaves)
            self._incoming = self._incoming or gradients.draw_like(smooth, seed=0)
            return gradients.differentiate(leaves, self._incoming, sources)

        return both_passes
