"""Calling a kernel in the place of a module or a function, by `docs/reference/models.md`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from operator import itemgetter
from typing import Any, NoReturn

from torch import nn

from ...._contracts.errors import shorten
from ..base import BindingError, Kernel, parameters_of
from . import arguments

MODULE_PARAMETER = "module"
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

Getter = Callable[[Sequence[Any]], Any]  # from a call's arguments


@dataclass(frozen=True)
class Offer:
    """What a kernel's parameters can be given."""

    tensors: Mapping[str, Getter]  # the inputs, which need not be tensors, and then the weights
    absent_weights: Collection[str]
    defaults: Mapping[str, Any]  # of the original's parameters
    attribute: Callable[[str], Getter | None]


def bind(kernel: Kernel, offer: Offer) -> Getter:
    if isinstance(kernel, type | nn.Module):
        raise BindingError(
            "The kernel is a class or a module, where a function is needed.",
            "Define kernel_function with the inputs and then the weights. get_task has a starter.",
        )
    parameters = parameters_of(kernel)
    own = {each.name: each for each in parameters if each.kind not in _VARIADIC}
    unpassed = dict.fromkeys(offer.absent_weights) | dict(offer.defaults)
    queue = [get for name, get in offer.tensors.items() if name not in own]
    required = [name for name, each in own.items() if each.default is each.empty]
    is_by_name = all(name in offer.tensors or name in unpassed for name in required)
    positional, named, spare_nones = [], {}, len(offer.absent_weights)
    for name, each in own.items():
        is_in_order = each.kind != each.KEYWORD_ONLY
        # `b=None` in `(x, w, b=None)`. Among the starter's names it is an input of other cases.
        may_take_next = name in required or (each.default is None and not is_by_name)
        if name in offer.tensors:
            get = offer.tensors[name]
        elif name in unpassed:
            get = constant(unpassed[name] if name in required else each.default)
        elif name in required and (found := offer.attribute(name)):
            get = found
        elif queue and is_in_order and may_take_next:
            get = queue.pop(0)
        elif name not in required:
            get = constant(each.default)
        elif is_in_order and (spare_nones := spare_nones - 1) >= 0:  # a bias under another name
            get = constant(None)
        else:
            _refuse(kernel, name, offer.tensors)
        if is_in_order:
            positional.append(get)
        else:
            named[name] = get
    positional += queue * any(each.kind == each.VAR_POSITIONAL for each in parameters)
    return lambda given: kernel(
        *[get(given) for get in positional], **{name: get(given) for name, get in named.items()}
    )


def as_forward(kernel: Kernel, module: nn.Module) -> Callable[..., Any]:
    bound: dict[tuple[object, ...], Getter] = {}

    def forward(*args: Any, **kwargs: Any) -> Any:
        if (form := (len(args), *kwargs)) not in bound:
            names = arguments.input_names(module, len(args), kwargs)
            bound[form] = bind(kernel, _offer_of(module, names))
        return bound[form]((*args, *kwargs.values()))

    return forward


def constant(value: Any) -> Getter:
    return lambda _: value


def _offer_of(module: nn.Module, inputs: list[str]) -> Offer:
    def attribute(name: str) -> Getter | None:
        if name == MODULE_PARAMETER:
            return constant(module)
        return partial(held, vars(module), name) if name in vars(module) else None

    tensors: dict[str, Getter] = {
        name: itemgetter(inputs.index(name)) for name in arguments.in_declared_order(module, inputs)
    }
    for path, name in arguments.weight_places(module, inputs).items():
        tensors.setdefault(name, partial(held, *arguments.holder_of(module, path)))
    absent = arguments.absent_weights(module, inputs)
    return Offer(tensors, absent, arguments.defaults_of(module), attribute)


def held(holder: dict[str, Any], key: str, _given: object) -> Any:
    return holder[key]


def _refuse(kernel: Kernel, parameter: str, offered: Collection[str]) -> NoReturn:
    name = getattr(kernel, "__name__", "kernel_function")
    raise BindingError(
        f"Cannot tell how to call {name}: there is nothing to give its parameter {parameter}.",
        f"Define {name}({shorten(', '.join(offered), 600)}). It may also take a module's "
        f"attributes by their names, and the module itself as {MODULE_PARAMETER}.",
    )
