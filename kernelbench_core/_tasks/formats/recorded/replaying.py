"""Making a recorded call again, with the original code or with a kernel."""

import contextlib
import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import torch

from ...._device.current import device
from ...._device.tensors.bundle import Bundle
from ..base import Kernel, Problem
from .arguments import holder_of, original_of
from .calling import MODULE_PARAMETER, Getter, Offer, bind, constant
from .schema import Call, Replay


class Replayer:
    """Its functions take the inputs and then the weights, and return only tensors and numbers."""

    def __init__(self, replay: Replay, prepare: Callable[[], object] = tuple) -> None:
        """`prepare` loads what the pickle names. That can take seconds, which few kernels need."""
        self._replay, self._prepare = replay, prepare

    def original(self) -> Callable[..., Any]:
        replay, forward, with_weights = (
            self._replay,
            original_of(self._target),
            self._with_weights(),
        )
        count, keywords = replay.positional, replay.inputs[replay.positional :]

        def call(arguments: Sequence[Any]) -> Any:
            with_weights(arguments)
            return forward(
                *arguments[:count], **dict(zip(keywords, arguments[count:], strict=False))
            )

        return self._wrapped(call)

    def with_kernel(self, kernel: Kernel) -> Callable[..., Any]:
        replay = self._replay
        defaults, settings = pickle.loads(replay.literals)

        def attribute(name: str) -> Getter | None:
            if name in settings:
                return constant(settings[name])
            if name == MODULE_PARAMETER and replay.is_module:
                return self._with_weights()
            return constant(vars(self._target)[name]) if name in replay.attributes else None

        names = [*replay.declared_order, *replay.weights]
        tensors = {name: itemgetter(replay.arguments.index(name)) for name in names}
        return self._wrapped(
            bind(kernel, Offer(tensors, replay.absent_weights, defaults, attribute))
        )

    @cached_property
    def _target(self) -> Any:
        self._prepare()
        return _Unpickler(io.BytesIO(self._replay.target)).load()

    def _with_weights(self) -> Getter:
        target, replay = self._target, self._replay
        places = [
            (*holder_of(target, path), replay.arguments.index(name))
            for path, name in replay.places.items()
        ]

        def target_with(arguments: Sequence[Any]) -> Any:
            for holder, key, position in places:
                holder[key] = arguments[position]
            return target

        return target_with

    def _wrapped(self, call: Getter) -> Callable[..., Any]:
        replay, place = self._replay, device().place.type
        updated = {name: replay.inputs.index(name) for name in replay.updated_objects}
        autocast = replay.autocast and getattr(torch, replay.autocast)

        def function(*arguments: Any) -> Any:
            with torch.autocast(place, autocast) if autocast else contextlib.nullcontext():
                result = _plain(call(arguments))
            changed = {name: _tensors_in(arguments[at]) for name, at in updated.items()}
            return {"result": result, **changed} if changed else result

        return function


def problem_for(
    call: Call, inputs: Callable[[], Bundle], prepare: Callable[[], object] = tuple
) -> Problem:
    replayer = Replayer(call.replay, prepare)

    class Original:
        """A class, so that only a process which runs it constructs it."""

        def __new__(cls) -> Any:
            return replayer.original()

    replay = call.replay

    def positions(names: list[str]) -> frozenset[int]:
        return frozenset(map(replay.arguments.index, names))

    return Problem(
        draw_inputs=lambda: inputs().unpack(),
        reference=Original,
        adapt=lambda kernel, *_: replayer.with_kernel(kernel),
        in_place=positions(call.in_place),
        scratch=positions(replay.updated_objects),
        constant=positions([] if call.varies_weights else replay.weights)
        - positions(call.in_place),
        keep_range=positions(call.structural),
        differentiable=positions(call.differentiable),
        backward=bool(call.differentiable),
        is_recorded=True,
    )


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, weight: tuple[list[int], torch.dtype]) -> torch.Tensor:
        return torch.empty(weight[0], dtype=weight[1], device="meta")


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, torch.Tensor | bool | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [*map(_plain, value)]
    return _tensors_in(value)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors themselves, wherever pickle finds them, so that they keep their gradients."""
    found: list[torch.Tensor] = []

    class Finder(pickle.Pickler):
        def persistent_id(self, each: Any) -> int | None:
            if not isinstance(each, torch.Tensor):
                return None
            found.append(each)
            return len(found)

    Finder(io.BytesIO()).dump(value)
    return found
