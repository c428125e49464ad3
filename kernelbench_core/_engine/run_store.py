"""The stored runs, for anyone to read. It starts no worker."""

import contextlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from .._contracts.errors import RequestError, quote, suggest
from .._contracts.results import Status
from .._contracts.runs import AnyResult, BestRun, History
from .._contracts.settings import Settings
from .._contracts.shipping import ARCHIVE_FILE
from .._results import reports
from .._results.store import pruning
from .._results.store.database import Database
from .._results.store.reading import Filter, Reader, StoredRun
from .._results.store.writing import settle_orphans
from .._tasks.sources.resolve import is_source_text
from . import dtypes, saved_sources
from .recorder import read_text
from .tasks import find_task, stored_name

MAX_HISTORY_RUNS = 1000
_MAX_BEST_LISTED = 3


class RunStore:
    """Every run of every server that has this KERNELBENCH_HOME. Its calls block, briefly.

    `task` is whatever names it to the other calls, or its name in a stored run. Empty filters let
    everything through. Anything that cannot be done raises `RequestError`.
    """

    def __init__(self) -> None:
        settings = Settings.read()
        self._database, self._cache = Database(settings.store_folder), settings.cache_folder
        self._reader = Reader(self._database)

    def history(
        self, task: str = "", tag: str = "", status: str = "", limit: int = 10, offset: int = 0
    ) -> History:
        """The newest runs that match, and the best kernels among all that do."""
        if not (0 <= limit <= MAX_HISTORY_RUNS and 0 <= offset < 2**63):
            raise RequestError(f"limit must be 0 to {MAX_HISTORY_RUNS}, and offset 0 or more.")
        only, reader = self._filter(task, tag, status), self._reader
        runs = reader.newest(only, limit, offset)
        page = History(
            best=list(map(_as_best, reader.best_runs(only, _MAX_BEST_LISTED))),
            runs=[each.summary for each in runs],
            damaged=[each.summary.run_id for each in runs if each.damage],
            total=reader.count(only),
        )
        end = offset + len(page.runs)
        page.next_offset = end if page.runs and end < page.total else None
        return page

    def result(self, run_id: str) -> AnyResult:
        """What the run's tool returned, uncut."""
        settle_orphans(self._database)
        runs = [dtypes.stored(self._reader, each) for each in dtypes.ids_in(run_id)]
        return dtypes.combine(runs)[0]

    def package(self, run_id: str) -> bytes:
        """What a run of `ship` made, as a ZIP archive."""
        run_id = self._reader.run(run_id).summary.run_id
        if not (path := self._database.files_of(run_id) / ARCHIVE_FILE).is_file():
            raise RequestError(
                f"Run {run_id} made no package. Use the run_id of a ship that passed."
            )
        return path.read_bytes()

    def read(self, run_id: str, file: str = "log") -> str:
        """A run's `log`, its `kernel` or `task` as it was run, or a text file in its `files`."""
        settle_orphans(self._database)
        return read_text(self._reader, run_id, file)

    def export(
        self, task: str = "", tag: str = "", status: str = "", *, whole: bool = True
    ) -> Iterator[dict[str, Any]]:
        """Oldest first. `whole` adds the options, environment, result, sources and log.

        A run that could not be read in full lists the parts that are missing under `damaged`.
        """
        for run in self._reader.oldest_first(self._filter(task, tag, status)):
            damage = {"damaged": list(run.damage)} if run.damage else {}
            yield self._reader.whole(run) if whole else run.summary.model_dump() | damage

    def prune(self, older_than_days: float | None = None, max_gib: float | None = None) -> int:
        """Delete old runs, but for the best of each kind. Returns how many."""
        limits = [each for each in (older_than_days, max_gib) if each is not None]
        if not limits or not all(0 <= each < math.inf for each in limits):
            raise RequestError("Give an age in days, a size in GiB or both, each 0 or more.")
        settle_orphans(self._database)
        before_s = 0 if older_than_days is None else time.time() - older_than_days * 86_400
        max_bytes = math.inf if max_gib is None else max_gib * 2**30
        deleted = pruning.prune(self._database, before_s, max_bytes)
        self._clear_cache(with_builds=bool(deleted))
        return deleted

    def delete(self, run_id: str) -> int:
        """Delete a finished run, even the best, or a call's in several dtypes. Returns how many."""
        runs = [each.summary for each in self._runs(run_id)]
        for run in (each for each in runs if each.status == "running"):
            raise RequestError(f"Run {run.run_id} is still going. Cancel it first.")
        pruning.delete(self._database, [each.run_id for each in runs])
        self._clear_cache(with_builds=True)
        return len(runs)

    def report(self, task: str, tag: str = "") -> str:
        """A page of HTML that needs no other file. It needs matplotlib."""
        return reports.page(self._reader, self._filter_with_runs(task, tag))

    def plot(self, run_id: str, name: str) -> bytes:
        """A PNG of the run's task: `speedup`, `scaling` or `roofline`. It needs matplotlib."""
        return reports.plot(self._reader, Filter(task=self._runs(run_id)[0].summary.task), name)

    def _clear_cache(self, *, with_builds: bool) -> None:
        """Of what it holds of runs that are gone."""
        try:
            saved_sources.keep_only_those_in(self._reader.repros(), self._cache)
        except OSError as error:
            raise RequestError(
                f"Cannot delete {error.filename}: {error.strerror}. Mend that, and prune again."
            ) from None
        if with_builds:
            from .._build.cache import drop_users_builds  # it would slow every command's start

            drop_users_builds(self._cache)

    def _runs(self, run_id: str) -> list[StoredRun]:
        settle_orphans(self._database)
        return [self._reader.run(each) for each in dtypes.ids_in(run_id)]

    def _filter(self, task: str, tag: str, status: str) -> Filter:
        if status and status not in get_args(Status):
            raise RequestError(
                f"Unknown status {quote(status)}. {suggest(status, get_args(Status))}"
            )
        settle_orphans(self._database)
        task, tag = (each.encode(errors="replace").decode() for each in (task, tag))
        return Filter(task=task and self._name_of(task), tag=tag, status=status)

    def _filter_with_runs(self, task: str, tag: str) -> Filter:
        only = self._filter(task, tag, "")
        if not (task and self._reader.count(only)):
            with_tag = f" with the tag {quote(tag)}" if tag else ""
            raise RequestError(f"No run of {quote(task)}{with_tag} is stored. Test a kernel first.")
        return only

    def _name_of(self, task: str) -> str:
        """A task's file may have gone since it was run."""
        if not is_source_text(task):
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                for name in (task, os.path.realpath(Path(task).expanduser())):
                    if self._reader.newest(Filter(task=name), 1):
                        return name
        try:
            return stored_name(task, find_task(task).source)
        except RequestError as error:
            stored = self._reader.tasks()
            also = f" Nor is it a stored run's task. {suggest(task, stored)}" if stored else ""
            raise RequestError(f"{error}{also}") from None


def _as_best(run: StoredRun) -> BestRun:
    assert run.figures
    conditions = run.figures.conditions.model_dump(
        include={"tolerance", "timer", "cache", "backward"}
    )
    return BestRun(
        **dict(run.summary),
        **conditions,
        cases=[each.case for each in run.figures.points],
        custom_kernel_share=run.figures.custom_kernel_share,
    )
