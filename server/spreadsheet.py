"""Results as CSV, added to the end of a file so that runs over time share one table."""

import codecs
import csv
import fcntl
import io
import os
from collections.abc import Iterable
from pathlib import Path

from kernelbench_core import RequestError, Row

_COLUMNS = list(Row.model_fields)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_MAX_HEADER_BYTES = 4096


def require_appendable(file: str) -> None:
    """Before the run, so that no measurement is made only to be lost."""
    path = Path(file).expanduser()
    try:
        if path.exists() and not path.is_file():
            raise RequestError(f"--csv {file!r} is not a regular file. Name one, new or old.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise RequestError(
                f"Cannot write {path}. Name a file in a folder that you can write to."
            )
        if path.exists():
            with path.open("rb") as table:
                _columns_of(table.readline(_MAX_HEADER_BYTES), path)
    except OSError as error:
        raise RequestError(f"Cannot use {path} for --csv: {error.strerror}.") from None


def append(file: str, rows: Iterable[Row]) -> None:
    path = Path(file).expanduser()
    try:
        with path.open("a+b") as table:
            fcntl.flock(table, fcntl.LOCK_EX)
            table.seek(0)
            header, text = table.readline(_MAX_HEADER_BYTES), io.StringIO()
            writer = csv.DictWriter(text, _columns_of(header, path), lineterminator="\n")
            if not header:
                writer.writeheader()
            elif os.pread(table.fileno(), 1, path.stat().st_size - 1) != b"\n":
                text.write("\n")
            writer.writerows({name: _as_text(value) for name, value in row} for row in rows)
            table.write(text.getvalue().encode(errors="backslashreplace"))
    except OSError as error:
        raise RequestError(f"Cannot write {path}: {error.strerror}.") from None


def _columns_of(header: bytes, path: Path) -> list[str]:
    """In the file's own order, with any that its owner has added."""
    line = header.removeprefix(codecs.BOM_UTF8).decode(errors="replace").partition("\r")[0]
    columns = next(csv.reader([line.replace("\0", "")])) if header else _COLUMNS
    if b"\0" in header or not set(columns) >= set(_COLUMNS):
        raise RequestError(
            f"{path} is not a UTF-8, comma-separated table with the columns {', '.join(_COLUMNS)}. "
            "Name a new file for --csv."
        )
    return columns


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
