"""An engine's side of the run store: recording its runs, and reading earlier ones."""

from pathlib import Path

from .._examining.orders import TOOL_REPORT
from .._models.errors import RequestError, quote, suggest
from .._models.job import Source
from .._models.results import Notice
from .._models.runs import AnyResult
from .._store import winners
from .._store.database import Database, StoreError
from .._store.reading import Filter, Reader
from .._store.records import Record
from .._store.writing import Writer, settle_orphans
from .._verdicts.common import Findings
from .records import against_best


class Archive:
    """Its methods block, so call them off the event loop."""

    def __init__(self, folder: Path) -> None:
        self.database = Database(folder)
        self.reader = Reader(self.database)
        settle_orphans(self.database)
        self._writer = Writer(self.database)

    def close(self) -> None:
        self._writer.close()

    def recall(self, run_id: str) -> tuple[AnyResult, str]:
        """A run's result and log."""
        settle_orphans(self.database)
        return self.reader.result_and_log(self.reader.run(run_id))

    def keep(self, record: Record, findings: Findings) -> None:
        """Adds its standing to the record's result. A fault of the store's is only a warning."""
        result, search, searched = record.result, findings.job.search, findings.outcome.searched
        try:
            if record.contest:
                best = self.reader.fastest(record.contest, Filter())
                result.against_best, sentence = against_best(record, best)
                result.summary += sentence
            self._writer.write(record)
            if search and not search.reused_from and searched and searched.winner:
                is_whole = len(searched.attempts) == len(search.configurations)
                winner = winners.Winner(searched.winner, result.run_id)
                # A search that its budget cut short does not answer for its whole space.
                winners.remember(
                    self.database, search.subject, search.space if is_whole else "", winner
                )
        except StoreError as error:
            result.warnings.append(Notice(code="not_stored", message=str(error)))


def kernel_of_run(reader: Reader, argument: str) -> Source:
    run = reader.run(argument)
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
    run = reader.run(run_id)
    texts = {"log": reader.result_and_log(run)[1]}
    for part in reader.parts(run):
        if part.role in ("task", "kernel"):
            texts[part.role] = part.text
    paths = reader.database.files_of(run.summary.run_id).glob("*")
    files = {each.name: each for each in paths if each.name != TOOL_REPORT}
    if file in files:
        return files[file].read_text("utf-8", errors="replace")
    if file not in texts:
        choices = suggest(file, [*texts, *files])
        raise RequestError(f"Run {run.summary.run_id} has no text {quote(file)}. {choices}")
    return texts[file]
