"""The winners of searches. They are small, and outlive the pruning of their runs."""

import json
from typing import NamedTuple

from .._models.space import Configuration
from .database import Database


class Winner(NamedTuple):
    configuration: Configuration
    run_id: str


def remember(database: Database, subject: str, space: str, winner: Winner) -> None:
    with database.writing() as connection:
        connection.execute(
            "INSERT OR REPLACE INTO winners VALUES (?, ?, ?, ?)",
            [subject, space, json.dumps(winner.configuration), winner.run_id],
        )


def recall(database: Database, subject: str, space: str | None) -> Winner | None:
    """With no `space`, that of the latest search."""
    with database.reading() as connection:
        row = connection.execute(
            "SELECT configuration, run_id FROM winners WHERE subject = :subject "
            "AND (:space IS NULL OR space = :space) ORDER BY rowid DESC",
            {"subject": subject, "space": space},
        ).fetchone()
    return Winner(json.loads(row["configuration"]), row["run_id"]) if row else None
