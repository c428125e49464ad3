"""The commands that work on stored runs. None starts a worker."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from kernelbench_core import RequestError, RunStore, RunSummary

from ..output import files, spreadsheet
from ..output.display import print_result
from ..output.tables import plain
from .options import Json

Task = Annotated[str, typer.Argument(help="Only the runs of this task.", show_default=False)]
Tag = Annotated[str, typer.Option(help="Only the runs with this tag.", show_default=False)]
Status = Annotated[str, typer.Option(help="Only the runs with this status.", show_default=False)]


class Form(StrEnum):
    jsonl = "jsonl"
    csv = "csv"


def history(
    task: Task = "",
    tag: Tag = "",
    status: Status = "",
    limit: Annotated[int, typer.Option(help="How many runs to list.")] = 20,
    offset: Annotated[int, typer.Option(help="How many newer ones to pass over.")] = 0,
    as_json: Json = False,
) -> None:
    """List stored runs, newest first, and the best kernels so far."""
    print_result(RunStore().history(task, tag, status, limit, offset), as_json=as_json)


def show(
    run_id: str,
    file: Annotated[str, typer.Argument(help="log, kernel, task, or one of its files.")] = "",
    as_json: Json = False,
) -> None:
    """Print a stored run's result, or one of its texts."""
    if file:
        text = RunStore().read(run_id, file)
        print(plain(text).plain if sys.stdout.isatty() else text, end="")
    else:
        print_result(RunStore().result(run_id), as_json=as_json)


def export(
    task: Task = "",
    tag: Tag = "",
    status: Status = "",
    form: Annotated[
        Form, typer.Option("--format", help="jsonl has sources and logs too.")
    ] = Form.jsonl,
) -> None:
    """Print stored runs, oldest first, as JSON Lines or CSV."""
    runs = map(_noting_damage, RunStore().export(task, tag, status, whole=form is Form.jsonl))
    try:
        if form is Form.csv:
            spreadsheet.write(sys.stdout, list(RunSummary.model_fields), runs)
        else:
            sys.stdout.writelines(f"{json.dumps(each)}\n" for each in runs)
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # as after `head`, which is no error
    except OSError as error:
        raise RequestError(f"Cannot write the export: {error.strerror}.") from None


def _noting_damage(run: dict[str, Any]) -> dict[str, Any]:
    if parts := run.get("damaged"):
        message = f"Run {run['run_id']} is damaged. It is exported without its {', '.join(parts)}."
        print(plain(message).plain, file=sys.stderr)
    return run


def prune(
    older_than_days: Annotated[float | None, typer.Option(help="Delete runs this old.")] = None,
    max_gib: Annotated[float | None, typer.Option(help="Delete the oldest to fit this.")] = None,
    run: Annotated[str | None, typer.Option(help="Delete this run, even the best.")] = None,
) -> None:
    """Delete old runs. The best kernel of each task, size and device is kept."""
    store, deleted = RunStore(), 0
    if run is not None:
        deleted += store.delete(run)
    if run is None or (older_than_days, max_gib) != (None, None):
        deleted += store.prune(older_than_days, max_gib)
    kept = store.history(limit=0).total
    print(f"Runs deleted: {deleted}. Runs kept, the best and the unfinished among them: {kept}.")


def report(
    task: Annotated[str, typer.Argument(help="The task whose runs to show.")],
    tag: Tag = "",
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
) -> None:
    """Write one HTML page of a task's attempts: speedups, scaling, roofline and diffs."""
    page, path = RunStore().report(task, tag), files.at_home(out)
    try:
        if path.is_file() and path.stat().st_size and not _is_a_report(path):
            raise RequestError(f"{path} is not an earlier report. Name another file for --out.")
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise RequestError(f"Cannot write {path}: {error.strerror}.") from None
    print(f"Wrote {path}")


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b" - kernelbench-mcp</title>" in file.read(1 << 16)


COMMANDS = (history, show, export, prune, report)
