"""Calling a candidate, and handing over what the call produced."""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._build import languages
from ..._build.base import BuildContext
from ..._contracts.errors import shorten
from ..._contracts.job import Attribution
from ..._contracts.messages import protocol as p
from ..._device.current import device
from ..._device.interface import SharedBuffer, Timer
from ..._device.tensors import gradients, outputs, weights
from ..._device.tensors.bundle import Bundle, assemble
from ..._device.tensors.layout import Layout
from ..._device.tensors.settings import seed_generators
from ..._device.tensors.tiles import same_bits
from ..._device.timing.wall import WallTimer, collector_paused
from ..._internals.of_torch import without_hooks
from . import padding
from .inputs import Inputs

_MAX_OUTPUTS_REPORTED = 1000
_MAX_OUTPUTS_PROBED = 8
_MAX_CALLS_HELD, _MAX_BYTES_HELD = 64, 64 << 20


@dataclass
class _Call:
    model: Callable[..., Any]
    arguments: list[Any]
    tracked: dict[str, torch.Tensor]
    peak_bytes: Callable[[], int | None]
    allocations: padding.RedZones | padding.GuardPages | None
    outputs: dict[str, Any] = field(default_factory=dict)
    gradients: dict[int, Any] = field(default_factory=dict)  # by the id of what each is for
    probes: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)


