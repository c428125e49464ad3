"""Carrying out the judge's orders for one entrant."""

import gc
import os
import traceback
from collections.abc import Callable
from typing import Any, assert_never

import torch

from .. import _languages
from .._formats import load_task
from .._formats.base import Problem, Task
from .._languages.base import BuildContext, CaseTooLarge
from .._models.job import Entrant, Setup
from .._sources.importing import Checkout
from .._tensors import buffers, models, outputs
from .._tensors.device import (
    device,
    free_cached_memory,
    seed_for_import,
    seed_generators,
    set_precision,
    synchronize,
)
from .._tensors.layout import Layout
from .._timing.base import Timer
from .._timing.events import EventTimer
from .._timing.trace import TraceTimer
from .._timing.wall import WallTimer
from .._workers import protocol as p
from .._workers.channel import Channel
from .inputs import Inputs
from .kernel import import_kernel

_TIMERS: dict[str, type[Timer]] = {"trace": TraceTimer, "events": EventTimer, "wall": WallTimer}
_MAX_OUTPUTS_REPORTED = 1000


class Runner:
    _checkout: Checkout
    _task: Task
    _case: int
    _problem: Problem
    _entrant: Entrant
    _floats: torch.dtype | None
    _model: Callable[..., Any]

    def __init__(self, channel: Channel, context: BuildContext) -> None:
        self._channel, self._context = channel, context
        self._kernel: Callable[..., Any] | None = None
        self._buffers: dict[p.BufferName, buffers.SharedBuffer] = {}
        self._inputs = Inputs()
        self._timer: Timer = WallTimer()
        self._arguments: list[Any] = []
        self._returned: Any = None

    def obey(self, order: p.RunnerOrder | p.Prebuild) -> p.Reply:
        pid = os.getpid()
        try:
            reply = self._carry_out(order) or p.Done()
        except BaseException as error:  # a kernel's sys.exit() is a verdict too
            reply = self._failed(error, loading=isinstance(order, p.Load))
        if os.getpid() != pid:
            os._exit(0)  # the kernel forked, and only one process may answer
        return reply

    def _carry_out(self, order: p.RunnerOrder | p.Prebuild) -> p.Reply | None:
        match order:
            case p.Prebuild():
                self._context.prebuilding = True
                self._load(order.setup, Entrant(label="", source=order.source))
            case p.Load():
                self._load(order.setup, order.entrant)
            case p.Prepare():
                self._prepare(order)
            case p.Attach():
                (fd,) = self._channel.take_fds()
                self._buffers[order.name] = buffers.attach(fd, order.size_bytes)
            case p.AdoptWeights():
                (weights,) = self._inputs.arguments(order.weights, self._buffers["inputs"])
                copied, unmatched = models.adopt_weights(self._model, weights)
                synchronize()
                return p.Adopted(copied=copied, unmatched=unmatched)
            case p.Call():
                return self._call(order)
            case p.Export():
                return self._export(order)
            case p.StartTimer():
                return self._start_timer(order)
            case p.StopTimer():
                return self._stop_timer()
            case p.Release():
                self._release(everything=order.everything)
            case _:
                assert_never(order)
        return None

    def _load(self, setup: Setup, entrant: Entrant) -> None:
        context = self._context
        self._entrant, context.arch = entrant, setup.arch
        self._floats = set_precision(setup.dtype)
        self._checkout = Checkout(setup.task, context.scratch / "task").write()
        context.checkouts = [self._checkout]
        seed_for_import()
        self._task = load_task(setup, self._checkout)
        self._open_case(0)
        if entrant.source:
            self._checkout.forget_modules()
            self._checkout = Checkout(entrant.source, context.scratch / "kernel").write()
            context.checkouts.append(self._checkout)
            os.chdir(self._checkout.path.parent)
            self._import_kernel()

    def _open_case(self, case: int) -> None:
        seed_for_import()
        self._case, self._problem = case, self._task.cases[case].open(self._floats)

    def _import_kernel(self) -> None:
        seed_for_import()
        self._kernel = import_kernel(self._checkout, self._problem)

    def _prepare(self, order: p.Prepare) -> None:
        if order.case != self._case:
            self._open_case(order.case)
            if self._kernel and self._problem.shared_globals:  # it may have built the sizes in
                self._import_kernel()
        problem = self._problem
        target = self._kernel or problem.reference
        self._release(everything=False)
        seed, floats = order.weights_seed, self._floats
        try:
            model = models.construct(target, problem, seed, on_host=order.on_host, floats=floats)
        except Exception:
            if order.on_host or device().type == "cpu":
                raise
            # It cannot be built on the device. The judge copies weights in if they then differ.
            model = models.construct(target, problem, seed, on_host=True, floats=floats)
        if self._entrant.kind == "compile":
            model = torch.compile(model, dynamic=False)
        self._model = model
        synchronize()

    def _call(self, order: p.Call) -> p.Reading:
        self._returned = None  # so that its memory can be used again
        self._arguments = self._inputs.arguments(order.inputs, self._buffers["inputs"])
        seed_generators(order.seed)

        def call() -> None:
            self._returned = self._model(*self._arguments)

        reading = self._timer.sample(call, order.gate_limit_us)
        reading.interpreted = self._context.interpreted
        return reading

    def _export(self, order: p.Export) -> p.Exported:
        self._timer.end_sample()
        leaves = outputs.flatten(self._returned, self._arguments, order.changed_arguments)
        slots = Layout.decode(order.layout).tensors(self._buffers["outputs"])
        for name, slot in zip(order.names, slots, strict=True):
            if outputs.kind_of(leaves.get(name)) == outputs.kind_of(slot):
                slot.copy_(leaves[name].detach())
        synchronize()
        reported = list(leaves.items())[: len(order.names) + _MAX_OUTPUTS_REPORTED]
        return p.Exported(outputs={name: outputs.kind_of(leaf) for name, leaf in reported})

    def _start_timer(self, order: p.StartTimer) -> p.TimerStarted:
        try:
            self._timer = _TIMERS[order.timer]()
        except RuntimeError:  # there is no CUPTI, or something else is using it
            traceback.print_exc()
            return p.TimerStarted(works=False)
        return p.TimerStarted(works=True)

    def _stop_timer(self) -> p.Samples:
        timer, self._timer = self._timer, WallTimer()
        try:
            return timer.stop()
        except RuntimeError:
            traceback.print_exc()
            return p.Samples(times_us=[])

    def _release(self, *, everything: bool) -> None:
        self._returned, self._arguments = None, []
        if everything:
            vars(self).pop("_model", None)
            self._timer = WallTimer()
            self._inputs.forget()
            self._buffers.clear()
            gc.collect()
        free_cached_memory()

    def _failed(self, error: BaseException, *, loading: bool) -> p.Failed:
        if isinstance(error, CaseTooLarge):
            return p.Failed(failure=error.failure, cause="case_too_large")
        if not self._context.prebuilding:
            traceback.print_exception(error)
        failure = _languages.explain(
            error, self._checkout, loading=loading, has_gpu=self._context.has_gpu
        )
        if (
            self._kernel
            and isinstance(error, TypeError)
            and not self._checkout.diagnose(error).line
        ):
            name = getattr(self._kernel, "__name__", "the first name found")
            failure.next_step = (
                f"The entry point is {name}. It must take the task's arguments; get_task has "
                "the calling convention."
            )
        out_of_memory = isinstance(error, torch.OutOfMemoryError)
        return p.Failed(failure=failure, cause="out_of_memory" if out_of_memory else None)
