"""Recorded calls of a module or a function, as `profile_model` and `capture` write them."""

import ast
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from ...._contracts.errors import RequestError, quote
from ...._contracts.job import Source
from ...._contracts.settings import Settings
from ...sources import data_files, tensor_files
from ...sources.cases import case_name
from ...sources.importing import Checkout
from ...sources.snapshot import MAX_PROJECT_BYTES, require_within_limits
from ...sources.syntax import parse
from ...sources.text import read_source
from ..base import Case, Outline
from ..declarations import DECLARATIONS, require_no_misspelling
from .schema import CALLS_FILE, PROJECT_FOLDER, TASK_FILE, TENSORS_FILE, Recording

NAME: str = "recorded"
KERNEL_FILES: tuple[str, ...] = ("kernel.py",)
FIRST_LINE = f"# Recorded calls. Their shapes are in {CALLS_FILE}."


def key_file(path: Path) -> Path | None:
    folder = path.parent if path.name in (TASK_FILE, CALLS_FILE) else path
    if not ((folder / CALLS_FILE).is_file() and (folder / TASK_FILE).is_file()):
        return None
    return folder / CALLS_FILE if FIRST_LINE in read_source(folder / TASK_FILE) else None


def read(key_file: Path) -> Source:
    folder = key_file.parent
    files = {
        TASK_FILE: read_source(folder / TASK_FILE),
        CALLS_FILE: read_source(key_file, MAX_PROJECT_BYTES),
    }
    source = Source(main=TASK_FILE, files=files)
    recording = recording_of(source)
    may_read = data_files.for_task(Settings.read().paths_in("readable"))
    for name in map(_in_project, recording.project):
        text = read_source(folder / name)
        if name.endswith(".py") or may_read((folder / name).resolve(), text):
            source.files[name] = text
        require_within_limits(source.files, folder)
    source.data = {
        _in_project(name): path
        for name, path in recording.model_data.items()
        if path.endswith(tensor_files.SUFFIXES)
    }
    if any(block.key for call in recording.cases.values() for block in call.blocks):
        source.data[TENSORS_FILE] = str(folder / TENSORS_FILE)
    return source


def outline(source: Source) -> Outline:
    try:
        tree = parse(source.text)
    except SyntaxError as error:
        raise RequestError(f"{TASK_FILE}, line {error.lineno}: {error.msg}.") from None
    require_no_misspelling(tree, DECLARATIONS, in_any_case=True)
    recording = recording_of(source)

    def require_recorded(cases: list[dict[str, Any]]) -> None:
        for name in (name for name in map(case_name, cases) if name not in recording.cases):
            raise RequestError(
                f"No call was recorded as {quote(name)}. Name a case as get_task lists it, like "
                f"{next(iter(recording.cases))!r}, or record other sizes."
            )

    return Outline(
        description=ast.get_docstring(tree) or "",
        size_names=None,
        cases=list(recording.cases),
        calling_convention=f"Define kernel_function({recording.signature}): the inputs, then any "
        "weights. It returns what the original does. Parameters are matched by name, then in "
        "order, and unused ones may be left out. For a module, a further parameter gets the "
        "attribute of its name, such as eps, and one named module gets the module itself.",
        starter=recording.starter,
        require_valid=require_recorded,
        usage=recording.usage,
    )


def load(checkout: Checkout, cases: list[dict[str, Any]]) -> list[Case]:
    from .problem import load_cases

    return load_cases(checkout, recording_of(checkout.source), list(map(case_name, cases)))


def recording_of(source: Source) -> Recording:
    try:
        return Recording.model_validate_json(source.files[CALLS_FILE])
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its start"
        raise RequestError(
            f"{CALLS_FILE} is damaged at {place[:200]}: {first['msg']}. Record the calls again."
        ) from None


def _in_project(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise RequestError(f"{CALLS_FILE} names {quote(name)}, which is outside its folder.")
    return f"{PROJECT_FOLDER}/{path}"
