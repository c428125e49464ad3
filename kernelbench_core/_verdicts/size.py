"""Keeping results small enough that no client cuts them or moves them to a file."""

from typing import Any, TypeVar

from pydantic import BaseModel

from .._models.errors import shorten
from .._models.results import Notice, Result

R = TypeVar("R", bound=Result)

MAX_REPLY_BYTES = 8000
# Leaves `get_run` room for a page of the log beside the result.
MAX_RESULT_BYTES = 6500

# The last is for text outside ASCII, which takes up to six bytes a character.
_TEXT_LIMITS_CHARS = (1000, 500, 250, 120, 60, 20)
_ITEMS_KEPT = 3
# Least important first. The ranking is never cut, only its texts.
_LISTS = ("measurements", "cases_skipped", "cases", "diagnostics", "warnings")
_TRUNCATED = Notice(
    code="truncated",
    message="This result was cut to stay under 8 kB. The whole of it ends the log in get_run.",
)


def size_bytes(model: BaseModel) -> int:
    return len(model.model_dump_json().encode())


def fit(result: R) -> R:
    """The result itself if it fits. Otherwise long texts are shortened, then lists."""
    if size_bytes(result) <= MAX_RESULT_BYTES:
        return result
    fields = result.model_dump()

    def marked() -> R:
        return result.model_validate(fields | {"warnings": [*fields["warnings"], _TRUNCATED]})

    def fits() -> bool:
        return size_bytes(marked()) <= MAX_RESULT_BYTES

    for limit_chars in _TEXT_LIMITS_CHARS:
        if len(fields["repro"]) > limit_chars:  # part of a command is of no use
            fields["repro"] = "# see the log"
        fields.update(_shortened(fields, limit_chars))
        for name in _LISTS:
            while len(fields.get(name, ())) > _ITEMS_KEPT and not fits():
                fields[name].pop()
        if fits():
            break
    return marked()


def _shortened(value: Any, limit_chars: int) -> Any:
    if isinstance(value, str):
        return shorten(value, limit_chars)
    if isinstance(value, list):
        return [_shortened(item, limit_chars) for item in value]
    if isinstance(value, dict):
        return {name: _shortened(item, limit_chars) for name, item in value.items()}
    return value
