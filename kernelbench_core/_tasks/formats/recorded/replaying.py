"""Making a recorded call again, with the original code or with a kernel."""

import contextlib
import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ...._device.current import device
from ...._device.tensors.bundle import Bundle
from ..base import Kernel, Problem
from .calling import holder_of, original_of, stand_in
from .schema import Call, Replay


def function_for(replay: Replay, kernel: Kernel | None = None) -> Callable[..., Any]:
    """It takes the inputs and then the weights, and returns only tensors and numbers."""
    target = _Unpickler(io.BytesIO(replay.target)).load()
    forward = stand_in(kernel, target) if kernel else original_of(target)
    places = [
        (*holder_of(target, path), replay.arguments.index(name))
        for path, name in replay.places.items()
    ]
    count, keywords = replay.positional, replay.inputs[replay.positional :]
    updated = {name: replay.inputs.index(name) for name in replay.updated_objects}
    autocast, place = replay.autocast and getattr(torch, replay.autocast), device().place.type

    def call(*arguments: Any) -> Any:
        for holder, key, position in places:
            holder[key] = arguments[position]
        with torch.autocast(place, autocast) if autocast else contextlib.nullcontext():
            named = dict(zip(keywords, arguments[count:], strict=False))
            result = _plain(forward(*arguments[:count], **named))
        if not updated:
            return result
        return {"result": result} | {
            name: _tensors_in(arguments[at]) for name, at in updated.items()
        }

    return call


def problem_for(call: Call, inputs: Callable[[], Bundle]) -> Problem:
    replay = call.replay

    def positions(names: list[str]) -> frozenset[int]:
        return frozenset(map(replay.arguments.index, names))

    return Problem(
        draw_inputs=lambda: inputs().unpack(),
        reference=function_for(replay),
        adapt=lambda kernel, *_: function_for(replay, kernel),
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
