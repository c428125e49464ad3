"""Carrying out the judge's orders for one candidate."""

import os
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, assert_never

import torch

from ..._build.base import BuildContext
from ..._contracts.errors import shorten
from ..._contracts.failures import Unshippable
from ..._contracts.job import Candidate, Setup
from ..._contracts.messages import protocol as p
from ..._contracts.messages.channel import Channel
from ..._device.current import device
from ..._device.tensors import constant_weights, weights
from ..._device.timing.measure import measure_with
from ..._device.timing.wall import NoTimer, WallTimer
from ..._tasks.checkers import checker_of
from ..._tasks.formats.recorded.calling import MODULE_PARAMETER
from ..._tasks.formats.recorded.replaying import Replayer
from ..._tasks.formats.recorded.schema import Replay
from ..task.passes import Pass
from ..task.torch_state import TorchState
from ..task.unloading import BeforeTask
from . import binding
from .calls import Caller
from .candidate import LoadedCandidate
from .dry_run import compile_launches
from .tampering import TamperCheck

if TYPE_CHECKING:
    from .package import Package


class Runner:
    _package: "Package"
    _prepared: p.Prepare
    _swap: tuple[str, Replay]
    _model: Callable[..., Any]

    def __init__(self, channel: Channel, context: BuildContext) -> None:
        self._channel, self._context = channel, context
        self._loaded = LoadedCandidate(context)
        self._varied: Callable[..., Any] | None = None  # stands in for the model, for one trial
        self._caller = Caller(context)
        self._data: dict[str, BinaryIO] = {}
        self._notes_sent = context.notes
        self._tamper_check = TamperCheck(Runner, measure_with)  # which times a package
        self._before_task: BeforeTask | None = None
        self._before_libraries: TorchState | None = None

    def obey(self, order: p.RunnerOrder | p.Prebuild) -> p.Reply:
        pid = os.getpid()
        try:
            reply = self._carry_out(order) or p.Done()
        except BaseException as error:  # a kernel's sys.exit() is a verdict too
            reply = self._loaded.failed(error, loading=isinstance(order, p.Load))
        if os.getpid() != pid:
            os._exit(0)  # the kernel forked, and only one process may answer
        if self._loaded.spec.source and (name := self._tamper_check.replaced_name()):
            return p.Tampered(name=name)
        if self._context.notes is not self._notes_sent:
            reply.build_notes = self._notes_sent = self._context.notes
        return reply

    def _carry_out(self, order: p.RunnerOrder | p.Prebuild) -> p.Reply | None:
        match order:
            case p.Prebuild(calls=True):
                compile_launches(self._context, self._loaded, order.setup, order.candidate)
            case p.Prebuild():
                self._context.prebuilding = True
                self._load(order.setup, order.candidate)
            case p.Load():
                self._load(order.setup, order.candidate)
            case p.Prepare():
                return self._prepare(order)
            case p.PrepareSwap():
                return self._prepare_swap(order)
            case p.DescribeBinding():
                return self._describe_binding(order)
            case p.TimeSwaps():
                return self._time_swaps(order)
            case p.VaryWeights():
                return self._vary_weights(order)
            case p.RestoreWeights():
                self._varied = None
                self._caller.forget_call()
            case p.Attach():
                (fd,) = self._channel.take_fds()
                self._caller.buffers[order.name] = device().attach(fd, order.size_bytes)
            case p.Mirror():
                buffer = self._caller.buffers[order.name]
                (buffer.fetch if order.way == "fetch" else buffer.publish)(order.size_bytes)
                device().synchronize()
            case p.AdoptWeights():
                return self._adopt(order)
            case p.Call():
                return self._caller.forward(self._in_use, order)
            case p.Turn():
                return self._caller.take_turn(self._in_use, order)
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
                if self._before_libraries:
                    return p.Done(is_reusable=not self._before_libraries.has_changed())
            case p.TakeData():
                (fd,) = self._channel.take_fds()
                self._data[order.name] = os.fdopen(fd, "rb")
            case p.RunTests():
                return self._package.test(order)
            case _:
                assert_never(order)
        return None

    def _load(self, setup: Setup, candidate: Candidate) -> None:
        loaded = self._loaded
        loaded.spec = candidate
        if not candidate.source:  # a built-in baseline, whose runner stays warm
            self._before_task = BeforeTask(self._context.scratch)
        open_data = self._open_data if self._data else None  # a prebuild is handed none
        if checker_of(setup.task).calls_kernel:
            loaded.load_task(setup, open_data)
            loaded.load(candidate)
            if candidate.kind == "library":  # a warm runner has run those of earlier jobs too
                self._before_libraries = self._before_libraries or TorchState()
            return
        from .package import Package  # pytest is of no use to other runners

        loaded.check_out_package(setup, candidate, open_data)
        self._package = Package(
            loaded.checkout, self._context, setup.cases, is_reference=candidate.kind != "kernel"
        )
        self._package.build()

    def _open_data(self, name: str) -> BinaryIO:
        os.lseek(fd := os.dup(self._data[name].fileno()), 0, os.SEEK_SET)
        return os.fdopen(fd, "rb")

    def _prepare(self, order: p.Prepare) -> p.Prepared:
        self._loaded.turn_to(order.case)
        self._release(everything=False)
        self._prepared, self._varied = order, None
        with device().poisoned_memory():  # a baseline too, so that its weights lie as a kernel's do
            self._model = self._construct()
        device().synchronize()
        return p.Prepared(has_placeholders=weights.has_placeholders(self._model))

    def _prepare_swap(self, order: p.PrepareSwap) -> p.Prepared:
        self._loaded.turn_to(order.case)
        self._caller.forget_call()
        replay = Replay.model_validate_json(order.replay)
        self._model = Replayer(replay).with_kernel(self._loaded.swaps[order.name])
        self._swap, self._varied = (order.name, replay), None
        return p.Prepared(has_placeholders=False)

    def _describe_binding(self, order: p.DescribeBinding) -> p.Bound:
        loaded, arguments = self._loaded, self._caller.unpack(order.inputs)
        self._caller.forget_call()
        reply = p.Bound(binding=None, reuses_output=binding.reuses_output(self._model, arguments))
        try:
            if loaded.swaps:
                name, replay = self._swap
                adapted = Replayer(replay).with_kernel
                offered = [*replay.attributes, MODULE_PARAMETER]
                reply.binding = binding.of_function(
                    loaded.swaps[name], adapted, arguments, order, offered
                )
            elif isinstance(loaded.entry, type | torch.nn.Module):
                reply.binding = binding.of_module(self._model, order)
            else:
                adapted = partial(loaded.construct_with, on_host=self._prepared.on_host)
                reply.binding = binding.of_function(loaded.entry, adapted, arguments, order)
        except Unshippable as error:
            reply.why_not = shorten(str(error), 1000)
        device().synchronize()  # the judge is about to stage other inputs
        return reply

    def _time_swaps(self, order: p.TimeSwaps) -> p.SwapTimes:
        self._caller.forget_call()
        model_pass = Pass(self._model, self._caller.bundle(order.inputs), order.tracked)
        timeline = model_pass.timed(order.passes, on_device=order.on_device)
        return p.SwapTimes(by_name=timeline.with_children(order.names))

    def _construct(self) -> Callable[..., Any]:
        order = self._prepared
        return self._loaded.construct(
            order.weights_seed, on_host=order.on_host, library=order.library
        )

    def _adopt(self, order: p.AdoptWeights) -> p.Adopted:
        parameters, buffers = self._caller.unpack(order.weights)
        model = self._construct() if order.afresh else self._in_use
        held = weights.checkpoint_of(model) | weights.other_tensors_of(model)
        reply = p.Adopted(
            copied=[],
            unmatched=[],
            renamed=weights.are_renamed(model, parameters | buffers),
            has_more_tensors=len(held) > order.tensors,
        )
        if not (reply.renamed and order.by_name):
            reply.copied, reply.unmatched = weights.adopt_weights(
                model, parameters, buffers, by_name=order.by_name
            )
        if order.afresh and reply.copied:
            self._model = model
        device().synchronize()
        return reply

    def _vary_weights(self, order: p.VaryWeights) -> p.Varied:
        theirs = constant_weights.Constants(
            Counter(order.parameters), Counter(order.buffers), Counter(order.others)
        )
        own = constant_weights.Constants.of(self._model, order.state)
        self._varied = None
        if not isinstance(self._loaded.kernel, torch.nn.Module):  # which cannot be made again
            try:
                self._varied = constant_weights.construct_varied(
                    self._construct, theirs, order.seed, anywhere=order.anywhere
                )
            except Exception:
                traceback.print_exc()
        device().synchronize()
        is_held_alike = own.is_held_like(theirs)
        if self._varied is None:  # the judge will change its weights in place, but not any copies
            has_stand_ins = not is_held_alike or bool(own.others - theirs.others)
        else:
            has_stand_ins = order.anywhere and constant_weights.has_stand_ins(self._model, theirs)
        return p.Varied(
            built=self._varied is not None, is_held_alike=is_held_alike, has_stand_ins=has_stand_ins
        )

    @property
    def _in_use(self) -> Callable[..., Any]:
        return self._model if self._varied is None else self._varied

    def _start_timer(self, order: p.StartTimer) -> p.TimerStarted:
        try:
            self._caller.timer = device().start_timer(order.timer)
        except RuntimeError:  # there is no CUPTI, or something else is using it
            traceback.print_exc()
            self._caller.timer = NoTimer(device())
            return p.TimerStarted(works=False)
        return p.TimerStarted(works=True)

    def _stop_timer(self) -> p.Samples:
        timer, self._caller.timer = self._caller.timer, WallTimer(device())
        try:
            return timer.stop()
        except RuntimeError:
            traceback.print_exc()
            return p.Samples(times_us=[])

    def _release(self, *, everything: bool) -> None:
        self._caller.forget_call()
        if everything:
            vars(self).pop("_model", None)
            self._loaded, self._varied = LoadedCandidate(self._context), None
            self._caller.forget_buffers()
            while self._data:
                self._data.popitem()[1].close()
            if self._before_task:  # the judge ran the same code, and says if any of it is left
                self._before_task.restore()
                self._before_task = None
        device().synchronize()  # which fails if an earlier call has left the device unusable
        device().free_cached_memory()
