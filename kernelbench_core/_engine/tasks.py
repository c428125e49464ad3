"""Describing tasks from their text alone, with no worker."""

import ast
from pathlib import Path

from .. import _formats
from .._models.results import TaskDetails, TaskList, TaskSummary
from .._sources import catalogue
from .._sources.resolve import resolve_task


def list_tasks() -> TaskList:
    """The built-in catalogue."""
    details = map(get_task, catalogue.task_folders())
    return TaskList(tasks=[TaskSummary(**each.model_dump()) for each in details])


def get_task(task: str) -> TaskDetails:
    """A task's source, calling convention and a kernel to start from."""
    source = resolve_task(task)
    reader, tree = _formats.recognise(source)
    outline = reader.outline(tree)
    folder = catalogue.task_folders().get(task)
    return TaskDetails(
        name=task if folder else Path(source.main).stem,
        description=(ast.get_docstring(tree) or "").partition("\n")[0],
        cases=outline.cases,
        format=reader.NAME,
        calling_convention=outline.calling_convention,
        source=source.text,
        starter=(folder / catalogue.STARTER_FILE).read_text() if folder else outline.starter,
        examples=[str(path) for path in catalogue.example_solutions(folder)] if folder else [],
    )
