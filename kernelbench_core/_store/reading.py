"""Finding stored runs."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import ValidationError

from .._models.errors import RequestError, nearest, quote
from .._models.job import Source
from .._models.profiles import Profile
from .._models.runs import RESULTS, AnyResult, RunSummary
from .._models.tuning import Tuning
from .database import Database, StoreError
from .records import Figures, Part

_COLUMNS = ", ".join(name for name in RunSummary.model_fields if name != "summary")
_SELECT = f"""
    SELECT number, contest, figures, json_extract(result, '$.summary') AS summary, {_COLUMNS}
    FROM runs JOIN details ON run = number
"""
_RECENT_RUNS, _RECENT_CONTESTS = 2000, 8
_EXPORT_PAGE_RUNS = 50  # a reader holds writers up, so none lasts long


@dataclass(frozen=True)
class Filter:
    """An empty field lets everything through."""

    task: str = ""
    tag: str = ""
    status: str = ""

    @property
    def values(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    @property
    def condition(self) -> str:
        return " AND ".join(f"{name} = :{name}" for name in self.values) or "TRUE"


@dataclass(frozen=True)
class StoredRun:
    number: int  # in order of starting
    summary: RunSummary
    contest: str | None
    figures: Figures | None

    @classmethod
    def of(cls, row: sqlite3.Row) -> "StoredRun":
        figures = row["figures"] and Figures.model_validate_json(row["figures"])
        return cls(row["number"], RunSummary.model_validate(dict(row)), row["contest"], figures)


class Reader:
    def __init__(self, database: Database) -> None:
        self.database = database

    def run(self, run_id: str) -> StoredRun:
        run_id = bare_id(run_id)
        if rows := run_id.isascii() and self._rows(f"{_SELECT} WHERE run_id = ?", [run_id]):
            return StoredRun.of(rows[0])
        recent = self._rows("SELECT run_id FROM runs ORDER BY number DESC LIMIT ?", [_RECENT_RUNS])
        guess = nearest(run_id, (each for (each,) in recent))
        raise RequestError(
            f"Unknown run {quote(run_id)}. "
            + (f"Did you mean {guess!r}? " if guess else "")
            + "history lists the runs that are stored."
        )

    def result(self, run: StoredRun) -> AnyResult:
        run_id = run.summary.run_id
        try:
            result = RESULTS[run.summary.tool].model_validate_json(self._details(run)["result"])
        except ValidationError:
            raise StoreError(
                f"Run {run_id} was stored by a later release. Upgrade kernelbench-mcp to read it."
            ) from None
        if isinstance(result, Profile | Tuning):  # the store may have been moved
            folder = self.database.files_of(run_id)
            result.files = {name: str(folder / name) for name in result.files}
        return result

    def log(self, run: StoredRun) -> str:
        return str(self._details(run)["log"])

    def parts(self, run: StoredRun) -> list[Part]:
        rows = self._rows(
            "SELECT role, label, snapshot FROM sources JOIN snapshots USING (digest) "
            "WHERE run = ? ORDER BY position",
            [run.number],
        )
        return [Part(role, label, Source.model_validate_json(text)) for role, label, text in rows]

    def kernel(self, run: StoredRun) -> Source | None:
        return next((each.source for each in self.parts(run) if each.role == "kernel"), None)

    def count(self, only: Filter) -> int:
        return int(
            self._rows(f"SELECT count(*) FROM runs WHERE {only.condition}", only.values)[0][0]
        )

    def newest(self, only: Filter, limit: int, offset: int = 0) -> list[StoredRun]:
        page = (
            f"SELECT number FROM runs WHERE {only.condition} "
            "ORDER BY number DESC LIMIT :limit OFFSET :offset"
        )
        rows = self._rows(
            f"{_SELECT} WHERE number IN ({page}) ORDER BY number DESC",
            only.values | {"limit": limit, "offset": offset},
        )
        return list(map(StoredRun.of, rows))

    def fastest(self, contest: str, only: Filter) -> StoredRun | None:
        winner = (
            f"SELECT number FROM runs INDEXED BY runs_by_time WHERE contest = :contest AND "
            f"{only.condition} ORDER BY kernel_us LIMIT 1"
        )
        rows = self._rows(
            f"{_SELECT} WHERE number = ({winner})", only.values | {"contest": contest}
        )
        return StoredRun.of(rows[0]) if rows else None

    def champions(self, only: Filter, limit: int) -> list[StoredRun]:
        """The fastest run of each of the contests entered last. Loosened ones come after."""
        if only.status not in ("", "passed"):
            return []
        rows = self._rows(
            f"SELECT contest FROM runs WHERE +contest IS NOT NULL AND {only.condition} "
            "ORDER BY number DESC LIMIT :limit",
            only.values | {"limit": _RECENT_RUNS},
        )
        contests = list(dict.fromkeys(contest for (contest,) in rows))[:_RECENT_CONTESTS]
        found = [run for contest in contests if (run := self.fastest(contest, only))]
        return sorted(found, key=lambda run: bool(run.figures and run.figures.is_loosened))[:limit]

    def tasks(self) -> list[str]:
        return [task for (task,) in self._rows("SELECT DISTINCT task FROM runs", [])]

    def oldest_first(self, only: Filter) -> Iterator[StoredRun]:
        after = 0
        while rows := self._rows(
            f"{_SELECT} WHERE number > :after AND {only.condition} ORDER BY number LIMIT :limit",
            only.values | {"after": after, "limit": _EXPORT_PAGE_RUNS},
        ):
            yield from map(StoredRun.of, rows)
            after = rows[-1]["number"]

    def whole(self, run: StoredRun) -> dict[str, Any]:
        details = self._details(run)
        documents = ("options", "environment", "result")
        sources = [
            {"role": each.role, "label": each.label, **each.source.model_dump(include=_EXPORTED)}
            for each in self.parts(run)
        ]
        return {
            **run.summary.model_dump(),
            **{name: json.loads(details[name] or "null") for name in documents},
            "sources": sources,
            "log": details["log"],
        }

    def _details(self, run: StoredRun) -> sqlite3.Row:
        if rows := self._rows("SELECT * FROM details WHERE run = ?", [run.number]):
            return rows[0]
        raise RequestError(f"Run {run.summary.run_id} has just been pruned. Ask again.")

    def _rows(self, query: str, values: list[Any] | dict[str, Any]) -> list[sqlite3.Row]:
        with self.database.reading() as connection:
            return connection.execute(query, values).fetchall()


_EXPORTED = {"main", "entry", "files"}


def bare_id(run_id: str) -> str:
    return run_id.strip().removeprefix("run:")
