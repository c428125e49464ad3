"""Deleting old runs, which happens only on request."""

import shutil
from datetime import UTC, datetime

from .database import Database

_BATCH_RUNS = 500  # so that other servers can write in between
# The best kernel of each contest stays, and so does whatever is running.
_OLDEST = """
    SELECT run_id, started_at, file_bytes + length(result) + length(log) + (
        SELECT total(length(snapshot)) FROM sources JOIN snapshots USING (digest)
        WHERE sources.run = number
    ) AS size_bytes
    FROM runs JOIN details ON run = number
    WHERE status != 'running' AND number IS NOT (
        SELECT number FROM runs AS rivals WHERE contest = runs.contest ORDER BY kernel_us LIMIT 1
    )
    ORDER BY number LIMIT ?
"""
_UNUSED_SNAPSHOT = """
    DELETE FROM snapshots
    WHERE digest = :digest AND NOT EXISTS (SELECT 1 FROM sources WHERE digest = :digest)
"""


def prune(database: Database, before_s: float, max_bytes: float) -> int:
    """Deletes what started before a Unix time, then the oldest until it fits. Returns how many."""
    before = datetime.fromtimestamp(max(0, before_s), UTC)
    deleted = 0
    while True:
        excess_bytes, doomed = size_bytes(database) - max_bytes, []
        with database.reading() as connection:
            oldest = connection.execute(_OLDEST, [_BATCH_RUNS]).fetchall()
        for run in oldest:
            if excess_bytes > 0 or datetime.fromisoformat(run["started_at"]) < before:
                excess_bytes -= run["size_bytes"]
                doomed.append(run["run_id"])
        if not doomed:
            return deleted
        delete(database, doomed)
        deleted += len(doomed)


def delete(database: Database, run_ids: list[str]) -> None:
    with database.writing() as connection:
        for run_id in run_ids:
            own = "SELECT digest FROM sources JOIN runs ON run = number WHERE run_id = ?"
            digests = connection.execute(own, [run_id]).fetchall()
            connection.execute("DELETE FROM runs WHERE run_id = ?", [run_id])
            connection.executemany(_UNUSED_SNAPSHOT, map(dict, digests))
    for run_id in run_ids:
        shutil.rmtree(database.files_of(run_id), ignore_errors=True)


def size_bytes(database: Database) -> int:
    with database.reading() as connection:
        (file_bytes,) = connection.execute("SELECT total(file_bytes) FROM details").fetchone()
        return database.path.stat().st_size + int(file_bytes)
