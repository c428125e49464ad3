"""Getting between a function and its callers, in any thread and by whatever name."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import CodeType, FunctionType
from typing import Any

from .recording import Invocation

_PLACEHOLDER = "the interceptor"


@contextlib.contextmanager
def intercepted(
    function: FunctionType, around: Callable[[Invocation, Callable[[], Any]], Any]
) -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Its code is replaced for the block. Gives a way to put that back, to read or pickle it."""
    own = function.__code__
    original = FunctionType(
        own, function.__globals__, None, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = function.__kwdefaults__

    def intercept(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return around(Invocation(function, args, kwargs), lambda: original(*args, **kwargs))

    @contextlib.contextmanager
    def with_code(code: CodeType) -> Iterator[None]:
        before, function.__code__ = function.__code__, code
        try:
            yield
        finally:
            function.__code__ = before

    with with_code(_calling(intercept, like=own)):
        yield lambda: with_code(own)


def _calling(intercept: Callable[..., Any], like: CodeType) -> CodeType:
    """A function's code must have as many free variables as it has cells."""
    cells = ", ".join(f"cell{number}" for number in range(len(like.co_freevars)))
    text = (
        f"def outer({cells}):\n"
        "  def intercepted(*args, **kwargs):\n"
        f"    intercept, _ = {_PLACEHOLDER!r}, lambda: [{cells}]\n"
        "    return intercept(args, kwargs)"
    )
    code = compile(text, "<capture>", "exec")
    for _ in ("outer", "intercepted"):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    constants = (intercept if each == _PLACEHOLDER else each for each in code.co_consts)
    return code.replace(co_consts=tuple(constants))
