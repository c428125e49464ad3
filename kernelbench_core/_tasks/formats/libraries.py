"""A task's `LIBRARIES`: the calls that people would deploy for its work, by name."""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any

from ..._contracts.errors import RequestError, quote, suggest
from ..._contracts.job import LIBRARY_PREFIX, Source
from ..sources.parsing import apart_if_large
from ..sources.syntax import parse

DECLARATION = "LIBRARIES"
EXAMPLE = 'LIBRARIES = {"cuBLAS": torch.matmul}'

_AS_KERNEL = """\
import functools

from reference import LIBRARIES

library = LIBRARIES[{name!r}]


@functools.wraps(library)
def kernel_function(*inputs, **named):
    result = library(*inputs, **named)
    # A set-up runs again on each call, since the trials change the weights that it reads.
    return result(*inputs, **named) if callable(result) else result
"""


def named_in(task: Source, argument: str) -> str:
    """The name that `library:NAME` means, in the task's own letter case."""
    wanted = argument.removeprefix(LIBRARY_PREFIX).strip()
    names = _written_names(task.text) if task.main.endswith(".py") else []
    for name in sorted(names, key=lambda each: each != wanted):
        if name.casefold() == wanted.casefold():
            return name
    guess = f" {suggest(wanted, names)}" if names else ""
    raise RequestError(f"The task does not name {quote(wanted)} in a dict like {EXAMPLE}.{guess}")


def as_kernel(name: str) -> Source:
    text = _AS_KERNEL.format(name=name)
    return Source(main="kernel.py", files={"kernel.py": text}, argument=LIBRARY_PREFIX + name)


def validated(declared: Any) -> Mapping[str, Callable[..., Any]]:
    """Only when they are asked for, since a problem may have its own use for the name."""
    if not isinstance(declared, Mapping) or not all(
        isinstance(name, str) and callable(call) and not isinstance(call, type)
        for name, call in declared.items()
    ):
        raise TypeError(
            f"{DECLARATION} must be a dict of names and functions, like {EXAMPLE}. A class can be "
            "a baseline of its own, in a file"
        )
    return declared


def with_one_set_up(library: Callable[..., Any]) -> Callable[..., Any]:
    """One that returns a function has only set up, and that function takes every call."""
    ready: Callable[..., Any] | None = None

    @functools.wraps(library)  # a model's weights are bound by its signature
    def call(*inputs: Any, **named: Any) -> Any:
        nonlocal ready
        if ready:
            return ready(*inputs, **named)
        result = library(*inputs, **named)
        ready = result if callable(result) else library
        return result(*inputs, **named) if callable(result) else result

    return call


def definition_in(tree: ast.Module) -> ast.Assign | ast.AnnAssign | None:
    for statement in reversed(tree.body):
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.Dict())
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.Dict())
            ) if name == DECLARATION:
                return statement
    return None


@apart_if_large
def _written_names(text: str) -> list[str]:
    definition = definition_in(parse(text))
    keys = definition.value.keys if definition and isinstance(definition.value, ast.Dict) else []
    constants = (each.value for each in keys if isinstance(each, ast.Constant))
    return [each for each in constants if isinstance(each, str)]
