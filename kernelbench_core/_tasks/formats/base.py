"""The one task type that every format is read into, and the interfaces of a format."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from ..._contracts.job import PassUsage, Scoring, Source
from ..._contracts.tolerance import Rule
from ..sources.importing import Checkout

Kernel = Callable[..., Any]  # a function, or a class to construct
# Takes an entry point, its source, and a function to tell how its arguments were bound.
Adapter = Callable[[Kernel, Source, Callable[[str], None]], Kernel]


class BindingError(Exception):
    """An entry point's parameters cannot be matched to what the task has to give."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


@dataclass(frozen=True)
class Origin:
    """How a format's own evaluator judges, where that differs from ours."""

    trial_seeds: Callable[[], list[int]]
    rule: Callable[[str], Rule] = lambda _: Rule()  # takes the `dtype` argument
    weights_seed: int = 0
    on_host: bool = False
    # Gives the problem as it runs it. Takes what floats are cast to, as `Case.open` does.
    change: Callable[["Problem", Any], "Problem"] | None = None


@dataclass(frozen=True)
class Problem:
    """A task at one size. Callers seed the generators and choose the default device."""

    draw_inputs: Callable[[], Sequence[Any]]
    reference: Kernel
    constructor_args: Callable[[], Sequence[Any]] = tuple
    adapt: Adapter | None = None  # makes a kernel take the reference's arguments
    # Positions among the reference's arguments.
    in_place: frozenset[int] = frozenset()
    finds_in_place: bool = False  # each that the reference is seen to change joins `in_place`
    scratch: frozenset[int] = frozenset()  # either side may write them, and they are not compared
    constant: frozenset[int] = frozenset()
    keep_range: frozenset[int] = frozenset()
    differentiable: frozenset[int] = frozenset()  # if empty, the judge chooses
    backward: bool = False  # unless the request says otherwise
    rule: Rule | None = None
    check: Callable[..., Any] | None = None
    checks_kinds: bool = False  # `check` rules on shapes and dtypes too
    output_cdf: Callable[..., Any] | None = None  # random outputs are held to it, not compared
    origin: Origin | None = None
    flops: float | None = None
    bytes_moved: float | None = None
    backward_flops: float | None = None
    backward_bytes_moved: float | None = None
    libraries: Any = field(default_factory=dict)  # as declared: see `libraries.validated`
    is_recorded: bool = False  # its inputs may be the same on every draw
    keeps_float32: bool = False  # its inputs in that, like scales, whatever dtype is asked for
    in_eval_mode: bool = False
    cast: Any = None  # the torch dtype that its weights and all its tensor arguments are cast to
    modules: Mapping[str, ModuleType] = field(default_factory=dict)  # a kernel may import these
    shared_globals: Mapping[str, Any] = field(default_factory=dict)  # and lean on these
    # Globals that the case replaced, each with the value that the task's own file gave it.
    replaced_globals: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    name: str
    timed: bool
    open: Callable[[Any], Problem]  # takes the torch dtype that floats are cast to, or None


@dataclass(frozen=True)
class Outline:
    """What a task's text says about it. `size_names` is None where any name may be valid."""

    description: str
    size_names: set[str] | None
    cases: list[str]
    calling_convention: str
    starter: str
    scoring: Scoring | None = None
    require_valid: Callable[[list[dict[str, Any]]], object] = len  # any are
    usage: Sequence[PassUsage] = ()

    @property
    def headline(self) -> str:
        return self.description.strip().partition("\n")[0]


class Format(Protocol):
    """A module of this package. Only `load` runs the task's code or may import torch."""

    NAME: str
    KERNEL_FILES: tuple[str, ...]  # patterns for a kernel that a task's folder holds

    def outline(self, source: Source) -> Outline: ...


class Judged(Format, Protocol):
    """One with a reference to call, which a self-testing package has not."""

    def load(self, checkout: Checkout, cases: list[dict[str, Any]]) -> list[Case]: ...


class PythonFile(Judged, Protocol):
    REQUIRED_NAMES: tuple[str, ...]


class SeveralFiles(Format, Protocol):
    def key_file(self, path: Path) -> Path | None:
        """The file that makes a task of `path`, a file or folder, if it is one of these."""

    def read(self, key_file: Path) -> Source: ...


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a C++ function
        return [Parameter("args", Parameter.VAR_POSITIONAL)]


def as_imported(task: ModuleType) -> dict[str, ModuleType]:
    """The names by which kernels written for other tools import their task."""
    return {"reference": task, "problem": task}


def function_starter(signature: str) -> str:
    return f"import torch\n\n\ndef {signature}:\n    raise NotImplementedError\n"
