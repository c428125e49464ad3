"""A kernel in the place of a module's `forward`, or of a function."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any, NoReturn

import torch
from torch import nn

from ...._contracts.errors import shorten
from ..base import BindingError, Kernel

MODULE_PARAMETER = "module"
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

_Getter = Callable[[Sequence[Any]], Any]  # from a call's inputs


def original_of(target: Any) -> Callable[..., Any]:
    """Without the module's hooks, which stay around whatever takes its place."""
    return partial(type(target).forward, target) if isinstance(target, nn.Module) else target


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a C++ function
        return [Parameter("args", Parameter.VAR_POSITIONAL)]


def input_names(target: Any, positional: int, keywords: Collection[str]) -> list[str]:
    """Of a call's arguments, as they were passed."""
    names: list[str] = []
    for each in parameters_of(original_of(target)):
        if each.kind == each.VAR_POSITIONAL:
            names += [f"{each.name}_{number}" for number in range(positional - len(names))]
        elif each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            names.append(each.name)
    return [*names[:positional], *keywords]


def in_declared_order(target: Any, names: Collection[str]) -> list[str]:
    declared = [each.name for each in parameters_of(original_of(target))]
    keywords = [name for name in names if name in declared]
    if any(each.kind == each.VAR_POSITIONAL for each in parameters_of(original_of(target))):
        return list(names)
    return [
        *sorted(keywords, key=declared.index),
        *(each for each in names if each not in declared),
    ]


def weight_places(target: Any, taken: Collection[str]) -> dict[str, str]:
    """A name for each of a module's tensors, by dotted path: parameters, buffers, then others."""
    names: dict[int, str] = {}
    places = {}
    for path, tensor in _held_by(target):
        if isinstance(tensor, torch.Tensor):
            places[path] = names.setdefault(id(tensor), _name_for(path, taken))
    return places


def holder_of(module: nn.Module, path: str) -> tuple[dict[str, Any], str]:
    """The dict that a tensor lies in, and its key there."""
    parent, _, key = path.rpartition(".")
    owner = module.get_submodule(parent)
    holders: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    return next((each for each in holders if key in each), vars(owner)), key


def _held_by(target: Any) -> Iterator[tuple[str, object]]:
    modules = [*target.named_modules()] if isinstance(target, nn.Module) else []
    for holder in (lambda each: each._parameters, lambda each: each._buffers, vars):
        for prefix, module in modules:
            for key, value in holder(module).items():
                if holder is not vars or isinstance(value, torch.Tensor):
                    yield f"{prefix}.{key}" if prefix else key, value


def _name_for(path: str, taken: Collection[str]) -> str:
    name = "".join(each if each.isalnum() else "_" for each in path)
    name = name if name.isidentifier() else f"layer_{name}"
    return f"own_{name}" if name in taken else name


def stand_in(kernel: Kernel, target: Any) -> Callable[..., Any]:
    """It takes the target's arguments. `docs/reference/models.md` gives the rules."""
    if isinstance(kernel, type | nn.Module):
        raise BindingError(
            "The kernel is a class or a module, where a function is needed.",
            "Define kernel_function with the inputs and then the weights. get_task has a starter.",
        )
    bindings: dict[tuple[object, ...], tuple[list[_Getter], dict[str, _Getter]]] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        if (form := (len(args), *kwargs)) not in bindings:
            bindings[form] = _bind(kernel, target, input_names(target, len(args), kwargs))
        (positional, named), inputs = bindings[form], (*args, *kwargs.values())
        return kernel(
            *[get(inputs) for get in positional],
            **{name: get(inputs) for name, get in named.items()},
        )

    return call


def _bind(
    kernel: Kernel, target: Any, names: list[str]
) -> tuple[list[_Getter], dict[str, _Getter]]:
    offered: dict[str, _Getter] = {
        name: partial(_item, names.index(name)) for name in in_declared_order(target, names)
    }
    for path, name in weight_places(target, names).items():
        offered.setdefault(name, partial(_weight, *holder_of(target, path)))
    absent = {_name_for(path, names): None for path, value in _held_by(target) if value is None}
    defaults = {
        each.name: each.default
        for each in parameters_of(original_of(target))
        if each.default is not each.empty
    }
    parameters = parameters_of(kernel)
    own = [each for each in parameters if each.kind not in _VARIADIC]
    queue = [get for name, get in offered.items() if all(name != each.name for each in own)]
    positional, named, spare_nones = [], {}, len(absent)
    for each in own:
        is_required, is_in_order = each.default is each.empty, each.kind != each.KEYWORD_ONLY
        if each.name in offered:
            get = offered[each.name]
        elif is_required and (found := _other(each.name, target, absent | defaults)):
            get = found
        elif each.name in absent | defaults:
            get = partial(_constant, each.default)
        elif queue and is_in_order and (is_required or _may_take_one(each, own, offered)):
            get = queue.pop(0)
        elif not is_required:
            get = partial(_constant, each.default)
        elif is_in_order and (spare_nones := spare_nones - 1) >= 0:  # a bias under another name
            get = partial(_constant, None)
        else:
            _refuse(kernel, each.name, offered)
        if is_in_order:
            positional.append(get)
        else:
            named[each.name] = get
    takes_rest = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    return positional + queue * takes_rest, named


def _may_take_one(parameter: Parameter, own: list[Parameter], offered: Collection[str]) -> bool:
    """`b=None` in `(x, w, b=None)`. Not where all go by name, and this call has no such input."""
    required = (each.name for each in own if each.default is each.empty)
    is_by_name = all(name in offered for name in required)
    return parameter.default is None and not is_by_name


def _other(name: str, target: Any, unpassed: Mapping[str, Any]) -> _Getter | None:
    if name in unpassed:
        return partial(_constant, unpassed[name])
    if not isinstance(target, nn.Module):
        return None
    if name == MODULE_PARAMETER:
        return partial(_constant, target)
    return partial(_weight, vars(target), name) if name in vars(target) else None


def _item(position: int, inputs: Sequence[Any]) -> Any:
    return inputs[position]


def _weight(holder: dict[str, Any], key: str, _inputs: object) -> Any:
    return holder[key]


def _constant(value: Any, _inputs: object) -> Any:
    return value


def _refuse(kernel: Kernel, parameter: str, offered: Collection[str]) -> NoReturn:
    name = getattr(kernel, "__name__", "kernel_function")
    raise BindingError(
        f"Cannot tell how to call {name}: there is nothing to give its parameter {parameter}.",
        f"Define {name}({shorten(', '.join(offered), 600)}). It may also take a module's "
        f"attributes by their names, and the module itself as {MODULE_PARAMETER}.",
    )
