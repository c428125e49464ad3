"""Adding results to the end of a file that several runs may share."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from kernelbench_core import RequestError

_MAX_LINE_BYTES = 4096


def at_home(file: str | Path) -> Path:
    """Like a shell, it leaves `~name` as it is if there is no such user."""
    return Path(os.path.expanduser(file))  # noqa: PTH111


def first_line(file: str, flag: str) -> bytes:
    """Also refuses a file that cannot be added to, so that no run is made only to be lost."""
    path = at_home(file)
    try:
        if path.exists() and not path.is_file():
            raise RequestError(f"{flag} {file!r} is not a regular file. Name one, new or old.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise RequestError(
                f"Cannot write {path}. Name a file in a folder that you can write to."
            )
        if not path.exists():
            return b""
        with path.open("rb") as opened:
            return opened.readline(_MAX_LINE_BYTES)
    except OSError as error:
        raise RequestError(f"Cannot use {path} for {flag}: {error.strerror}.") from None


def append(file: str, make_lines: Callable[[bytes], str]) -> None:
    """`make_lines` gets the file's first line, once no other process can change it."""
    path = at_home(file)
    try:
        with path.open("a+b") as opened:
            fcntl.flock(opened, fcntl.LOCK_EX)
            opened.seek(0)
            first = opened.readline(_MAX_LINE_BYTES)
            is_open_ended = first and os.pread(opened.fileno(), 1, path.stat().st_size - 1) != b"\n"
            lines = ("\n" if is_open_ended else "") + make_lines(first)
            opened.write(lines.encode(errors="backslashreplace"))
    except OSError as error:
        raise RequestError(f"Cannot write {path}: {error.strerror}.") from None
