"""The text forms of a case, `rows=32,cols=4127`, and of a sweep, `n=2**10..2**24`."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from ..._contracts.errors import RequestError, quote
from ..._contracts.requests import MAX_CASES
from .syntax import constant

MAX_CASE_CHARS = 500
_SWEEP = re.compile(
    r"(?P<names>(\s*\w+\s*=)+)(?P<first>[^:=.]+)\.\.(?P<last>[^:=.]+)"
    r"(:\s*(?P<operator>[*+])(?P<step>[^:=.]+))?"
)


def parse_case(text: str) -> dict[str, Any]:
    """Values are Python constants, like `(2, 3)` or `2**20`. A bare word is a string."""
    if len(text) > MAX_CASE_CHARS:
        raise RequestError(f"The case {quote(text)} is over {MAX_CASE_CHARS} characters long.")
    try:
        match ast.parse(f"case({text})", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords) if keywords:
                sizes = {keyword.arg: _value(keyword.value) for keyword in keywords if keyword.arg}
                if len(sizes) == len(keywords):
                    return sizes
    except (SyntaxError, ValueError, TypeError, MemoryError):
        pass
    raise RequestError(
        f"Cannot read the case {quote(text)}. Write name=value pairs, each name once and each "
        "value a literal, like 'rows=32,cols=4127'."
    )


def swept(cases: list[str], sweep: str) -> list[str]:
    """Each case, or else the task's first, at each of the sweep's sizes."""
    names, sizes = _parse_sweep(sweep)
    for case in cases:
        if twice := parse_case(case).keys() & set(names):
            raise RequestError(f"Both the sweep and the case {quote(case)} set {min(twice)}.")
    if len(sizes) * max(1, len(cases)) > MAX_CASES:
        raise RequestError(
            f"The sweep {quote(sweep)} makes over {MAX_CASES} cases. Take larger steps, as in "
            "':*4', or a shorter range."
        )
    steps = [case_name(dict.fromkeys(names, size)) for size in sizes]
    return [f"{step},{case}" for case in cases for step in steps] or steps


def _parse_sweep(sweep: str) -> tuple[list[str], list[int]]:
    unreadable = RequestError(
        f"Cannot read the sweep {quote(sweep)}. Write rising whole numbers, like 'n=2**10..2**24' "
        "to double, 'n=16..4096:*4', 'n=256..2048:+256', or 'm=n=k=512..8192' for several sizes."
    )
    if not (parts := _SWEEP.fullmatch(sweep)):
        raise unreadable
    try:
        texts = parts["first"], parts["last"], parts["step"] or "2"
        first, last, step = (parse_case(f"size={text}")["size"] for text in texts)
    except RequestError:
        raise unreadable from None
    adds = parts["operator"] == "+"
    if {type(first), type(last), type(step)} != {int} or not 0 < first <= last or step + adds < 2:
        raise unreadable
    sizes = [first]
    while (
        len(sizes) <= MAX_CASES and (size := sizes[-1] + step if adds else sizes[-1] * step) <= last
    ):
        sizes.append(size)
    return re.findall(r"\w+", parts["names"]), sizes


def _value(node: ast.expr) -> Any:
    return node.id if isinstance(node, ast.Name) else constant(node)


def case_name(sizes: Mapping[str, Any]) -> str:
    return ",".join(f"{name}={value}" for name, value in sizes.items()) or "default"
