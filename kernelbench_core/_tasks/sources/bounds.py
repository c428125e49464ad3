"""The folders that a remote caller's paths must stay within. A local caller has no bounds."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from ..._contracts.errors import RequestError, quote


class OutOfBounds(RequestError):
    pass


@dataclass(frozen=True)
class _Bounds:
    roots: Sequence[Path]
    published: Sequence[Path]  # readable too, but neither named nor where relative paths start


_bounds = ContextVar[_Bounds | None]("bounds", default=None)


@contextlib.contextmanager
def within(roots: Sequence[Path], published: Sequence[Path]) -> Iterator[None]:
    token = _bounds.set(_Bounds(roots, published))
    try:
        yield
    finally:
        _bounds.reset(token)


def allowing(*folders: Path) -> contextlib.AbstractContextManager[None]:
    """For files that the server chose, not the caller."""
    if not (bounds := _bounds.get()):
        return contextlib.nullcontext()
    return within(bounds.roots, [*bounds.published, *(each.resolve() for each in folders)])


def apply() -> bool:
    """Whether the caller is remote."""
    return _bounds.get() is not None


def placed(path: Path) -> Path:
    """A relative path starts at the first root."""
    bounds = _bounds.get()
    return next(iter(bounds.roots), Path("/")) / path if bounds else path


def require_within(path: Path, as_given: object = None) -> None:
    """It says neither whether the path exists nor where a link leads."""
    if not (bounds := _bounds.get()):
        return
    real = Path(os.path.realpath(path))
    if not any(map(real.is_relative_to, (*bounds.roots, *bounds.published))):
        named = quote(str(as_given or path))
        if not bounds.roots:
            raise OutOfBounds(
                f"This server reads no paths, so not {named}. Send source text, which needs a "
                "line break, or start the server with --root."
            )
        raise OutOfBounds(
            f"{named} is outside the folders that this server reads: "
            f"{', '.join(map(str, bounds.roots))}. Send source text, or add a --root."
        )
