"""The reference's thresholds, and how far its operands get towards them in one call."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._device.tensors.dispatch import Operation, OperatorMode
from ..._device.tensors.values import is_wide_float
from . import operators

_MAX_SITES_OF_A_KIND = 16  # more are the turns of a loop

Place = tuple[str, int]  # an operator's name, and which call of it


@dataclass(frozen=True)
class Site:
    thresholds: tuple[float, ...]
    low: float
    high: float
    typical: float  # the operand's mean magnitude


@dataclass(frozen=True)
class Label:
    """An integer that the reference treats apart from the rest, like a label to be ignored."""

    value: int
    elements: int  # of the tensor that is tested for it


@dataclass(frozen=True)
class Branches:
    sites: dict[Place, Site] = field(default_factory=dict)
    labels: tuple[Label, ...] = ()
    divisors: frozenset[int] = frozenset()  # of integers: the sizes of pages and blocks
    names: frozenset[str] = frozenset()  # of all its operators
    integers: tuple[int, ...] = ()  # thresholds of integer operands
    is_recurrence: bool = False  # it sums in a loop, where a kernel would multiply matrices

    @property
    def has_products(self) -> bool:
        return any(map(operators.is_product, self.names))

    @property
    def has_exponentials(self) -> bool:
        return any(map(operators.is_attention, self.names)) or bool(
            self.names & operators.EXPONENTIALS
        )

    @property
    def has_scores(self) -> bool:
        """As attention has."""
        return self.has_exponentials and self.has_products

    @property
    def has_softmax_of_scores(self) -> bool:
        is_fused = any(map(operators.is_attention, self.names))
        is_spelt_out = bool(self.names & {"exp", "exp2"} and self.names & {"amax", "max"})
        has_softmax = is_fused or is_spelt_out or bool(self.names & operators.SOFTMAXES)
        return self.has_products and has_softmax

    @property
    def has_maxima(self) -> bool:
        return any(map(operators.is_attention, self.names)) or bool(self.names & operators.MAXIMA)

    @property
    def has_norm(self) -> bool:
        return any(map(operators.is_norm, self.names))

    @property
    def overwrites(self) -> bool:
        return bool(self.names & operators.OVERWRITES)

    @property
    def jumps(self) -> tuple[float, ...]:
        """The thresholds at which it matters which side a value on them belongs to."""
        sites = (site for (name, _), site in self.sites.items() if name in operators.JUMPS)
        return tuple(dict.fromkeys(each for site in sites for each in site.thresholds))


class BranchTrace(OperatorMode):
    """Waits for the device only once, when it is read."""

    def __init__(self) -> None:
        super().__init__()
        self._calls = Counter[str]()
        self._numbers: dict[Place, list[float]] = {}
        self._statistics: dict[Place, list[torch.Tensor]] = {}
        self._labels: dict[Label, None] = {}
        self._divisors: set[int] = set()
        self._integers: dict[int, None] = {}

    def handle(self, operation: Operation) -> Any:
        name = "sqrt" if operators.is_power_of_a_half(operation) else operation.name
        self._calls[name] += 1
        if self._calls[name] <= _MAX_SITES_OF_A_KIND:
            self._see_integers(operation)
            if found := operators.thresholds_of(operation):
                self._see((name, self._calls[name]), *found)
        return operation.run()

    def read(self) -> Branches:
        flat = [each for statistics in self._statistics.values() for each in statistics]
        values = iter(_as_numbers(flat))
        sites = {}
        for place, statistics in self._statistics.items():
            low, high, total, *ends = (next(values) for _ in statistics)
            pairs = zip(ends[::2], ends[1::2], strict=True)
            bounds = [*self._numbers[place], *(least for least, most in pairs if least == most)]
            sites[place] = Site(tuple(filter(math.isfinite, bounds)), low, high, total)
        divisors, names = frozenset(self._divisors), frozenset(self._calls)
        is_recurrence = self._calls["sum"] > _MAX_SITES_OF_A_KIND
        return Branches(sites, (*self._labels,), divisors, names, (*self._integers,), is_recurrence)

    def _see(self, place: Place, operand: torch.Tensor, bounds: list[Any]) -> None:
        if not (is_wide_float(operand) and operand.numel()):
            return
        operand = operand.detach()
        tensors = [each.detach() for each in bounds if torch.is_tensor(each) and each.numel()]
        self._numbers[place] = [float(each) for each in bounds if not torch.is_tensor(each)]
        self._statistics[place] = [
            *operand.aminmax(),
            operand.new_zeros(()) if place[0] in operators.EXPONENTIALS else operand.abs().mean(),
            *(end for each in tensors for end in each.aminmax()),
        ]

    def _see_integers(self, operation: Operation) -> None:
        name, arguments = operation.name, operation.arguments
        if "ignore_index" in arguments:
            self._labels[Label(arguments["ignore_index"], arguments["target"].numel())] = None
        self._note_integers(arguments.get("ignore_index"), arguments.get("padding_idx"))
        operand, other = arguments.get("self"), arguments.get("other")
        if not torch.is_tensor(operand) or operand.is_floating_point():
            return
        self._note_integers(arguments.get("min"), arguments.get("max"))
        if torch.is_tensor(other) and other.is_cpu and not other.dim():
            other = other.item()
        if type(other) is not int:
            return
        if name in operators.COMPARISONS:
            # For an order, the value just beyond: `>= 0` sets -1 apart.
            beyond = {"ge": -1, "lt": -1, "gt": 0, "le": 0}.get(name, 0)
            self._labels[Label(other + beyond, operand.numel())] = None
            self._note_integers(other, *([] if name in ("eq", "ne") else [other + 2 * beyond + 1]))
        elif name in ("remainder", "fmod", "floor_divide", "div") and other > 1:
            self._divisors.add(other)

    def _note_integers(self, *values: object) -> None:
        self._integers.update((each, None) for each in values if type(each) is int)


def _as_numbers(scalars: list[torch.Tensor]) -> list[float]:
    if len({(each.device, each.dtype) for each in scalars}) == 1:
        return torch.stack(scalars).tolist()
    return [float(each) for each in scalars]