class Caller:
    def __init__(self, context: BuildContext) -> None:
        self.timer: Timer = WallTimer(device())
        self.buffers: dict[p.BufferName, SharedBuffer] = {}
        self._context = context
        self._inputs, self._incoming = Inputs(), Inputs()
        self._last: _Call | None = None
        self._held: deque[list[torch.Tensor]] = deque()
        self._all_cores = os.sched_getaffinity(0)

    def unpack(self, staged: p.Staged) -> list[Any]:
        return assemble(staged.skeletons, self._inputs.tensors(staged, self.buffers["inputs"]))

    def bundle(self, staged: p.Staged) -> Bundle:
        self._inputs.tensors(staged, self.buffers["inputs"])
        return Bundle(staged.skeletons, self._inputs.views, tuple(self._inputs.blocks))

    def forward(self, model: Callable[..., Any], order: p.Call) -> p.Reading:
        self._move_to(order.options.core)
        self._last = None  # so that its memory can be used again
        tensors = self._inputs.tensors(order.inputs, self.buffers["inputs"])
        allocations = _watcher_for(order.options)
        if isinstance(allocations, padding.GuardPages):
            blocks = list(map(allocations.moved, self._inputs.blocks))
            tensors = [view.of(blocks) for view in self._inputs.views]
        tracked = gradients.track(tensors, self._inputs.views, order.tracked)
        peak = device().watch_peak_memory() if order.options.peak_memory else lambda: None
        arguments = assemble(order.inputs.skeletons, tensors)
        self._last = last = _Call(model, arguments, tracked, peak, allocations)
        if order.options.reseeds:
            seed_generators(order.seed)
        buffer = self.buffers["inputs"]
        addresses = range(buffer.address, buffer.address + buffer.size_bytes)

        def call() -> dict[str, Any]:
            # Taken apart on the clock, since a container or a view could put off its work too.
            last.outputs = outputs.flatten(model(*last.arguments))
            outputs.store(last.outputs, order.stored_outputs, addresses)
            return last.outputs

        with torch.set_grad_enabled(order.tracked is not None):
            return self._measure(call, order.options, last, self._inputs)

    def take_turn(self, model: Callable[..., Any], order: p.Turn) -> p.Readings:
        """Rehearsals bring the call's code into the CPU's and the GPU's instruction caches."""
        self._move_to(order.calls[0].options.core)
        self._hold_last_outputs()
        with torch.no_grad():
            for _ in range(order.rehearsals):
                model(*self.unpack(order.old_inputs))
        device().settle()
        inputs, upcoming, readings = self.buffers["inputs"], self.buffers["upcoming"], []
        for number, call in enumerate(order.calls):
            self._hold_last_outputs()
            inputs.copy_from(upcoming, number * order.size_bytes, order.size_bytes)
            if order.evict_l2:
                device().synchronize()  # the kernel may have left another stream current
                device().evict_cache(self.buffers["filler"])
            device().synchronize()
            readings.append(self.forward(model, call))
        return p.Readings(readings=readings)

    def backward(self, order: p.Backward) -> p.Reading:
        last = self._last
        assert last
        tensors = self._incoming.tensors(order.gradients, self.buffers["gradients"])
        (incoming,) = assemble(order.gradients.skeletons, tensors)
        trained = (each for each in weights.weights_of(last.model).values() if each.requires_grad)
        sources = [*last.tracked.values(), *trained]

        def call() -> dict[int, Any]:
            found = gradients.differentiate(last.outputs, incoming, sources)
            pairs = zip(map(id, sources), found, strict=True)
            last.gradients = {source: each for source, each in pairs if each is not None}
            return last.gradients

        return self._measure(call, order.options, last, self._incoming)

    def export(self, order: p.Export) -> p.Exported:
        last = self._last
        assert last
        with without_hooks():
            leaves = outputs.completed(last.outputs, last.arguments, order.changed_arguments)
            found, unpaired = _named_gradients(last, order.weight_prints)
            state, guessed = weights.find_state(last.model, dict(order.state.values()))
            slots = Layout.decode(order.layout).tensors(self.buffers["outputs"])
            for name, slot in zip(order.names, slots, strict=True):
                value = leaves.get(name, found.get(name))
                if name in gradients.REPACKED and unpaired:
                    side = (pair[gradients.REPACKED.index(name)] for pair in unpaired)
                    value = gradients.end_to_end(side, slot.dtype)
                if name in order.state and order.state[name][0] in state:
                    value = state[order.state[name][0]].to(slot)
                if value is not None and outputs.kind_of(value) == outputs.kind_of(slot):
                    slot.copy_(value.detach())
            unchanged = all(same_bits(outputs.probe(now), then) for now, then in last.probes)
            device().synchronize()
        reported = list(leaves.items())[: len(order.names) + _MAX_OUTPUTS_REPORTED]
        return p.Exported(
            outputs={name: outputs.kind_of(leaf) for name, leaf in reported},
            gradients={name: outputs.kind_of(each) for name, each in found.items()},
            unpaired_gradient_elements=sum(each.numel() for _, each in unpaired),
            weights_renamed=weights.are_renamed(last.model, order.weight_prints),
            changed_after_return=not unchanged,
            state={
                slot: "guessed" if name in guessed else "named"
                for slot, (name, _) in order.state.items()
                if name in state
            },
        )

    def forget_call(self) -> None:
        self._last = None
        self._held.clear()
        os.sched_setaffinity(0, self._all_cores)

    def forget_buffers(self) -> None:
        self.timer = WallTimer(device())
        self._inputs.forget()
        self._incoming.forget()
        self.buffers.clear()

    @contextlib.contextmanager
    def _attribution(self) -> Iterator[Attribution]:
        context = self._context
        with device().attribution(lambda: context.notes.kernels) as found:
            yield found
        found.may_have_own_code = context.has_gpu or context.interpreted or context.loaded_extension
        if error := context.failed_build:
            failure = languages.explain(
                error,
                context.checkouts[-1],
                loading=True,
                has_gpu=context.has_gpu,
                arch=context.arch,
            )
            found.failed_build = shorten(failure.summary, 400)

    def _move_to(self, core: int | None) -> None:
        if core is not None:
            os.sched_setaffinity(0, {core})

    def _hold_last_outputs(self) -> None:
        """Make the next ones land elsewhere. One page can be 0.1 us slower than another."""
        if not (self._last and device().is_gpu):  # on a CPU, a new runner would pay page faults
            self._last = None
            return
        results, self._last = [tensor for tensor, _ in self._last.probes], None
        with without_hooks():
            size_bytes = sum(each.untyped_storage().nbytes() for each in results)
        self._held.append(results)
        while len(self._held) > min(_MAX_CALLS_HELD, _MAX_BYTES_HELD // max(1, size_bytes)):
            self._held.popleft()

    def _measure(
        self,
        call: Callable[[], Mapping[Any, Any]],
        options: p.CallOptions,
        last: _Call,
        inputs: Inputs,
    ) -> p.Reading:
        """Results are probed as the clock stops. What changes them later is work not timed."""
        results: list[Any] = []
        # Another thread could queue its work between the end of a wall sample and the probe.
        # An attribution is no sample, and would count the probe as the kernel's work.
        has_threads = threading.active_count() > 1
        on_the_clock = has_threads and isinstance(self.timer, WallTimer) and not options.attribution

        def probe() -> None:
            with without_hooks():
                plain = filter(outputs.is_plain_tensor, results)
                here = (each for each in plain if each.device == device().place)
                for tensor in itertools.islice(here, _MAX_OUTPUTS_PROBED):
                    last.probes.append((tensor, outputs.probe(tensor)))

        def timed() -> None:
            if last.allocations or options.late_stream:
                results[:] = _watched(call, last, inputs.blocks if options.late_stream else None)
            else:
                results[:] = call().values()
            if on_the_clock:
                device().synchronize()
                probe()

        with contextlib.ExitStack() as stack:
            if options.poison:
                stack.enter_context(device().poisoned_memory())
            counted = stack.enter_context(self._attribution()) if options.attribution else None
            stack.enter_context(collector_paused())
            reading = self.timer.sample(timed, options.gate_limit_us)
        self.timer.end_sample()
        reading.peak_memory_bytes = last.peak_bytes()
        if not on_the_clock:
            probe()
        device().settle()
        if isinstance(last.allocations, padding.RedZones):
            reading.stray_write = last.allocations.stray_write()
        reading.interpreted, reading.attribution = self._context.interpreted, counted
        return reading


def _watcher_for(options: p.CallOptions) -> padding.RedZones | padding.GuardPages | None:
    if options.guard_pages:
        return padding.GuardPages(options.guard_pages)
    return padding.RedZones() if options.red_zones else None


def _watched(
    call: Callable[[], Mapping[Any, Any]], last: _Call, late_inputs: list[torch.Tensor] | None
) -> list[Any]:
    with contextlib.ExitStack() as stack:
        if late_inputs is not None:
            stack.enter_context(device().on_late_stream(late_inputs))
        if last.allocations and padding.can_watch_allocations():
            stack.enter_context(last.allocations)
        return list(call().values())


def _named_gradients(
    last: _Call, weight_prints: Mapping[str, str]
) -> tuple[dict[str, Any], list[tuple[torch.Tensor, Any]]]:
    """Under the reference's names. Also returns each other weight, with its gradient."""
    paired = weights.find_by_fingerprint(last.model, weight_prints) if weight_prints else {}
    sources = last.tracked | {gradients.gradient_name(name): each for name, each in paired.items()}
    left = dict(last.gradients)
    named = {name: left.pop(id(each)) for name, each in sources.items() if id(each) in left}
    own = weights.weights_of(last.model).values()
    return named, [(each, left[id(each)]) for each in own if id(each) in left]
