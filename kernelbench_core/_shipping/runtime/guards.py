"""Which calls a kernel may take, and what it owes its caller on them.

A guard mirrors a call: its arguments and its result, in the same tuples, lists and dicts, with a
`Tensor` in the place of each tensor. Any other value must be equal.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

Sizes = dict[str, Any]

_SEQUENCES, _CONTAINERS, _CONSTANTS = (tuple, list), (tuple, list, Mapping), (str, torch.dtype)
_AS_IT_IS = contextlib.nullcontext()
VECTOR_BYTES, CACHE_LINE_BYTES = 16, 64
_NUMBERS: dict[type, tuple[type, ...]] = {
    bool: (bool,),
    int: (int, torch.SymInt),
    float: (float, torch.SymFloat),
}


@dataclass(frozen=True)
class Tensor:
    dtype: torch.dtype
    shape: tuple[int | str, ...]  # a name stands for one of the guard's sizes
    strides: tuple[int, ...] | None = None  # None is contiguous
    starts: Literal["anywhere", "aligned", "allocation"] = "aligned"
    # Only the kernel writes to a scratch tensor, so it gets a copy.
    use: Literal["read", "mutated", "scratch"] = "read"
    counts_calls: bool = False  # as a batch norm's counter does, which the kernel is not given
    has_gradient: bool = False  # the kernel's was checked

    def empty(self, sizes: Sizes, like: torch.Tensor) -> torch.Tensor:
        shape = [sizes[each] if isinstance(each, str) else each for each in self.shape]
        if self.strides is None:
            return like.new_empty(shape, dtype=self.dtype)
        return like.new_empty_strided(shape, self.strides, dtype=self.dtype)

    def has_strides_of(self, tensor: torch.Tensor) -> bool:
        return tensor.is_contiguous() if self.strides is None else tensor.stride() == self.strides

    def has_start_of(self, tensor: torch.Tensor) -> bool:
        if self.starts == "allocation":
            return not (tensor.storage_offset() or tensor.data_ptr() % CACHE_LINE_BYTES)
        return self.starts == "anywhere" or not tensor.data_ptr() % VECTOR_BYTES


@dataclass(frozen=True)
class Number:
    """An argument that is one of the guard's sizes."""

    kind: type
    size: str


@dataclass(frozen=True)
class Argument:
    """A result that is one of the arguments, by its place among their leaves."""

    index: int


@dataclass(frozen=True)
class Module:
    """The module that the kernel stands in for. No operator can take one."""


