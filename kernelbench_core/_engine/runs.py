"""Runs in progress and recently finished, held in memory."""

import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from .._models.errors import RequestError, nearest, quote
from .._models.job import Failure, Outcome
from .._models.results import BenchmarkVerdict, Comparison, Row, RunReport, Verdict
from .._verdicts.common import Findings
from .._verdicts.size import MAX_REPLY_BYTES, fit, size_bytes, without_lists
from .._verdicts.traces import has_traces
from .._version import __version__
from .commands import Command

R = TypeVar("R", bound=Verdict | BenchmarkVerdict | Comparison, covariant=True)
ProgressCallback = Callable[[float, str], Awaitable[None]]

MAX_UNFINISHED_RUNS = 256
MAX_KEPT_RUNS = 500
_LOG_END_CHARS = 32_000  # a long log keeps this much of its start, and of its end
_HEARTBEAT_S = 2


class Log:
    """Append-only, so that offsets stay valid. The end of a flood appears when the run is over."""

    def __init__(self) -> None:
        self.text = ""
        self._held_back = ""
        self._overflow_chars = 0

    def write(self, text: str) -> None:
        room = max(0, _LOG_END_CHARS - len(self.text))
        self.text += text[:room]
        self._overflow_chars += len(text[room:])
        self._held_back = (self._held_back + text[room:])[-_LOG_END_CHARS:]

    def close(self, last_words: str) -> None:
        if left_out := self._overflow_chars - len(self._held_back):
            self.text += f"\n[{left_out:,} characters left out]\n"
        self.text += self._held_back + last_words
        self._held_back = ""


class Run(Generic[R]):
    def __init__(
        self, key: str, command: Command, report: Callable[[Findings], R], *, compact: bool
    ) -> None:
        self.id = secrets.token_hex(4)
        self.key, self.job = key, command.job
        self.scope = anyio.CancelScope()
        self.log = Log()
        self.rows: list[Row] = []
        self.findings: Findings | None = None  # kept only where trace lines can be made of it
        self._command, self._report, self._compact = command, report, compact
        self._whole_offset: int | None = None  # where the log has the whole of a cut result
        self._started = time.monotonic()
        self._phase = "queued"
        self._changed = anyio.Event()
        self._result: R | None = None

    @property
    def finished(self) -> bool:
        return self._result is not None

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def begin(self, phase: str) -> None:
        self._phase = phase
        self.write(f"[{self.elapsed_s:.3f} s] {phase}\n")
        self._announce()

    def write(self, output: str) -> None:
        if not self.finished:
            self.log.write(output)

    def finish(self, outcome: Outcome) -> None:
        findings = self._findings(outcome)
        whole = self._report(findings)
        self.rows = self._command.rows(findings)
        self.findings = findings if has_traces(self.job) else None
        self.log.close(f"[{self.elapsed_s:.3f} s] {whole.status}\n")
        self._result = fit(whole, len(self.log.text)) if self._compact else whole
        if self._result is not whole:
            self._whole_offset = len(self.log.text)
            self.log.text += whole.model_dump_json(exclude_none=True) + "\n"
        self._announce()

    def result(self) -> R:
        if self._result is not None:
            return self._result
        running = Failure(
            status="running",
            summary=f"Still {self._phase} after {self.elapsed_s:.0f} s.",
            next_step=f"Call get_run with run_id '{self.id}' to wait, or cancel_run to stop it.",
        )
        result = self._report(self._findings(Outcome(failure=running)))
        return fit(result, None) if self._compact else result

    async def wait(self, wait_s: float, progress: ProgressCallback | None) -> R:
        with anyio.move_on_after(wait_s):
            while not self.finished:
                changed = self._changed
                if progress:
                    await progress(self.elapsed_s, self._phase)
                with anyio.move_on_after(_HEARTBEAT_S):
                    await changed.wait()
        return self.result()

    def report(self, log_offset: int) -> RunReport:
        """The result, and as much of the log as fits beside it."""
        result, text = self.result(), self.log.text
        if self._whole_offset is not None and log_offset >= self._whole_offset:
            result = without_lists(result)
        report = RunReport(run_id=self.id, status=result.status, result=result)
        page_chars = MAX_REPLY_BYTES - size_bytes(report) if self._compact else len(text)
        while True:
            report.log = text[log_offset : log_offset + page_chars]
            end = min(log_offset, len(text)) + len(report.log)
            report.next_log_offset = end if end < len(text) or not self.finished else None
            if not (self._compact and report.log) or size_bytes(report) < MAX_REPLY_BYTES:
                return report
            page_chars = page_chars * 7 // 8  # escapes and non-ASCII letters take several bytes

    def _findings(self, outcome: Outcome) -> Findings:
        fields = {
            "run_id": self.id,
            "elapsed_s": round(self.elapsed_s, 3),
            "tag": self._command.request.tag,
            "version": __version__,
            "repro": str(self._command),
        }
        return Findings(self.job, outcome, fields)

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


AnyRun = Run[Verdict | BenchmarkVerdict | Comparison]


class Runs:
    def __init__(self) -> None:
        self._runs: dict[str, AnyRun] = {}

    def add(self, run: AnyRun) -> None:
        finished = [each for each in self._runs.values() if each.finished]
        if len(self._runs) - len(finished) >= MAX_UNFINISHED_RUNS:
            raise RequestError(
                f"{MAX_UNFINISHED_RUNS} runs are already waiting. Let some finish, or cancel them."
            )
        for old in finished[:-MAX_KEPT_RUNS]:
            del self._runs[old.id]
        self._runs[run.id] = run

    def unfinished(self, key: str) -> AnyRun | None:
        candidates = (run for run in self._runs.values() if run.key == key)
        return next(
            (run for run in candidates if not (run.finished or run.scope.cancel_called)), None
        )

    def get(self, run_id: str) -> AnyRun:
        run_id = run_id.strip().removeprefix("run:")
        if run := self._runs.get(run_id):
            return run
        guess = nearest(run_id, self._runs)
        raise RequestError(
            f"Unknown run {quote(run_id)}. "
            + (f"Did you mean {guess!r}? " if guess else "")
            + f"A server remembers its last {MAX_KEPT_RUNS} runs, until it stops."
        )
