"""A plain function as the kernel of a KernelBench problem, the way KernelAgent writes them.

The function owns no weights, so it gets those of a `Model` built as the reference is.
`docs/reference/formats.md` gives the rules. They guess only where one guess is possible.
"""

from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, NoReturn

from torch import nn

from ..._contracts.errors import shorten
from ..._contracts.job import MAX_BINDING_CHARS, Source
from .base import BindingError, Kernel, parameters_of
from .supply import Supply, Value, setting

_OUTPUT_NAMES = ("out", "output", "y", "dst")
_STATE_NAMES = (["params"], ["weights"], ["state_dict"])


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
                supply = Supply(self, model, self._kernelbench_arguments, len(inputs))
                binding = self._kernelbench_binding = _Binding(kernel, supply)
                report(shorten(str(binding), MAX_BINDING_CHARS))
            result = binding.call(inputs)
            return inputs[0] if result is None and inputs else result

    Bound.__name__ = _name_of(kernel)
    return Bound


class _Binding:
    def __init__(self, function: Kernel, supply: Supply) -> None:
        self._function, self._supply = function, supply
        parameters = parameters_of(function)
        kinds = {each.kind for each in parameters}
        self._has_varargs = Parameter.VAR_POSITIONAL in kinds
        self._parameters = [
            each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self._values: dict[str, Value] = {}
        self._bind_by_name()
        extra = self._bind_in_order()
        self._positional = [
            self._values.get(each.name) or setting(each.default)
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

    def _in_declared_order(self) -> list[tuple[str, Value]]:
        names = (each.name for each in self._parameters if each.name in self._values)
        return [*({name: self._values[name] for name in names} | self._named).items()]

    def _bind_by_name(self) -> None:
        # A name that only some inputs share, like x, says nothing of their order.
        if self._supply.inputs.keys() <= {each.name for each in self._parameters}:
            self._values |= self._supply.inputs
        else:
            free = (each for each in self._parameters if not self._supply.has_tensor_for(each))
            positional = (each for each in free if each.kind != each.KEYWORD_ONLY)
            leading = zip(positional, self._supply.inputs.values(), strict=False)
            self._values |= {parameter.name: each for parameter, each in leading}
        # `add_bias` goes first, as it leaves `bias` to mean a layer's.
        for parameter in sorted(self._unbound(), key=lambda each: each.name != "add_bias"):
            value = self._supply.exactly(parameter.name)
            if value and value not in self._values.values():
                self._values[parameter.name] = value
        for parameter in sorted(self._unbound(), key=lambda each: each.name != "conv_bias"):
            candidates = self._supply.candidates(parameter, [*self._values.values()])
            if len(candidates) > 1:
                self._refuse(f"its parameter {parameter.name} could be {' or '.join(candidates)}")
            if candidates:
                (self._values[parameter.name],) = candidates.values()

    def _bind_in_order(self) -> list[Value]:
        """Returns what goes to `*args`."""
        supply, taken = self._supply, self._values.values()
        inputs = [each for each in supply.inputs.values() if each not in taken]
        weights = [each for each in supply.weights.values() if each not in taken]
        required = [each for each in self._unbound() if each.default is each.empty]
        optional = [
            each
            for each in self._unbound()
            if each.default is None and each.name not in _OUTPUT_NAMES
        ]
        queue = [*inputs, *weights]
        if len(weights) > 1 and [each.name for each in required] in _STATE_NAMES:
            queue = [*inputs, supply.state]
        if len(required) <= len(queue) <= len(required) + len(optional):
            places = [*required, *optional]
        elif len(required) == len(queue) + len(supply.constructor_args):
            places, queue = required, [*queue, *supply.constructor_args]
        elif len(required) <= len(queue) and self._has_varargs:
            places = required
        elif not required and not inputs:
            return []  # it takes no more weights, and the verdict says if it needs them
        else:
            names = ", ".join(each.name for each in required) or "no parameters"
            values = ", ".join(each.label for each in queue) or "nothing"
            self._refuse(f"after matching names, it has {names} left, and the task has {values}")
        self._values |= {place.name: each for place, each in zip(places, queue, strict=False)}
        self._require_biases_in_order([each.name for each in places])
        return queue[len(places) :]

    def _require_biases_in_order(self, guessed: list[str]) -> None:
        """In `(x, weight, bias, extra)`, `bias` is likelier the layer's than the model's own."""
        names = [each.name for each in self._parameters]
        if "bias" in self._values and self._values["bias"].label == "bias":
            for name in set(guessed) & self._values.keys() & set(names[names.index("bias") :]):
                if (label := self._values[name].label).endswith(".bias"):
                    self._refuse(f"its parameter bias could be bias or {label.replace('.', '_')}")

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


def _name_of(function: Kernel) -> str:
    return getattr(function, "__name__", "kernel_function")