@dataclass
class Guard:
    arguments: dict[str, Any]
    result: Any
    kernel: Callable[..., Any]  # takes the arguments by name
    sizes: dict[str, tuple[float, float]] = field(default_factory=dict)  # the least and the most
    elements: tuple[float, float] = (0, math.inf)  # of all its tensors together
    fills_outputs: bool = False  # which the kernel then gets as `_out`

    def __post_init__(self) -> None:
        self.leaves, self.results = flatten(self.arguments), flatten(self.result)
        self.outputs = [each for each in self.results if isinstance(each, Tensor)]
        self.tensors = [
            (at, each) for at, each in enumerate(self.leaves) if isinstance(each, Tensor)
        ]
        self.mutates = any(each.use == "mutated" for _, each in self.tensors)
        has_scratch = any(each.use == "scratch" for _, each in self.tensors)
        self._needs_rebuilding = self.fills_outputs or has_scratch
        self.takes_module = any(isinstance(each, Module) for each in self.leaves)

    def admit(self, arguments: dict[str, Any]) -> tuple[list[Any], Sizes] | None:
        """The call's leaves and sizes. It reads no address, so that torch.compile can trace it."""
        leaves: list[Any] = []
        sizes: Sizes = {}
        if not self._matches(self.arguments, arguments, leaves, sizes):
            return None
        if self.elements != (0, math.inf):
            count = sum(leaves[at].numel() for at, _ in self.tensors)
            if not self.elements[0] <= count <= self.elements[1]:
                return None
        return leaves, sizes

    def admits_memory(self, leaves: Sequence[Any]) -> bool:
        for at, spec in self.tensors:
            if leaves[at].is_conj() or leaves[at].is_neg() or not spec.has_start_of(leaves[at]):
                return False
        return not self.overlaps(leaves)

    def overlaps(self, leaves: Sequence[Any]) -> bool:
        """Whether a write to one argument could change another."""
        if not self.mutates:
            return False
        storages = [(storage_of(leaves[at]), spec.use) for at, spec in self.tensors]
        addresses = [address for address, _ in storages]
        return any(use == "mutated" and addresses.count(each) > 1 for each, use in storages)

    def has_gradients_for(self, leaves: Sequence[Any]) -> bool:
        return not self.mutates and all(
            spec.has_gradient or not leaves[at].requires_grad for at, spec in self.tensors
        )

    def run(
        self, leaves: Sequence[Any], sizes: Sizes, admitted: dict[str, Any] | None = None
    ) -> list[torch.Tensor]:
        """Calls the kernel, and returns new tensors that are laid out as the reference's are.

        `admitted` are the arguments, where `admits_memory` has seen them.
        """
        if torch.is_inference_mode_enabled() and not self.mutates:
            with torch.inference_mode(False), torch.no_grad():  # or what it keeps is read-only
                return self.run(leaves, sizes, admitted)
        given, first = list(leaves), leaves[self.tensors[0][0]]
        if admitted is not None and not self._needs_rebuilding:
            arguments = admitted
        else:
            for at, spec in self.tensors:
                if spec.use == "scratch" or not spec.has_start_of(leaves[at]):
                    given[at] = _moved(leaves[at])
            arguments = fill(self.arguments, iter(given))
        if self.fills_outputs:
            arguments["_out"] = [each.empty(sizes, first).zero_() for each in self.outputs]
        is_elsewhere = first.is_cuda and first.device.index != torch.cuda.current_device()
        with torch.cuda.device(first.device) if is_elsewhere else _AS_IT_IS:
            returned = self.kernel(**arguments)
        for at, spec in self.tensors if self.mutates else ():
            if spec.counts_calls:
                leaves[at].add_(1)
            elif spec.use == "mutated" and given[at] is not leaves[at]:
                leaves[at].copy_(given[at])
        return self.conform(arguments.get("_out", returned), leaves, sizes)

    def conform(self, returned: Any, leaves: Sequence[Any], sizes: Sizes) -> list[torch.Tensor]:
        outputs, taken = [], [storage_of(leaves[at]) for at, _ in self.tensors]
        for spec, tensor in zip(self.results, ordered_like(self.result, returned), strict=True):
            if isinstance(spec, Argument):
                if self.leaves[spec.index].use == "mutated" and tensor is not leaves[spec.index]:
                    leaves[spec.index].copy_(tensor)
                continue
            is_new = not (storage_of(tensor) in taken or tensor.storage_offset())
            if not (is_new and spec.has_strides_of(tensor)) or tensor.is_conj() or tensor.is_neg():
                tensor = spec.empty(sizes, tensor).copy_(tensor)
            taken.append(storage_of(tensor))
            outputs.append(tensor)
        return outputs

    def result_of(self, outputs: Iterable[torch.Tensor], leaves: Sequence[Any]) -> Any:
        new = iter(outputs)
        found = [
            leaves[each.index] if isinstance(each, Argument) else next(new) for each in self.results
        ]
        return fill(self.result, iter(found))

    def _matches(self, spec: Any, value: Any, leaves: list[Any], sizes: Sizes) -> bool:
        if isinstance(spec, Tensor):
            leaves.append(value)
            return isinstance(value, torch.Tensor) and self._fits(spec, value, sizes)
        if isinstance(spec, dict):
            if not isinstance(value, dict) or len(value) != len(spec):
                return False
            return all(
                key in value and self._matches(spec[key], value[key], leaves, sizes) for key in spec
            )
        if isinstance(spec, _SEQUENCES):
            if not isinstance(value, _SEQUENCES) or len(value) != len(spec):
                return False
            return all(
                self._matches(each, value[at], leaves, sizes) for at, each in enumerate(spec)
            )
        if is_constant(spec):
            return is_constant(value) and bool(value == spec)
        leaves.append(value)
        if isinstance(spec, Module):
            return True
        kind, amount = (spec.kind, spec.size) if isinstance(spec, Number) else (type(spec), spec)
        return isinstance(value, _NUMBERS[kind]) and self._agrees(amount, value, sizes)

    def _fits(self, spec: Tensor, tensor: torch.Tensor, sizes: Sizes) -> bool:
        if tensor.dtype != spec.dtype or tensor.layout != torch.strided or tensor.is_nested:
            return False
        if len(shape := tensor.shape) != len(spec.shape):
            return False
        for at, amount in enumerate(spec.shape):
            if not self._agrees(amount, shape[at], sizes):
                return False
        return spec.has_strides_of(tensor)

    def _agrees(self, amount: Any, value: Any, sizes: Sizes) -> bool:
        """Under torch.compile, a length that only the data decide agrees with nothing."""
        if not isinstance(amount, str):
            return guard_or_false(value == amount)
        if amount in sizes:
            return guard_or_false(value == sizes[amount])
        sizes[amount], (least, most) = value, self.sizes[amount]
        return guard_or_false(value >= least) and guard_or_false(value <= most)


def is_constant(value: Any) -> bool:
    """Such a value is part of a call's structure, and no leaf of it."""
    return value is None or isinstance(value, _CONSTANTS)


def flatten(value: Any) -> list[Any]:
    if isinstance(value, _CONTAINERS):
        items = value.values() if isinstance(value, Mapping) else value
        return [leaf for each in items for leaf in flatten(each)]
    return [] if is_constant(value) else [value]


def fill(structure: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        return {key: fill(each, leaves) for key, each in structure.items()}
    if isinstance(structure, _SEQUENCES):
        return type(structure)([fill(each, leaves) for each in structure])
    return structure if is_constant(structure) else next(leaves)


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def span_of(tensor: torch.Tensor) -> torch.Tensor:
    """All the memory from its first element to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    length = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return tensor.as_strided((length,), (1,))


def ordered_like(structure: Any, value: Any) -> list[Any]:
    """The leaves of `value`, whose dicts may have been filled in another order."""
    if isinstance(value, torch.Tensor):
        return [] if structure is None else [value]
    if isinstance(structure, dict) and isinstance(value, Mapping):
        pairs = [(each, value.get(key)) for key, each in structure.items()]
    elif isinstance(structure, _SEQUENCES) and isinstance(value, _SEQUENCES):
        pairs = list(zip(structure, value, strict=False))
    else:
        return [] if structure is None else flatten(value)
    return [leaf for pair in pairs for leaf in ordered_like(*pair)]


def _moved(tensor: torch.Tensor) -> torch.Tensor:
    return span_of(tensor).clone().as_strided(tensor.shape, tensor.stride())
