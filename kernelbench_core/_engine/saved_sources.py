"""Giving source text a file, so that the `repro` command has something to name."""

import hashlib
from pathlib import Path

from .._models.errors import RequestError
from .._models.job import Source
from .._sources.documents import is_json


class SavedSources:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def name(self, source: Source, sent: str = "") -> Source:
        """A JSON document is saved as it was `sent`, since the source holds only parts of it."""
        if not source.argument:
            text, suffix = (
                (sent, ".json") if is_json(sent) else (source.text, Path(source.main).suffix)
            )
            path = self._folder / f"{digest(text)}{suffix}"
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    path.write_text(text, encoding="utf-8")
            except OSError as error:
                raise RequestError(
                    f"Cannot write {path}: {error.strerror}. Free some space, or set "
                    "KERNELBENCH_HOME to another folder."
                ) from None
            source.argument = str(path)
        return source


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
