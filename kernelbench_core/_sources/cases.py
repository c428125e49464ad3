"""The text form of a case: `rows=32,cols=4127`."""

import ast
from collections.abc import Mapping
from typing import Any

from .._models.errors import RequestError, quote
from .syntax import constant

_MAX_CASE_CHARS = 500


def parse_case(text: str) -> dict[str, Any]:
    """Values are Python constants, like `(2, 3)` or `2**20`. A bare word is a string."""
    if len(text) > _MAX_CASE_CHARS:
        raise RequestError(f"The case {quote(text)} is over {_MAX_CASE_CHARS} characters long.")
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


def _value(node: ast.expr) -> Any:
    return node.id if isinstance(node, ast.Name) else constant(node)


def case_name(sizes: Mapping[str, Any]) -> str:
    return ",".join(f"{name}={value}" for name, value in sizes.items()) or "default"
