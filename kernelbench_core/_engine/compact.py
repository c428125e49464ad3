"""Keeping replies small enough that no MCP client cuts them or moves them to a file.

Only `Engine` uses this, on what it is about to return, and only where `compact` asks for it.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pydantic import BaseModel

from .._contracts.catalogue import TaskList, TaskSummary
from .._contracts.environment import Environment
from .._contracts.errors import shorten, shorten_path
from .._contracts.results import Notice, Result
from .._contracts.runs import AnyResult, History, RunReport

R = TypeVar("R", bound=Result)

_MAX_REPLY_BYTES = 8000
# Leaves `get_run` room for a page of the log beside the result.
_MAX_RESULT_BYTES = 6500
_MAX_PAGE_BYTES = _MAX_REPLY_BYTES - 100  # leaves room for `next_offset`
_MAX_SUMMARY_CHARS, _MAX_NAME_CHARS = 200, 120

# The last is for text outside ASCII, which takes up to six bytes a character.
_TEXT_LIMITS_CHARS = (1000, 500, 250, 120, 60, 20)
_USELESS_IN_PART = ("repro", "source")
# Least important first, each with how many items it keeps. The ranking loses only text.
_LISTS = {
    "resources": 1,
    "guards": 3,
    "hotspots": 5,
    "baseline_timeline.kernels": 2,
    "timeline.kernels": 3,
    "failures": 2,
    "candidates": 2,
    "libraries": 4,
    "measurements": 0,
    "cases_skipped": 3,
    "cases": 2,
    "diagnostics": 3,
    "counters": 1,
    "findings": 2,
    "limits": 3,
    "warnings": 3,
}


def _size_bytes(model: BaseModel) -> int:
    return len(model.model_dump_json().encode())


def fit_result(result: R, log: str) -> R:
    """The result itself if it fits. Otherwise long texts are shortened, then lists."""
    if _size_bytes(result) <= _MAX_RESULT_BYTES:
        return result
    fields = result.model_dump()
    message = "This result was cut to fit."
    if result.status != "running":
        message += f" get_run with log_offset={len(log)} has the whole."
    truncated = Notice(code="truncated", message=message)

    def marked() -> R:
        return result.model_validate(fields | {"warnings": [*fields["warnings"], truncated]})

    def fits() -> bool:
        return _size_bytes(marked()) <= _MAX_RESULT_BYTES

    for limit_chars in _TEXT_LIMITS_CHARS:
        for name in _USELESS_IN_PART:
            if len(fields.get(name) or "") > limit_chars:
                fields[name] = "# see the log"
        fields.update(_shortened(fields, limit_chars))
        _drop_until(fits, fields)
        if fits():
            break
    return marked()


def fit_page(whole: AnyResult, log: str, offset: int, text: str | None) -> RunReport:
    """Of `text`, or else of the log, which ends with the whole of a result that was cut."""
    result, is_running = fit_result(whole, log), whole.status == "running"
    rest = "" if result is whole or is_running else whole.model_dump_json(exclude_none=True) + "\n"
    if text is not None or (rest and offset >= len(log)):
        result = _without_lists(result)
    report = RunReport(run_id=result.run_id, status=result.status, result=result)
    page_chars = _MAX_REPLY_BYTES - _size_bytes(report)
    while True:
        fill_page(report, log + rest, offset, text, page_chars)
        if not report.log or _size_bytes(report) < _MAX_REPLY_BYTES:
            return report
        page_chars = page_chars * 7 // 8  # escapes and non-ASCII letters take several bytes


def fill_page(report: RunReport, log: str, offset: int, text: str | None, chars: int) -> None:
    may_grow = report.status == "running" and text is None
    text = log if text is None else text
    report.log = text[offset : offset + chars]
    end = min(offset, len(text)) + len(report.log)
    report.next_log_offset = end if end < len(text) or may_grow else None


def fit_history(page: History, offset: int) -> History:
    for run in (*page.best, *page.runs):
        run.summary = shorten(run.summary, _MAX_SUMMARY_CHARS)
        run.task = shorten_path(run.task, _MAX_NAME_CHARS)
    for best in page.best:
        best.cases = [shorten(each, _MAX_NAME_CHARS) for each in best.cases]
        if left_out := len(best.cases[3:]):
            best.cases[3:] = [f"and {left_out} more"]
    for runs in (page.runs, page.best):
        while len(runs) > 1 and _size_bytes(page) > _MAX_PAGE_BYTES:
            runs.pop()
            if runs is page.runs:
                page.next_offset = offset + len(runs)
            listed = {each.run_id for each in page.runs}
            page.damaged = [each for each in page.damaged if each in listed]
    return page


def fit_tasks(summaries: Iterable[TaskSummary], total: int, offset: int) -> TaskList:
    """It takes no more summaries than it needs, since each reads a task."""
    page, page_bytes = TaskList(tasks=[], total=total), 0
    for summary in summaries:
        page_bytes += _size_bytes(summary) + 1
        if page.tasks and page_bytes > _MAX_PAGE_BYTES:
            page.next_offset = offset + len(page.tasks)
            break
        page.tasks.append(summary)
    return page


def fit_environment(environment: Environment) -> Environment:
    while environment.devices and _size_bytes(environment) >= _MAX_REPLY_BYTES:
        environment.devices.pop()
    return environment


def _without_lists(result: R) -> R:
    """What `get_run` sends beside pages of a file, or of the whole of a cut result."""
    fields = result.model_dump()
    for name in _LISTS.keys() - {"warnings"}:
        _list_in(fields, name).clear()
    return result.model_validate(fields)


def _list_in(fields: dict[str, Any], path: str) -> list[Any]:
    outer, _, name = path.rpartition(".")
    items: list[Any] = ((fields.get(outer) or {}) if outer else fields).get(name, [])
    return items


def _drop_until(fits: Callable[[], bool], fields: dict[str, Any]) -> None:
    for name, kept in _LISTS.items():
        while len(items := _list_in(fields, name)) > kept and not fits():
            _drop_one(name, items)
    for benchmarks in fields.get("runtime_stats", {}).values():
        while len(benchmarks) > 1 and not fits():
            benchmarks.popitem()


def _drop_one(name: str, items: list[dict[str, Any]]) -> None:
    """A sweep's ends say the most, and a measurement says little without its rivals'."""
    if name == "measurements":
        middle = items[(len(items) - 1) // 2]["case"]
        items[:] = [each for each in items if each["case"] != middle]
    else:
        items.pop(len(items) // 2 if name == "cases" else -1)


def _shortened(value: Any, limit_chars: int) -> Any:
    if isinstance(value, str):
        return shorten(value, limit_chars)
    if isinstance(value, list):
        return [_shortened(item, limit_chars) for item in value]
    if isinstance(value, dict):
        return {
            name: item if name == "run_id" else _shortened(item, limit_chars)
            for name, item in value.items()
        }
    return value
