"""The schema, as the steps that make it. Each takes a database from its position to the next.

Never edit one that has been released: add another, and a fixture under tests/stores. A new tool or
status needs one too, if only an empty one, since an earlier release that shares the store could not
list such a run.
"""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Callable
from typing import Any

_TABLES = """
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        run_id TEXT NOT NULL UNIQUE,
        started_at TEXT NOT NULL,
        server TEXT,
        tool TEXT NOT NULL,
        task TEXT NOT NULL,
        kernel TEXT,
        tag TEXT NOT NULL,
        status TEXT NOT NULL,
        device TEXT,
        dtype TEXT NOT NULL,
        baseline TEXT,
        speedup REAL,
        speedup_low REAL,
        speedup_high REAL,
        subject TEXT,
        contest TEXT,
        kernel_us REAL
    );
    CREATE INDEX runs_by_task ON runs (task);
    CREATE INDEX runs_by_tag ON runs (tag);
    CREATE INDEX runs_by_status ON runs (status);
    CREATE INDEX runs_by_task_and_tag ON runs (task, tag, status);
    CREATE INDEX runs_by_task_and_status ON runs (task, status);
    CREATE INDEX runs_by_tag_and_status ON runs (tag, status);
    CREATE INDEX runs_by_subject ON runs (subject) WHERE contest IS NOT NULL;
    CREATE INDEX runs_by_time ON runs (contest, kernel_us) WHERE contest IS NOT NULL;
    CREATE TABLE details (
        run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        file_bytes INTEGER NOT NULL,
        options TEXT NOT NULL,
        environment TEXT,
        figures TEXT,
        result TEXT NOT NULL,
        log TEXT NOT NULL
    );
    CREATE TABLE snapshots (digest TEXT PRIMARY KEY, snapshot TEXT NOT NULL);
    CREATE TABLE sources (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        position INTEGER NOT NULL,
        role TEXT NOT NULL,
        label TEXT NOT NULL,
        digest TEXT NOT NULL REFERENCES snapshots,
        PRIMARY KEY (run, position)
    );
    CREATE INDEX sources_by_digest ON sources (digest);
    CREATE TABLE winners (
        subject TEXT NOT NULL,
        space TEXT NOT NULL,
        configuration TEXT NOT NULL,
        run_id TEXT NOT NULL,
        kernel_us REAL,
        PRIMARY KEY (subject, space)
    )
    """
_RANKS = """
    ALTER TABLE runs ADD COLUMN ranked_us REAL;
    UPDATE runs SET ranked_us = kernel_us WHERE contest IS NOT NULL;
    DROP INDEX runs_by_time;
    CREATE INDEX runs_by_rank ON runs (contest, ranked_us) WHERE contest IS NOT NULL
"""


def _create_tables(connection: sqlite3.Connection) -> None:
    _run(connection, _TABLES)


def _rank_runs(connection: sqlite3.Connection) -> None:
    """Also moves each run to the contest of the timer that it used, not the one it asked for."""
    _run(connection, _RANKS)
    timed = "SELECT number FROM runs WHERE contest IS NOT NULL"
    for (number,) in connection.execute(timed).fetchall():
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # damaged
            own = connection.execute("SELECT figures, result FROM details WHERE run = ?", [number])
            figures, result = map(json.loads, own.fetchone())
            conditions = figures["conditions"]
            if (used := _timer_used(conditions, result)) == conditions["timer"]:
                continue
            conditions["timer"] = used
            contest = hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()
            for statement, value in (
                ("UPDATE details SET figures = ? WHERE run = ?", json.dumps(figures)),
                ("UPDATE runs SET contest = ? WHERE number = ?", contest[:16]),
            ):
                connection.execute(statement, [value, number])


def _admit_models(_connection: sqlite3.Connection) -> None:
    """Runs may be of `profile_model` and `test_model`."""


def _admit_shipping(_connection: sqlite3.Connection) -> None:
    """Runs may be of `ship`."""


def _timer_used(conditions: dict[str, Any], result: dict[str, Any]) -> str:
    by_case = {each["name"]: each.get("timer") for each in result["cases"]}
    timers = [by_case[name] for name in conditions["timed_cases"]]
    if all(timers):
        return str(timers[0]) if len(set(timers)) == 1 else ",".join(timers)
    # A comparison names its timer only if that was not the one asked for.
    notes = [each["message"] for each in result["warnings"] if each["code"] == "timer_fallback"]
    if conditions["device"] == "cpu" or any("wall times" in each for each in notes):
        return "wall"
    return "events" if notes else str(conditions["timer"])


def _run(connection: sqlite3.Connection, script: str) -> None:
    """`executescript` would end the transaction."""
    for statement in script.split(";"):
        connection.execute(statement)


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [
    _create_tables,
    _rank_runs,
    _admit_models,
    _admit_shipping,
]
