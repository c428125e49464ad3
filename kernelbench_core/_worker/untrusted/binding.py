"""Writing down how a kernel's entry point is called, for a package that must call it alike."""

import functools
import gc
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..._contracts.failures import Unshippable
from ..._contracts.messages.protocol import DescribeBinding
from ..._contracts.shipping import Binding
from ..._device.tensors import outputs
from ..._shipping.python_text import Code, source_of
from ..._tasks.formats.base import Kernel, parameters_of
from ..._tasks.formats.recorded.arguments import holder_of, weight_places

_LONGEST_RING = 64  # of buffers that a kernel may hand out in turn


def of_module(model: Any, order: DescribeBinding) -> Binding:
    """Its weights are paired with the reference's by name, and then by order and shape."""
    is_module = isinstance(model, torch.nn.Module)
    own = {
        path: _tensor_at(model, path) for path in (weight_places(model, ()) if is_module else ())
    }
    paired = {
        path: name
        for path, (name, shape) in order.weights.items()
        if path in own and list(own[path].shape) == shape
    }
    spare = [each for path, each in order.weights.items() if path not in paired]
    for path in (each for each in own if each not in paired):
        if match := next((each for each in spare if each[1] == list(own[path].shape)), None):
            spare.remove(match)
            paired[path] = match[0]
    for name in (name for name, _ in spare if name not in paired.values()):
        raise Unshippable(
            f"it holds no tensor like {name}, and a package is given its weights with each call. "
            "Hold each as the reference does, or send a plain kernel_function"
        )
    weights = source_of({path: Code(name) for path, name in paired.items()})
    return Binding(call=f"[{', '.join(order.positions)}], {weights}", is_class=True)


def of_function(
    function: Kernel,
    adapted: Callable[[Kernel], Callable[..., Any]],
    arguments: Sequence[Any],
    order: DescribeBinding,
    attributes: Collection[str] = (),
) -> Binding:
    """By watching one call, so that it holds for every format's rules."""
    received: list[tuple[Sequence[Any], Mapping[str, Any]]] = []

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        received.append((args, kwargs))
        return function(*args, **kwargs)

    (model := adapted(watched))(*arguments)
    names = {id(_tensor_at(model, path)): name for path, (name, _) in order.weights.items()}
    names |= {id(each): name for each, name in zip(arguments, order.positions, strict=True)}
    asked: list[str] = []

    def source(parameter: str, value: Any) -> str:
        if parameter in order.positions and value is arguments[order.positions.index(parameter)]:
            return parameter
        if parameter in attributes and parameter not in order.positions:
            asked.append(parameter)
            return parameter
        return source_of(value, lambda each: None if each is None else names.get(id(each)))

    args, kwargs = received[0]
    declared = [each.name for each in parameters_of(function) if each.kind < each.VAR_POSITIONAL]
    parts = [source("".join(declared[at : at + 1]), each) for at, each in enumerate(args)]
    parts += [f"{name}={source(name, each)}" for name, each in kwargs.items()]
    return Binding(call=", ".join(parts), attributes=asked)


def reuses_output(model: Callable[..., Any], arguments: Sequence[Any]) -> bool:
    """Whether a result that is still held can come back from a later call."""
    given = [*outputs.flatten(arguments).values()]
    given += model.state_dict().values() if isinstance(model, torch.nn.Module) else []
    theirs = {_address_of(each) for each in given if torch.is_tensor(each)}

    def new_outputs() -> list[torch.Tensor]:
        leaves = filter(outputs.is_plain_tensor, outputs.flatten(model(*arguments)).values())
        return [each for each in leaves if each.numel() and _address_of(each) not in theirs]

    dropped = [StorageWeakRef(each.untyped_storage()) for each in new_outputs()]
    gc.collect(0)
    calls = 1 if all(each.expired() for each in dropped) else _LONGEST_RING
    addresses = set(map(_address_of, held := new_outputs()))
    is_reused = any(_address_of(each) in addresses for _ in range(calls) for each in new_outputs())
    del held
    return is_reused


def _address_of(tensor: torch.Tensor) -> int:
    """Two storages can wrap one buffer, as `from_blob` makes them."""
    return tensor.untyped_storage().data_ptr()


def _tensor_at(model: Any, path: str) -> torch.Tensor:
    holder, key = holder_of(model, path)
    tensor: torch.Tensor = holder[key]
    return tensor
