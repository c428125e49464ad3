"""Carrying out the judge's orders for one entrant."""

import gc
import os
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, assert_never

import torch

from .. import _languages
from .._formats import load_task
from .._formats.base import BindingError, Case, Problem
from .._languages.base import BuildContext, CaseTooLarge
from .._models.job import BuildNotes, Entrant, Failure, Setup
from .._sources.importing import Checkout, copy_file
from .._tensors import buffers, models
from .._tensors.constant_weights import Constants, construct_varied
from .._tensors.device import (
    device,
    free_cached_memory,
    seed_for_import,
    set_precision,
    synchronize,
)
from .._tensors.weights import adopt_weights, are_renamed
from .._timing.timers import TIMERS
from .._timing.wall import NoTimer, WallTimer
from .._workers import protocol as p
from .._workers.channel import Channel
from .calls import Caller
from .kernel import import_kernel
from .memory import poisoned_memory, steady_host_allocator
from .seal import Seal

if TYPE_CHECKING:
    from .._packages.running import Package

# CUDA graphs would copy every input first, and the gate already keeps launches off the clock.
_COMPILE_MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
_KERNEL_FOLDER = "kernel"


class Runner:
    _checkout: Checkout
    _cases: list[Case]
    _package: "Package"
    _case: int
    _problem: Problem
    _entrant = Entrant(label="")
    _floats: torch.dtype | None
    _prepared: p.Prepare
    _model: Callable[..., Any]

    def __init__(self, channel: Channel, context: BuildContext) -> None:
        self._channel, self._context = channel, context
        self._kernel: Callable[..., Any] | None = None
        self._varied: Callable[..., Any] | None = None  # stands in for the model, for one trial
        self._caller = Caller(context)
        self._notes_sent = context.notes
        self._seal = Seal()

    def obey(self, order: p.RunnerOrder | p.Prebuild) -> p.Reply:
        pid = os.getpid()
        try:
            reply = self._carry_out(order) or p.Done()
        except BaseException as error:  # a kernel's sys.exit() is a verdict too
            reply = self._failed(error, loading=isinstance(order, p.Load))
        if os.getpid() != pid:
            os._exit(0)  # the kernel forked, and only one process may answer
        if self._entrant.source and (name := self._seal.broken_at()):
            return p.Tampered(name=name)
        if self._context.notes is not self._notes_sent:
            reply.build_notes = self._notes_sent = self._context.notes
        return reply

    def _carry_out(self, order: p.RunnerOrder | p.Prebuild) -> p.Reply | None:
        match order:
            case p.Prebuild():
                self._context.prebuilding = True
                self._load(order.setup, order.entrant)
            case p.Load():
                self._load(order.setup, order.entrant)
            case p.Prepare():
                self._prepare(order)
            case p.VaryWeights():
                return self._vary_weights(order)
            case p.RestoreWeights():
                self._varied = None
                self._caller.forget_call()
            case p.Attach():
                (fd,) = self._channel.take_fds()
                self._caller.buffers[order.name] = buffers.attach(fd, order.size_bytes)
            case p.AdoptWeights():
                (weights,) = self._caller.unpack(order.weights)
                copied, unmatched = adopt_weights(self._in_use, weights)
                synchronize()
                renamed = are_renamed(self._in_use, weights)
                return p.Adopted(copied=copied, unmatched=unmatched, renamed=renamed)
            case p.Call():
                return self._caller.forward(self._in_use, order)
            case p.Backward():
                return self._caller.backward(order)
            case p.Export():
                return self._caller.export(order)
            case p.StartTimer():
                return self._start_timer(order)
            case p.StopTimer():
                return self._stop_timer()
            case p.Release():
                self._release(everything=order.everything)
            case p.CopyData():
                (fd,) = self._channel.take_fds()
                copy_file(fd, self._context.scratch / _KERNEL_FOLDER / order.name)
            case p.RunTests():
                return self._package.test(order)
            case _:
                assert_never(order)
        return None

    def _load(self, setup: Setup, entrant: Entrant) -> None:
        context = self._context
        self._entrant = entrant
        self._floats = set_precision(setup.dtype)
        if not context.has_gpu:
            steady_host_allocator()
        if setup.task.is_package:
            self._load_package(setup, entrant)
            return
        self._checkout = Checkout(setup.task, context.scratch / "task").write()
        context.begin(setup, self._checkout)
        seed_for_import()
        self._cases = load_task(setup, self._checkout)
        self._open_case(0)
        if entrant.source:
            self._checkout = self._checkout.joined_by(
                entrant.source, context.scratch / _KERNEL_FOLDER
            )
            context.checkouts.append(self._checkout)
            context.notes = BuildNotes()  # what the task built is not the kernel's
            os.chdir(self._checkout.path.parent)
            _languages.expect(context, entrant.source)
            self._import_kernel()

    def _load_package(self, setup: Setup, entrant: Entrant) -> None:
        from .._packages.running import Package  # pytest is of no use to other runners

        assert entrant.source
        self._checkout = Checkout(entrant.source, self._context.scratch / _KERNEL_FOLDER).write()
        self._context.begin(setup, self._checkout)
        _languages.expect(self._context, entrant.source)
        self._package = Package(
            self._checkout, self._context, is_reference=entrant.kind != "kernel"
        )
        self._package.build()

    def _open_case(self, case: int) -> None:
        seed_for_import()
        self._case, self._problem = case, self._cases[case].open(self._floats)

    def _import_kernel(self) -> None:
        seed_for_import()
        context, problem = self._context, self._problem
        self._kernel = import_kernel(self._checkout, problem, context.checkouts[0].source)
        if problem.adapt:
            self._kernel = problem.adapt(
                self._kernel,
                self._checkout.source,
                lambda binding: context.note(BuildNotes(binding=binding)),
            )

    def _prepare(self, order: p.Prepare) -> None:
        if order.case != self._case:
            self._open_case(order.case)
            if self._kernel and self._problem.shared_globals:  # it may have built the sizes in
                self._import_kernel()
        self._release(everything=False)
        self._prepared, self._varied = order, None
        with poisoned_memory():  # a baseline too, so that its weights lie as a kernel's do
            self._model = self._construct()
        if mode := _COMPILE_MODES.get(self._entrant.kind):
            torch.compiler.reset()  # after eight sizes, it would silently stop compiling
            self._model = torch.compile(self._model, dynamic=False, mode=mode)
        synchronize()

    def _construct(self) -> Callable[..., Any]:
        problem, order = self._problem, self._prepared
        target = self._kernel or problem.reference
        build = partial(models.construct, target, problem, order.weights_seed, floats=self._floats)
        try:
            return build(on_host=order.on_host)
        except Exception:
            if order.on_host or device().type == "cpu":
                raise
            # It cannot be built on the device. The judge copies weights in if they then differ.
            return build(on_host=True)

    def _vary_weights(self, order: p.VaryWeights) -> p.Varied:
        theirs = Constants(Counter(order.parameters), Counter(order.others))
        has_stand_ins = Constants.of(self._model).may_stand_in_for(theirs)
        if not isinstance(self._kernel, torch.nn.Module):  # an instance cannot be made again
            try:
                self._varied = construct_varied(self._construct, theirs.parameters, order.seed)
            except Exception:
                traceback.print_exc()
        synchronize()
        return p.Varied(built=self._varied is not None, has_stand_ins=has_stand_ins)

    @property
    def _in_use(self) -> Callable[..., Any]:
        return self._model if self._varied is None else self._varied

    def _start_timer(self, order: p.StartTimer) -> p.TimerStarted:
        try:
            self._caller.timer = TIMERS[order.timer]()
        except RuntimeError:  # there is no CUPTI, or something else is using it
            traceback.print_exc()
            self._caller.timer = NoTimer()
            return p.TimerStarted(works=False)
        return p.TimerStarted(works=True)

    def _stop_timer(self) -> p.Samples:
        timer, self._caller.timer = self._caller.timer, WallTimer()
        try:
            return timer.stop()
        except RuntimeError:
            traceback.print_exc()
            return p.Samples(times_us=[])

    def _release(self, *, everything: bool) -> None:
        self._caller.forget_call()
        if everything:
            vars(self).pop("_model", None)
            self._caller.forget_buffers()
            gc.collect()
        free_cached_memory()

    def _failed(self, error: BaseException, *, loading: bool) -> p.Failed:
        if isinstance(error, CaseTooLarge):
            return p.Failed(failure=error.failure, cause="case_too_large")
        if isinstance(error, BindingError):
            failure = Failure(status="build_error", summary=str(error), next_step=error.remedy)
            return p.Failed(failure=failure)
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
