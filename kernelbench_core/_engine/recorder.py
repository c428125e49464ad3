"""Recording an engine's runs in the store, and reading earlier ones."""

import contextlib
import sqlite3
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .._contracts.errors import RequestError, quote, suggest
from .._contracts.job import Source
from .._contracts.results import Notice
from .._contracts.shipping import ARCHIVE_FILE
from .._results.store import winners
from .._results.store.database import Database, StoreError
from .._results.store.reading import Filter, Reader
from .._results.store.records import Record
from .._results.store.writing import Writer, settle_orphans
from .._results.verdicts.findings import Findings
from . import best_so_far, dtypes
from .best_so_far import Best, Match

_MAX_UNWRITTEN = 256


class Recorder:
    """Its methods block, so call them off the event loop."""

    def __init__(self, folder: Path) -> None:
        self.database = Database(folder)
        self.reader = Reader(self.database)
        self._writer = Writer(self.database)
        self._unwritten: deque[tuple[Record, Mapping[str, Match | None]]] = deque(
            maxlen=_MAX_UNWRITTEN
        )
        self._catching_up = threading.Lock()

    def close(self) -> None:
        with contextlib.suppress(StoreError):
            self._catch_up()
        self._writer.close()

    def fault(self) -> str | None:
        try:
            with self.database.writing():
                return None
        except StoreError as error:
            return str(error)

    def recall(self, run_id: str) -> dtypes.DtypeRun:
        settle_orphans(self.database)
        return dtypes.stored(self.reader, run_id)

    def close_rival(self, record: Record) -> Best | None:
        """The best so far, if only timing the two together can tell which is faster."""
        with contextlib.suppress(StoreError):  # `keep` reports it
            if (best := self._best(record)) and best_so_far.is_close(record, best):
                return best
        return None

    def keep(self, record: Record, findings: Findings, matches: Mapping[str, Match | None]) -> None:
        """Adds its standing to the record's result. A fault of the store's is only a warning.

        `matches` are with the kernels of earlier runs, each by its `run:ID`.
        """
        result, unplaced = record.result, record.result.model_copy(deep=True)
        try:
            self._catch_up()
            with self.database.writing() as connection:
                self._write(connection, record, matches)
                _remember_winner(connection, record, findings)
        except StoreError as error:
            if result.status != "running":
                self._unwritten.append((replace(record, result=unplaced), matches))
            result.warnings.append(Notice(code="not_stored", message=str(error)))

    def _write(
        self, connection: sqlite3.Connection, record: Record, matches: Mapping[str, Match | None]
    ) -> None:
        if record.contest:  # under the lock, or two servers could both be first
            best = self._best(record)
            ranked_us = best_so_far.place(record, best, matches.get(best.name) if best else None)
            record = replace(record, ranked_us=ranked_us)
        self._writer.write(connection, record)

    def _best(self, record: Record) -> Best | None:
        found = self.reader.best(record.contest, Filter()) if record.contest else None
        return Best(*found) if found else None

    def _catch_up(self) -> None:
        """Writes the runs that ended while the store was locked or full."""
        with self._catching_up:
            while self._unwritten:
                with self.database.writing() as connection:
                    self._write(connection, *self._unwritten[0])
                self._unwritten.popleft()


def _remember_winner(connection: sqlite3.Connection, record: Record, findings: Findings) -> None:
    search, searched = findings.job.search, findings.outcome.searched
    has_passed = record.result.status == "passed"  # a rematch can still find it wrong
    if search and not search.reused_from and searched and searched.winner and has_passed:
        winner = winners.Winner(searched.winner, record.summary.run_id, record.summary.kernel_us)
        # A search that its budget cut short does not answer for its whole space.
        is_whole = len(searched.attempts) == len(search.configurations)
        space = search.space if is_whole else winner.run_id
        winners.remember(connection, search.subject, space, winner)


def kernel_of_run(reader: Reader, argument: str) -> Source:
    run = reader.run(dtypes.ids_in(argument)[0])  # a call's runs all have the same sources
    name = f"run:{run.summary.run_id}"
    if run.summary.status == "running" and run.summary.tool in ("compare", "tune"):
        raise RequestError(
            f"{name} has not yet found its fastest kernel. Wait for it with get_run."
        )
    if not (source := reader.kernel(run)):
        raise RequestError(
            f"{name} had no one kernel, nor a fastest of several. Use the run_id of a "
            "build_and_test call."
        )
    return source.model_copy(update={"argument": name})


def read_text(reader: Reader, run_id: str, file: str) -> str:
    from .._contracts.messages.examination import TOOL_REPORT  # it would slow every command's start

    first, *others = ids = dtypes.ids_in(run_id)
    run = reader.run(first)
    texts = {"log": reader.log(run)}
    if others:
        _, texts["log"] = dtypes.combine([dtypes.stored(reader, each) for each in ids])
    for part in reader.parts(run):
        if part.role in ("task", "kernel"):
            texts[part.role] = part.text
    binary = TOOL_REPORT, ARCHIVE_FILE
    paths = reader.database.files_of(run.summary.run_id).glob("*")
    files = {each.name: each for each in paths if each.name not in binary and each.is_file()}
    if file in files:
        return files[file].read_text("utf-8", errors="replace")
    if file not in texts:
        choices = suggest(file, [*texts, *files])
        raise RequestError(f"Run {run.summary.run_id} has no text {quote(file)}. {choices}")
    return texts[file]
