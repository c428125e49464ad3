"""Values as Python source."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from .._contracts.failures import Unshippable

_LINE_CHARS = 100
_MARKS = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|[][(){},]')  # strings and comments hide theirs


class Code(str):
    """Source that is to stand as it is."""


def source_of(value: Any, other: Callable[[Any], str | None] = lambda _: None) -> str:
    """`other` is asked first, and gives None for what it leaves to this."""
    if (text := other(value)) is not None:
        return text
    if isinstance(value, str):
        return value if isinstance(value, Code) else json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    is_dtype = type(value).__name__ == "dtype" and re.fullmatch(r"torch\.\w+", repr(value))
    if value is None or type(value) in (bool, int, float) or is_dtype:
        return repr(value)
    if isinstance(value, dict):
        pairs = (f"{source_of(key)}: {source_of(each, other)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, tuple | list):
        items = ", ".join(source_of(each, other) for each in value)
        text = f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        is_named = type(value).__module__ == "torch.return_types"
        return f"torch.return_types.{type(value).__name__}({text})" if is_named else text
    raise Unshippable(f"a package cannot hold a {type(value).__name__}")


def wrapped(text: str) -> str:
    """With each long line broken at its last brackets, an item to a line, as formatters do."""
    return "\n".join(each for line in text.split("\n") for each in _broken(line))


def _broken(line: str) -> list[str]:
    if len(line) <= _LINE_CHARS:
        return [line]
    depth, start, commas, last = 0, 0, list[int](), None
    for mark in _MARKS.finditer(line):
        if mark[0] in "([{" and (depth := depth + 1) == 1:
            start, commas = mark.end(), []
        elif mark[0] in ")]}" and not (depth := depth - 1):
            last = start, commas, mark.start()
        elif mark[0] == "," and depth == 1:
            commas.append(mark.start())
    if depth or not last or not last[1]:
        return [line]
    (start, commas, end), indent = last, " " * (len(line) - len(line.lstrip()))
    spans = zip([start, *(each + 1 for each in commas)], [*commas, end], strict=True)
    items = (f"{indent}    {item}," for a, b in spans if (item := line[a:b].strip()))
    return [line[:start], *(one for each in items for one in _broken(each)), indent + line[end:]]
