"""The database's schema, and transactions on it that several servers can share."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from .._models.errors import RequestError

# Each takes a database from the version that is its position to the next. Never edit one that has
# been released: add another, and a fixture under tests/stores. A new tool or status needs one too,
# if only an empty one, since an earlier release that shares the store could not list such a run.
_MIGRATIONS = [
    """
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
    """,
]
VERSION = len(_MIGRATIONS)

_APPLICATION_ID = int.from_bytes(b"kbmc")
_LOCK_LIMIT_S = 5


class StoreError(RequestError):
    """The store cannot be read or written."""


class Database:
    """It keeps SQLite's rollback journal: a write-ahead log is unsafe in a network home folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "runs.sqlite3"

    def files_of(self, run_id: str) -> Path:
        return self.folder / "files" / run_id

    def reading(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        return self._current("BEGIN")

    def writing(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        """Takes the lock first, since two readers that both go on to write cannot wait for it."""
        return self._current("BEGIN IMMEDIATE")

    @contextlib.contextmanager
    def _current(self, opening: str) -> Iterator[sqlite3.Connection]:
        """The version is read every time, since another release may share the store."""
        while True:
            with self._transaction(opening) as connection:
                if self._version(connection) == VERSION:
                    yield connection
                    return
            self._migrate()

    @contextlib.contextmanager
    def _transaction(self, opening: str) -> Iterator[sqlite3.Connection]:
        with self._explaining():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            connection = sqlite3.connect(self.path, _LOCK_LIMIT_S, isolation_level=None)
            with contextlib.closing(connection), connection:
                connection.row_factory = sqlite3.Row
                if not self.path.stat().st_size:  # it can be set only before the first write
                    connection.execute("PRAGMA auto_vacuum = FULL")  # so pruning gives space back
                connection.executescript(f"PRAGMA foreign_keys = ON; {opening}")
                yield connection

    def _migrate(self) -> None:
        with self._transaction("BEGIN IMMEDIATE") as connection:
            for migration in _MIGRATIONS[self._version(connection) :]:
                for statement in migration.split(";"):
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {VERSION}")

    def _version(self, connection: sqlite3.Connection) -> int:
        version, application, tables = connection.execute(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        if version > VERSION:
            raise StoreError(
                f"{self.path} has format {version}, and this release reads up to {VERSION}. "
                "Upgrade kernelbench-mcp, or set KERNELBENCH_HOME to another folder."
            )
        return int(version)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise StoreError(
                f"Cannot use the run store {self.path}: {error}. Free some space, stop whatever "
                "has locked it, or set KERNELBENCH_HOME to a folder that you can write to."
            ) from None
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # a mistake in a statement of ours
                raise
            raise StoreError(
                f"Cannot read the run store {self.path}: {error}. It was left as it is. Move it "
                "away to start a new one, or set KERNELBENCH_HOME to another folder."
            ) from None
