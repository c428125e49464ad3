"""Choosing what the baseline `library` calls on a case: the fastest that is installed and right."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from ..._contracts.errors import shorten
from ..._contracts.job import CaseOutcome, Failure, Timing
from ..._contracts.messages.protocol import Done, Prepare, Release
from ..._contracts.results import LibraryResult
from ..._contracts.statistics import rounded
from ..._tasks.formats import libraries
from ..reference.answers import Reference
from ..reference.fresh_inputs import FreshInputs
from .candidate import RemoteCandidate
from .checking.inspection import attempt
from .context import JudgeContext
from .timing.case import CaseTimer
from .timing.rounds import Rounds
from .trial import Criteria, Trial

_CHECKED_CALLS = 2  # the second shows a set-up that read more than the constants
_SCREENING = {"budget_s": 0.1, "min_samples": 10, "max_samples": 16, "min_tiny_samples": 0}
_MAX_REASON_CHARS = 300
_INTERPRETED = Failure(
    status="unavailable", summary="Its Triton code cannot be timed without a GPU.", next_step=""
)


@dataclass
class _Tried:
    name: str
    failure: Failure | None
    timing: Timing | None


@dataclass
class LibraryChooser:
    context: JudgeContext
    reference: Reference
    criteria: Criteria
    case: str
    order: Prepare
    fresh_inputs: Callable[[], FreshInputs]  # each holds the same constants

    def choose(self, candidate: RemoteCandidate) -> str | None:
        """None leaves it to `torch.compile`. One that was asked for by name fails instead."""
        with self.context.blaming_task("Loading the task"):
            offered = libraries.validated(self.reference.problem.libraries)
        names = [candidate.spec.library] if candidate.spec.library else list(offered)
        tried = [self._try(candidate, name, is_timed=len(names) > 1) for name in names]
        right = [each for each in tried if not each.failure]
        times_us = _comparable_times_us(right)
        fastest = min(right, key=lambda each: times_us.get(each.name, 0), default=None)
        candidate.outcome.libraries += [
            LibraryResult(
                case=self.case,
                name=each.name,
                status=each.failure.status if each.failure else "passed",
                used=each is fastest,
                time_us=times_us.get(each.name),
                summary=shorten(each.failure.summary, _MAX_REASON_CHARS) if each.failure else None,
            )
            for each in tried
        ]
        if candidate.spec.library and (failure := tried[0].failure):
            candidate.fail(failure)
        if not tried or fastest is not tried[-1]:
            self._undo_libraries(candidate)
        return fastest.name if fastest else None

    def _try(self, candidate: RemoteCandidate, name: str, *, is_timed: bool) -> _Tried:
        context = self.context
        for earlier in candidate.outcome.libraries:
            if earlier.name == name and earlier.status == "timeout":  # once is long enough
                summary = f"It ran out of time on case {earlier.case}."
                return _Tried(name, Failure(status="timeout", summary=summary, next_step=""), None)
        context.begin(f"checking the library {name} on case {self.case}")
        self._undo_libraries(candidate)
        case, warnings = CaseOutcome(name=self.case), context.warnings.copy()
        with candidate.at_no_risk(context.job.timeout_s) as risk:
            candidate.case = case
            if not candidate.loaded:
                candidate.load()
            candidate.construct(self.order.model_copy(update={"library": name}))
            self._check(candidate)
            if is_timed:
                self._time(candidate)
        context.warnings[:] = warnings  # the one that is used is timed again
        if risk.failure and (risk.failure.status == "timeout" or risk.interpreted):
            candidate.replace_runner()
        return _Tried(name, risk.failure, case.timing)

    def _check(self, candidate: RemoteCandidate) -> None:
        """On the inputs that it is timed on. How it treats any others costs the kernel nothing."""
        context, inputs = self.context, self.fresh_inputs()
        for number in range(_CHECKED_CALLS):
            name, seed = f"case {self.case}", context.seed_for("library", number)
            drawn, _ = inputs.next()
            trial = Trial(context, self.reference, self.criteria, name, drawn, seed, "timed")
            trial.checks_state = False
            fault = attempt(trial, candidate)
            trial.take_back()
            if fault:
                candidate.fail(fault.failure(trial))
            if candidate.outcome.interpreted:
                candidate.fail(_INTERPRETED)

    def _time(self, candidate: RemoteCandidate) -> None:
        assert self.context.job.method
        method = self.context.job.method.model_copy(update=_SCREENING)
        setting = self.context, self.reference, self.criteria, [candidate], self.case
        CaseTimer(Rounds(*setting, self.fresh_inputs(), method)).run()

    def _undo_libraries(self, candidate: RemoteCandidate) -> None:
        """A runner keeps the libraries that it has warmed up, unless one broke it or changed torch.

        That would decide the next one's result and time.
        """
        with candidate.at_no_risk(self.context.job.timeout_s):
            if not candidate.loaded:
                candidate.load()
            if candidate.ask(Release(everything=False), Done).is_reusable:
                return
        candidate.replace_runner()


def _comparable_times_us(right: list[_Tried]) -> dict[str, float]:
    """One that waits for the device has only wall times, so then all are held to those."""
    timings = {each.name: each.timing for each in right if each.timing}
    is_mixed = len({each.timer for each in timings.values()}) > 1
    return {
        name: rounded(statistics.median(each.wall_samples_us if is_mixed else each.samples_us))
        for name, each in timings.items()
    }
