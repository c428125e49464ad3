"""One call's arguments and result, with a guard's description in the place of each tensor."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...._contracts.failures import Unshippable
from ...._device.tensors.values import dtype_name
from ...._shipping.python_text import source_of
from ...._shipping.runtime import guards
from ...._shipping.runtime.guards import Argument, Module, Number, Tensor, fill, flatten

Amount = int | float | str  # a length or a number, or the name of the size that it follows


@dataclass(frozen=True)
class Form:
    arguments: dict[str, Any]
    result: Any

    @classmethod
    def of_call(cls, arguments: dict[str, Any], call: Callable[[dict[str, Any]], Any]) -> "Form":
        for name, value in arguments.items():
            _require_plain(value, f"its argument {name}", (bool, int, float))
        leaves = flatten(arguments)
        if not any(map(torch.is_tensor, leaves)):
            raise Unshippable("it takes no tensor, so has no device")
        described = fill(arguments, map(_argument, leaves))
        _require_plain(result := call(arguments), "its result", ())
        places = {id(each): Argument(at) for at, each in enumerate(leaves)}
        outputs = (places.get(id(each)) or _output(each) for each in flatten(result))
        return cls(described, fill(result, outputs))

    @property
    def leaves(self) -> list[Any]:
        return flatten(self.arguments)

    @property
    def amounts(self) -> list[Amount]:
        """Those of the arguments come first."""
        return [one for each in flatten([self.arguments, self.result]) for one in _amounts(each)]

    @property
    def argument_amounts(self) -> int:
        return sum(len(_amounts(each)) for each in self.leaves)

    @property
    def outline(self) -> "Form":
        """Equal for calls that differ only in their amounts."""
        return self.with_amounts([0] * len(self.amounts))

    def with_amounts(self, amounts: Iterable[Amount]) -> "Form":
        given = iter(amounts)

        def changed(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return replace(leaf, shape=tuple(next(given) for _ in leaf.shape))  # type: ignore[misc]
            if not _amounts(leaf):
                return leaf
            return Number(type(leaf), new) if isinstance(new := next(given), str) else new

        both = [self.arguments, self.result]
        return Form(*fill(both, map(changed, flatten(both))))

    def with_leaves(self, leaves: Iterable[Any]) -> "Form":
        return Form(fill(self.arguments, iter(leaves)), self.result)


def source_of_spec(spec: Any) -> str:
    def of_leaf(leaf: Any) -> str | None:
        if isinstance(leaf, type):
            return leaf.__name__
        if not isinstance(leaf, Tensor | Number | Argument | Module):
            return None
        parts = [
            f"{each.name}=" * (each.default is not dataclasses.MISSING) + source_of(value, of_leaf)
            for each in dataclasses.fields(leaf)
            if (value := getattr(leaf, each.name)) != each.default
        ]
        return f"{type(leaf).__name__}({', '.join(parts)})"

    return source_of(spec, of_leaf)


def words_for(arguments: dict[str, Any]) -> str:
    def of_leaf(leaf: Any) -> str | None:
        if isinstance(leaf, Tensor):
            strides = f" with strides {list(leaf.strides)}" if leaf.strides else ""
            return f"{dtype_name(leaf.dtype)}[{', '.join(map(str, leaf.shape))}]{strides}"
        return leaf.size if isinstance(leaf, Number) else None

    shown = {name: each for name, each in arguments.items() if not isinstance(each, Module)}
    return ", ".join(f"{name}: {source_of(each, of_leaf)}" for name, each in shown.items())


def _amounts(leaf: Any) -> list[Amount]:
    if isinstance(leaf, Tensor):
        return list(leaf.shape)
    return [leaf] if type(leaf) in (int, float) else []


def _argument(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    is_aligned = not int(leaf.storage_offset()) * leaf.itemsize % guards.VECTOR_BYTES
    strides = None if leaf.is_contiguous() else leaf.stride()
    return Tensor(leaf.dtype, (*leaf.shape,), strides, "aligned" if is_aligned else "anywhere")


def _output(tensor: torch.Tensor) -> Tensor:
    """A view with gaps or repeats becomes a tensor of its own."""
    is_permuted = torch.empty_like(tensor, device="meta").stride() == tensor.stride()
    strides = tensor.stride() if is_permuted and not tensor.is_contiguous() else None
    return Tensor(tensor.dtype, (*tensor.shape,), strides)


def _require_plain(value: Any, role: str, numbers: tuple[type, ...]) -> None:
    kind = type(value)
    if kind in (tuple, list, dict, torch.Size) or kind.__module__ == "torch.return_types":
        for each in value.values() if kind is dict else value:
            _require_plain(each, role, numbers)
    elif not (guards.is_constant(value) or kind in (torch.Tensor, *numbers) or _is_own(value)):
        raise Unshippable(f"{role} holds a {kind.__name__}, which no operator can take or return")


def _is_own(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter | Module)
