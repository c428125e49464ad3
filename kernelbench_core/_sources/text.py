"""Reading source text as people and models really save it."""

import codecs
import io
import re
import tokenize
from pathlib import Path

from .._models.errors import RequestError
from . import bounds

MAX_SOURCE_BYTES = 1 << 20

_OPENING_FENCE = re.compile(r"(```+|~~~+)[\w+-]*")


def read_source(path: Path, max_bytes: int = MAX_SOURCE_BYTES) -> str:
    bounds.require_within(path)
    try:
        if path.exists() and not path.is_file():  # reading a pipe would never end
            raise RequestError(f"{path} is not a regular file.")
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}.") from None
    _refuse_oversized(len(data), str(path), max_bytes)
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        else:
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return clean_source(data.decode(encoding), str(path), max_bytes)
    except (SyntaxError, UnicodeDecodeError):
        raise RequestError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def clean_source(text: str, name: str, max_bytes: int = MAX_SOURCE_BYTES) -> str:
    """Drop a byte order mark, CRLF and a Markdown fence. Every line keeps its number."""
    _refuse_oversized(len(text), name, max_bytes)
    try:
        _refuse_oversized(len(text.encode()), name, max_bytes)
    except UnicodeEncodeError:
        raise RequestError(f"{name} holds an unpaired surrogate. Send valid Unicode.") from None
    if "\0" in text:
        raise RequestError(f"{name} holds NUL bytes. Send source text, not a binary file.")
    lines = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
    filled = [index for index, line in enumerate(lines) if line.strip()]
    if filled and (fence := _OPENING_FENCE.fullmatch(lines[filled[0]].strip())):
        lines[filled[0]] = ""
        if lines[filled[-1]].strip() == fence[1]:
            lines[filled[-1]] = ""
    return "\n".join(lines)


def _refuse_oversized(size_bytes: int, name: str, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise RequestError(
            f"{name} is over the limit of {max_bytes >> 20} MiB for one source file. "
            "Generate large tables in code instead of embedding them."
        )
