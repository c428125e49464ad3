"""Deleting old runs, which happens only on request."""

import shutil
from datetime import UTC, datetime

from .database import Database

_BATCH_RUNS = 500  # so that other servers can write in between
# The best kernel of each contest stays, and so does whatever is running.
_OLDEST = """
    SELECT number, run_id, started_at, file_bytes + length(result) + length(log) + (
        SELECT total(length(snapshot)) FROM sources JOIN snapshots USING (digest)
        WHERE sources.run = number
    ) AS size_bytes
    FROM runs JOIN details ON run = number
    WHERE status != 'running' AND number IS NOT (
        SELECT number FROM runs AS rivals WHERE contest = runs.contest ORDER BY kernel_us LIMIT 1
    )
    ORDER BY number LIMIT ?
"""


def prune(database: Database, before_s: float, max_bytes: float) -> int:
    """Deletes what started before a Unix time, then the oldest until it fits. Returns how many."""
    before = datetime.fromtimestamp(max(0, before_s), UTC)
    deleted = 0
    while True:
        excess_bytes, doomed = size_bytes(database) - max_bytes, []
        with database.writing() as connection:
            for run in connection.execute(_OLDEST, [_BATCH_RUNS]).fetchall():
                if excess_bytes > 0 or datetime.fromisoformat(run["started_at"]) < before:
                    connection.execute("DELETE FROM runs WHERE number = ?", [run["number"]])
                    excess_bytes -= run["size_bytes"]
                    doomed.append(run["run_id"])
            connection.execute(
                "DELETE FROM snapshots WHERE digest NOT IN (SELECT digest FROM sources)"
            )
        if not doomed:
            return deleted
        deleted += len(doomed)
        for run_id in doomed:
            shutil.rmtree(database.files_of(run_id), ignore_errors=True)


def size_bytes(database: Database) -> int:
    with database.reading() as connection:
        (file_bytes,) = connection.execute("SELECT total(file_bytes) FROM details").fetchone()
        return database.path.stat().st_size + int(file_bytes)
