"""The files of tensors that a task's code names beside itself."""

import re
from itertools import islice
from pathlib import Path, PurePosixPath

from ..._contracts.errors import RequestError
from ..._contracts.job import Source
from .data_files import has_secret_name

SUFFIXES = (".safetensors", ".pt", ".pth", ".npy", ".npz")
_MAX_FILES = 200
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
_NAMED = re.compile(rf"""["']([\w./ {{}}:*%-]{{0,200}}(?:{_SUFFIX}))["']""")
_FIELD = re.compile(r"(?:\{[^{}]*\}|%\d*[sd]|\*)+")


def named_by(source: Source, main: Path) -> dict[str, str]:
    """As `Source.data` has them. A field in a name, as in `f"x_{n}.pt"`, stands for any text."""
    root = main.parents[len(PurePosixPath(source.main).parts) - 1]
    found: dict[str, str] = {}
    for name, text in source.files.items():
        for literal in set(_NAMED.findall(text)) if name.endswith(".py") else ():
            for path in _matching(literal, root / name):
                if path.is_relative_to(root) and not has_secret_name(path.name) and path.is_file():
                    found[path.relative_to(root).as_posix()] = str(path)
    if len(found) > _MAX_FILES:
        raise RequestError(f"{main} names over {_MAX_FILES} tensor files. Join some of them.")
    return dict(sorted(found.items()))


def _matching(literal: str, code: Path) -> list[Path]:
    if literal in SUFFIXES:  # as given to `with_suffix`
        return [code.with_suffix(literal)]
    pattern = _FIELD.sub("*", literal.lstrip("/"))
    if ".." in PurePosixPath(pattern).parts:
        return []
    # A path is often joined from parts, of which the literal is only the last.
    for each in (pattern, f"*/{pattern}", PurePosixPath(pattern).name):
        if paths := list(islice(code.parent.glob(each), _MAX_FILES + 1)):
            return paths
    return []
