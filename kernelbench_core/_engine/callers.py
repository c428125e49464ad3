"""Who is calling, for an engine that serves several clients."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

from .._sources import bounds
from . import catalogue

client = ContextVar("client", default="")


@contextlib.contextmanager
def on_behalf_of(name: str, roots: Sequence[Path] | None = None) -> Iterator[None]:
    """Calls in the block are those of one client. Clients take turns at the devices.

    With `roots`, even none, paths must lead into those folders or the catalogue's, and relative
    ones start at the first.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(client.reset, client.set(name))
        if roots is not None:
            inputs = map(Path, filter(None, [os.getenv("FLASHINFER_TRACE_DIR")]))
            published = [each.resolve() for each in (*catalogue.folders(), *inputs)]
            stack.enter_context(bounds.within([each.resolve() for each in roots], published))
        yield
