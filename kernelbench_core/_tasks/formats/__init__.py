"""Task formats. To add one, write a module that satisfies `Format` and list it here."""

import os
from pathlib import Path
from typing import Any

from ..._contracts.errors import RequestError
from ..._contracts.job import Setup, Source
from ..._contracts.settings import Settings
from ..sources import data_files
from ..sources.cases import case_name, parse_case
from ..sources.documents import is_json
from ..sources.importing import Checkout
from ..sources.resolve import from_text, read_file
from ..sources.snapshot import snapshot
from ..sources.syntax import literals, parse, survey
from . import definition, gpu_mode, kernelbench, kernelfoundry, native
from .base import Case, Format, Judged, PythonFile, SeveralFiles

_PYTHON_FILES: tuple[PythonFile, ...] = (native, kernelbench)
_SEVERAL_FILES: tuple[SeveralFiles, ...] = (gpu_mode, kernelfoundry, definition)
_JUDGED: tuple[Judged, ...] = (*_PYTHON_FILES, gpu_mode, definition)
_TASK_FILES = ("task.py", "problem.py")


def read_text(text: str) -> tuple[Format, Source]:
    if is_json(text):
        return definition, definition.from_text(text)
    return _recognised(from_text(text, "task"))


def read_path(path: Path) -> tuple[Format, Source]:
    for each in _SEVERAL_FILES:
        if key_file := each.key_file(path):
            return each, each.read(key_file).model_copy(update={"argument": str(path)})
    if path.is_dir():
        if not (found := _task_file(path)):
            raise RequestError(
                f"The folder {path} is not a task: it has no {', '.join(_TASK_FILES)}, task.yml "
                "or definition.json. Name one task's own file or folder."
            )
        path = found
    shared = Settings.read().paths_in("readable")
    return _recognised(snapshot(path, read_file(path, "task"), data_files.for_task(shared)))


def looks_like_task(path: Path) -> bool:
    """A quick look, for going through folders that hold much else."""
    try:
        if any(each.key_file(path) for each in _SEVERAL_FILES):
            return True
        file = _task_file(path) if path.is_dir() else path
        text = read_file(file, "task") if file and file.suffix == ".py" else ""
        is_likely = any(all(map(text.count, each.REQUIRED_NAMES)) for each in _PYTHON_FILES)
        names = survey(text).global_names if is_likely else set()
    except (RequestError, OSError, SyntaxError):
        return False
    return "ModelNew" not in names and any(
        names >= {*each.REQUIRED_NAMES} for each in _PYTHON_FILES
    )


def load_task(setup: Setup, checkout: Checkout) -> list[Case]:
    reader = next(each for each in _JUDGED if setup.format == each.NAME)
    return reader.load(checkout, [parse_case(case) for case in setup.cases])


def sizes_of(setup: Setup, case: str, *, only_given: bool = False) -> dict[str, Any]:
    """Those in a case's name, after those that the task's text gives every case."""
    given = {} if case == case_name({}) else parse_case(case)
    if only_given or setup.format != kernelbench.NAME:
        return given
    return literals(parse(setup.task.text)) | given


def _task_file(folder: Path) -> Path | None:
    return next(filter(os.path.exists, (folder / name for name in _TASK_FILES)), None)


def _recognised(source: Source) -> tuple[Format, Source]:
    try:
        names = survey(source.text).global_names
    except SyntaxError as error:
        raise RequestError(
            f"The task is not valid Python: {source.main}, line {error.lineno}: {error.msg}."
        ) from None
    closest = max(
        _PYTHON_FILES,
        key=lambda each: len(names & {*each.REQUIRED_NAMES}) / len(each.REQUIRED_NAMES),
    )
    if missing := [name for name in closest.REQUIRED_NAMES if name not in names]:
        forms = "; ".join(
            f"{each.NAME}: {', '.join(each.REQUIRED_NAMES)}" for each in _PYTHON_FILES
        )
        raise RequestError(
            f"{source.main} is not a task: it defines no {' or '.join(missing)}. "
            f"Each format needs these names. {forms}."
        )
    return closest, source
