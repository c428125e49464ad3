"""What the calls that list and read tasks return."""

from .results import Model


class TaskSummary(Model):
    name: str
    description: str
    """The task's name, and the first line of its description."""
    cases: list[str]
    """Its sizes. `list_tasks` gives the first three."""


class TaskList(Model):
    """A page of the tasks that match. `next_offset` is null on the last."""

    tasks: list[TaskSummary]
    """This page."""
    total: int
    next_offset: int | None = None
    """How many match, and the `offset` of the next page."""


class TaskDetails(TaskSummary):
    """All that is needed to write a kernel for a task."""

    format: str
    calling_convention: str
    source: str
    """The task's format, what a kernel must define, and the task's text."""
    starter: str
    """A kernel to edit."""
    examples: list[str] = []
    """The paths of a built-in task's solutions."""
