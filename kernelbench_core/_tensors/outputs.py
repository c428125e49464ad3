"""Naming the tensors in whatever a call returned, the same way on both sides."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .._workers.protocol import OutputKind
from .device import device


def flatten(returned: Any, arguments: Sequence[Any], changed: Iterable[int]) -> dict[str, Any]:
    """Leaves by name, like `output[1]`. Arguments `changed` in place count as outputs."""
    leaves = dict(_leaves("output", returned))
    for position in sorted(changed):
        leaves.update(_leaves(f"input {position} (updated in place)", arguments[position]))
    return leaves


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(f"{name}[{key!r}]", item)
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _leaves(f"{name}[{index}]", item)
    elif isinstance(value, bool | int | float):
        yield name, torch.tensor(value, device=device())
    elif value is not None:
        yield name, value


def is_plain_tensor(value: Any) -> bool:
    """A subclass could put off its work until it is read, after the clock has stopped."""
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided


def kind_of(value: Any) -> OutputKind:
    if not is_plain_tensor(value):
        return OutputKind(type=type(value).__name__[:100])
    dtype = str(value.dtype).removeprefix("torch.")
    return OutputKind(dtype=dtype, shape=list(value.shape), device=value.device.type)
