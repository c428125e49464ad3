"""Errors in a request, as opposed to faults in a kernel, which are results."""

import difflib
from collections.abc import Iterable

_MAX_CHOICES_LISTED = 24
_MAX_QUOTED_CHARS = 200


class RequestError(ValueError):
    """The request cannot be run. The message names the cause and the fix."""


def quote(text: str) -> str:
    """The caller's own text, short enough to repeat in a message."""
    return repr(shorten(text, _MAX_QUOTED_CHARS))


def shorten(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max_chars - 3] + "..."


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:_MAX_QUOTED_CHARS].casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest valid choice, then all of them."""
    names = sorted(choices)
    guess = nearest(word, names)
    listed = ", ".join(names[:_MAX_CHOICES_LISTED]) or "none"
    if len(names) > _MAX_CHOICES_LISTED:
        listed += ", ..."
    return (f"Did you mean {guess!r}? " if guess else "") + f"Valid choices: {listed}."
