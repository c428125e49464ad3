"""The one task type that every format is read into, and the interface of a format."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from .._checking.rule import Rule
from .._sources.importing import Checkout

TASK_MODULE = "kernelbench_task"


@dataclass(frozen=True)
class Problem:
    """A task at one size. Callers seed the generators and choose the default device."""

    draw_inputs: Callable[[], Sequence[Any]]
    reference: Callable[..., Any]  # a function, or a class to construct
    constructor_args: Callable[[], Sequence[Any]] = tuple
    # Positions among the reference's arguments.
    in_place: frozenset[int] = frozenset()
    constant: frozenset[int] = frozenset()
    keep_range: frozenset[int] = frozenset()
    differentiable: frozenset[int] = frozenset()  # if empty, the judge chooses
    backward: bool = False  # unless the request says otherwise
    check: Callable[..., Any] | None = None
    flops: float | None = None
    bytes_moved: float | None = None
    shared_globals: Mapping[str, Any] = field(default_factory=dict)  # a kernel may lean on these
    # Globals that the case replaced, each with the value that the task's own file gave it.
    replaced_globals: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    name: str
    timed: bool
    open: Callable[[Any], Problem]  # takes the torch dtype that floats are cast to, or None


@dataclass(frozen=True)
class Origin:
    """How a format's own evaluator judges, where that differs from ours."""

    weights_seed: int
    trial_seeds: Callable[[], list[int]]
    rule: Callable[[str], Rule]  # takes the `dtype` argument


@dataclass(frozen=True)
class Task:
    cases: list[Case]
    rule: Rule | None = None
    origin: Origin | None = None


@dataclass(frozen=True)
class Outline:
    """What a task's text says about it. `size_names` is None where any name may be valid."""

    size_names: set[str] | None
    cases: list[str]
    calling_convention: str
    starter: str


class Format(Protocol):
    """A module of this package. Only `load` runs the task's code or may import torch."""

    NAME: str
    REQUIRED_NAMES: tuple[str, ...]

    def outline(self, tree: ast.Module) -> Outline: ...

    def load(self, checkout: Checkout, cases: list[dict[str, Any]]) -> Task: ...
