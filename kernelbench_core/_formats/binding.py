"""A plain function as the kernel of a KernelBench problem, the way KernelAgent writes them.

The function owns no weights, so it gets those of a `Model` built as the reference is.
`docs/formats.md` gives the rules. They guess only where one guess is possible.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, NoReturn

import torch
from torch import nn

from .._models.errors import shorten
from .._models.job import MAX_BINDING_CHARS, Source
from .base import BindingError, Kernel

_LAYER_SETTINGS = (
    *("kernel_size", "stride", "padding", "dilation", "output_padding", "groups"),
    *("eps", "num_groups", "normalized_shape"),
)
_SHORT_NAMES = {"weight": "weight", "w": "weight", "bias": "bias", "conv_bias": "bias"}
_CONVOLUTIONS = (nn.modules.conv._ConvNd, nn.Linear)
_NO_SIGNATURE = [Parameter("args", Parameter.VAR_POSITIONAL)]  # a C++ function's


@dataclass(frozen=True, eq=False)
class _Value:
    label: str
    value: Any = None
    position: int | None = None  # among the inputs, whose values come with each call

    def given(self, inputs: Sequence[Any]) -> Any:
        return self.value if self.position is None else inputs[self.position]


def with_weights_of(
    model: Any, kernel: Kernel, source: Source, report: Callable[[str], None]
) -> Kernel:
    """A subclass of `model` whose `forward` calls `kernel`."""
    is_module = isinstance(model, type) and issubclass(model, nn.Module)
    if not is_module or isinstance(kernel, type | nn.Module):
        return kernel

    class Bound(model):  # type: ignore[misc]
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self._kernelbench_arguments = arguments
            self._kernelbench_binding: _Binding | None = None

        def forward(self, *inputs: Any) -> Any:
            # Only now are the inputs counted, and the buffers on the device.
            if not (binding := self._kernelbench_binding):
                supply = _Supply(self, model, self._kernelbench_arguments, len(inputs))
                binding = self._kernelbench_binding = _Binding(kernel, supply)
                report(shorten(str(binding), MAX_BINDING_CHARS))
            result = binding.call(inputs)
            return inputs[0] if result is None and inputs else result

    Bound.__name__ = _name_of(kernel)
    return Bound


class _Supply:
    """All that a function can ask for."""

    def __init__(self, built: nn.Module, model: Any, arguments: Sequence[Any], count: int) -> None:
        names = [*inspect.signature(model.forward).parameters][1:]
        names += [f"input_{at}" for at in range(len(names), count)]
        self.inputs = {names[at]: _Value(f"input {at}", position=at) for at in range(count)}
        self.weights = {name: _Value(name, each) for name, each in _in_order(built)}
        self.constructor_args = [_setting(each) for each in arguments]
        self._built = built
        bound = inspect.signature(model.__init__).bind(built, *arguments)
        bound.apply_defaults()
        self._constructor = dict([*bound.arguments.items()][1:])
        buffers = {name: _Value(name, each) for name, each in built.named_buffers()}
        self._exact = {
            name.replace(".", "_"): each for name, each in (buffers | self.weights).items()
        }
        self._settings: dict[str, dict[str, Any]] = defaultdict(dict)  # by name, then by layer
        for layer_name, layer in list(built.named_modules())[1:]:
            for name in _LAYER_SETTINGS:
                if (value := getattr(layer, name, None)) is not None:
                    self._settings[name][layer_name.replace(".", "_")] = value

    @property
    def expected_parameters(self) -> list[str]:
        return [*self.inputs, *(name.replace(".", "_") for name in self.weights)]

    @property
    def plain_settings(self) -> dict[str, _Value]:
        """Those on which all the layers agree."""
        found = {name: {*map(_folded, each.values())} for name, each in self._settings.items()}
        return {name: _setting(*values) for name, values in found.items() if len(values) == 1}

    def exactly(self, name: str) -> _Value | None:
        if name == "add_bias":
            return self._exact.get(name) or self.weights.get("bias")
        return self.inputs.get(name) or self._exact.get(name)

    def candidates(self, parameter: Parameter, taken: Sequence[_Value]) -> dict[str, _Value]:
        """What a short name could mean, each under the name that would mean it alone."""
        name = parameter.name
        if kind := _SHORT_NAMES.get(name):
            return {
                weight.replace(".", "_"): each
                for weight, each in self.weights.items()
                if weight.rpartition(".")[2] == kind
                and each not in taken
                and (name != "conv_bias" or isinstance(self._layer_of(weight), _CONVOLUTIONS))
            }
        if self._constructor.get(name) is not None:
            return {name: _setting(self._constructor[name])}
        wants_tuple = (
            isinstance(parameter.default, tuple) or "tuple" in str(parameter.annotation).lower()
        )
        by_value = {
            value if wants_tuple else _folded(value): f"{layer}_{setting}"
            for setting, layers in self._settings.items()
            for layer, value in layers.items()
            if name in (setting, f"{layer}_{setting}")
        }
        if by_value:
            return {alone: _setting(value) for value, alone in by_value.items()}
        if name in vars(self._built) and not name.startswith("_"):
            return {name: _setting(vars(self._built)[name], name)}
        return {name: _setting(None)} if name in self._constructor else {}

    def _layer_of(self, weight: str) -> nn.Module:
        return self._built.get_submodule(weight.rpartition(".")[0])


class _Binding:
    def __init__(self, function: Kernel, supply: _Supply) -> None:
        self._function, self._supply = function, supply
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = _NO_SIGNATURE
        kinds = {each.kind for each in parameters}
        self._has_varargs = Parameter.VAR_POSITIONAL in kinds
        self._parameters = [
            each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self._values: dict[str, _Value] = {}
        self._bind_by_name()
        extra = self._bind_in_order()
        self._positional = [
            self._values.get(each.name) or _setting(each.default)
            for each in self._parameters
            if each.kind != each.KEYWORD_ONLY
        ] + extra
        self._named = {
            each.name: self._values[each.name]
            for each in self._parameters
            if each.kind == each.KEYWORD_ONLY and each.name in self._values
        }
        if Parameter.VAR_KEYWORD in kinds:
            declared = {each.name for each in parameters}
            settings = supply.plain_settings.items()
            self._named |= {name: each for name, each in settings if name not in declared}
        self._described = [f"{name}={each.label}" for name, each in self._in_declared_order()]
        self._described += [each.label for each in extra]

    def call(self, inputs: Sequence[Any]) -> Any:
        named = {name: each.given(inputs) for name, each in self._named.items()}
        return self._function(*[each.given(inputs) for each in self._positional], **named)

    def __str__(self) -> str:
        return f"{_name_of(self._function)}({', '.join(self._described)})"

    def _in_declared_order(self) -> list[tuple[str, _Value]]:
        names = (each.name for each in self._parameters if each.name in self._values)
        return [*({name: self._values[name] for name in names} | self._named).items()]

    def _bind_by_name(self) -> None:
        # `add_bias` goes first, as it leaves `bias` to mean a layer's.
        for parameter in sorted(self._parameters, key=lambda each: each.name != "add_bias"):
            value = self._supply.exactly(parameter.name)
            if value and value not in self._values.values():
                self._values[parameter.name] = value
        for parameter in sorted(self._unbound(), key=lambda each: each.name != "conv_bias"):
            candidates = self._supply.candidates(parameter, [*self._values.values()])
            if len(candidates) > 1:
                self._refuse(f"its parameter {parameter.name} could be {' or '.join(candidates)}")
            if candidates:
                (self._values[parameter.name],) = candidates.values()

    def _bind_in_order(self) -> list[_Value]:
        """Returns what goes to `*args`."""
        supply, taken = self._supply, self._values.values()
        inputs = [each for each in supply.inputs.values() if each not in taken]
        weights = [each for each in supply.weights.values() if each not in taken]
        required = [each for each in self._unbound() if each.default is each.empty]
        optional = [each for each in self._unbound() if each.default is None]
        queue = [*inputs, *weights]
        if len(required) <= len(queue) <= len(required) + len(optional):
            places = [*required, *optional]
        elif len(required) == len(queue) + len(supply.constructor_args):
            places, queue = required, [*queue, *supply.constructor_args]
        elif len(required) <= len(queue) and self._has_varargs:
            places = required
        elif len(required) <= len(inputs) <= len(self._unbound()):
            places, queue = self._unbound()[: len(inputs)], inputs  # it takes no more weights
        else:
            names = ", ".join(each.name for each in required) or "no parameters"
            values = ", ".join(each.label for each in queue) or "nothing"
            self._refuse(f"after matching names, it has {names} left, and the task has {values}")
        self._values |= {place.name: each for place, each in zip(places, queue, strict=False)}
        return queue[len(places) :]

    def _unbound(self) -> list[Parameter]:
        return [each for each in self._parameters if each.name not in self._values]

    def _refuse(self, cause: str) -> NoReturn:
        name = _name_of(self._function)
        expected = shorten(", ".join(self._supply.expected_parameters), 600)
        raise BindingError(
            f"Cannot tell how to call {name}: {shorten(cause, 400)}.",
            f"Define {name}({expected}). It may also take the constructor's arguments by name, and "
            "a layer's settings, named like conv_stride.",
        )


def _in_order(model: nn.Module) -> list[tuple[str, torch.Tensor]]:
    """The layers' parameters, then the model's own."""
    return sorted(model.named_parameters(), key=lambda each: "." not in each[0])


def _setting(value: Any, name: str = "") -> _Value:
    return _Value(name if torch.is_tensor(value) else shorten(repr(value), 40), value)


def _folded(value: Any) -> Any:
    """A layer keeps `stride=2` as `(2, 2)`."""
    if not isinstance(value, tuple | list):
        return value
    return value[0] if len(set(value)) == 1 else tuple(value)


def _name_of(function: Kernel) -> str:
    return getattr(function, "__name__", "kernel_function")
