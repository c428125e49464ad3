"""Results as CSV, added to the end of a file so that runs over time share one table."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from kernelbench_core import RequestError, Row

from . import files

_COLUMNS = list(Row.model_fields)
_FIGURES = ("median_us", "spread", "tflop_per_s", "tb_per_s")
_SEPARATORS = ",;\t|"
_MAX_LINES_BEFORE_HEADER = 20
_FORMULA = re.compile(r"\s*[=+@-]|[\t\n]")


@dataclass(frozen=True)
class _Table:
    """How a file is written, which after a spreadsheet has saved it is that spreadsheet's way."""

    columns: list[str]  # in its own order, with any that its owner has added
    separator: str = ","
    decimal_mark: str = "."
    line_end: str = "\n"

    def write(self, file: TextIO, rows: Iterable[Mapping[str, Any]]) -> None:
        writer = csv.writer(file, delimiter=self.separator, lineterminator=self.line_end)
        writer.writerows([self._cell(row.get(name)) for name in self.columns] for row in rows)

    def _cell(self, value: object) -> object:
        """A spreadsheet would run a formula, and a terminal would obey an escape."""
        if isinstance(value, float):
            return str(value).replace(".", self.decimal_mark)
        if not isinstance(value, str):
            return value
        text = files.visible(value)
        return f"'{text}" if _FORMULA.match(text) else text


def require_appendable(file: str) -> None:
    if saved := _decoded(files.contents(file, "--csv"))[0].strip():
        _table_in(saved, files.at_home(file))


def append(file: str, rows: Iterable[Row]) -> None:
    def more(data: bytes) -> bytes:
        (saved, encoding), text = _decoded(data), io.StringIO()
        if saved.strip():
            table = _table_in(saved, files.at_home(file))
            if _ends_in_a_quoted_cell(saved, table.separator):  # it was cut short
                saved += '"'
                text.write('"')
            text.write("" if saved.endswith(("\r", "\n")) else table.line_end)
            table.write(text, map(dict, rows))
        else:
            write(text, _COLUMNS, map(dict, rows))
        return text.getvalue().encode(encoding, errors="backslashreplace")

    files.append(file, more)


def write(file: TextIO, columns: list[str], rows: Iterable[Mapping[str, Any]]) -> None:
    table = _Table(columns)
    table.write(file, [dict(zip(columns, columns, strict=True))])
    table.write(file, rows)


def _ends_in_a_quoted_cell(saved: str, separator: str) -> bool:
    cells = re.findall(rf'(?:^|(?<=[\r\n{separator}]))"(?:[^"]|"")*+("?)', saved)
    return cells[-1:] == [""]


def _decoded(data: bytes) -> tuple[str, str]:
    """With the encoding to go on in, which writes no second byte order mark."""
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, errors="replace")
    if encoding == "utf-16":
        return text, "utf-16-be" if data.startswith(b"\xfe") else "utf-16-le"
    # Spreadsheets on Windows save in its code page unless told otherwise.
    is_legacy = encoding == "utf-8" and text.encode() != data
    return text, "cp1252" if is_legacy else encoding.removesuffix("-sig")


def _table_in(saved: str, path: Path) -> _Table:
    lines = io.StringIO(saved.replace("\0", ""), newline="").readlines()
    for number, line in enumerate(lines[:_MAX_LINES_BEFORE_HEADER]):
        for separator in _SEPARATORS:
            header = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            columns = [re.sub(r"[\s-]+", "_", each.strip().lower()) for each in header]
            if {*columns} >= {*_COLUMNS}:
                rows = csv.DictReader(lines[number + 1 :], columns, delimiter=separator)
                line_end = line[len(line.rstrip("\r\n")) :] or "\n"
                return _Table(columns, separator, _decimal_mark(rows, separator), line_end)
    raise RequestError(
        f"{path} is not a table with the columns {', '.join(_COLUMNS)}. Name a new file for --csv."
    )


def _decimal_mark(rows: Iterable[Mapping[str, str | None]], separator: str) -> str:
    """Where the comma is the mark, a spreadsheet reads 1.234 as over a thousand, or as a date."""
    try:
        figures = " ".join(row[name] or "" for row in rows for name in _FIGURES)
    except csv.Error:
        figures = ""
    # A leading 0 settles it, since the mark in 1,234 could set thousands apart.
    if found := re.search(r"(?<![\d.,])0([.,])\d", figures) or re.search(
        r"\d([.,])\d+\b(?![.,])", figures
    ):
        return found[1]
    return "," if separator == ";" else "."
