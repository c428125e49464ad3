"""Making a package's benchmarks comparable, though each candidate runs them all on its own."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from statistics import median

from ...._contracts import notices
from ...._contracts.job import Timing
from ...._contracts.messages.protocol import Response, RunTests, Tested
from ...._contracts.requests import MAX_SAMPLES
from ..candidate import RemoteCandidate
from ..context import JudgeContext

_FURTHER_PASSES = 2
_FURTHER_BUDGET_SHARE = 0.25
# A further pass is given up after this long, and this many times as long as the first took.
_GRACE_S, _GRACE_FACTOR = 5, 5


class Benchmarks:
    """One candidate's. Only the first pass over them can fail it, or gives its samples."""

    def __init__(self, context: JudgeContext, candidate: RemoteCandidate, order: RunTests) -> None:
        self._context, self._candidate, self._order = context, candidate, order
        self._further: list[dict[str, Timing]] = []
        self._limit_s = 0.0

    def run(self) -> Tested:
        start = time.monotonic()
        with self._alone():
            tested = self._candidate.ask(self._order, Tested)
        self._limit_s = _GRACE_S + _GRACE_FACTOR * (time.monotonic() - start)
        if not all(map(_is_plausible, tested.timings.values())):
            self._candidate.reject("reported an impossible result")
        return tested

    def responses(self) -> dict[tuple[str, str], Response]:
        """By benchmark and output. It comes last, since the runner may not survive it."""
        tested = self._again(asks_responses=True)
        by_test = tested.responses.items() if tested else ()
        return {(test, name): each for test, found in by_test for name, each in found.items()}

    def time_again(self) -> None:
        method = self._order.method
        assert method
        shorter = method.model_copy(update={"budget_s": _FURTHER_BUDGET_SHARE * method.budget_s})
        tested = self._again(method=shorter)
        if not (tested and all(map(_is_plausible, tested.timings.values()))):
            return
        self._further.append(tested.timings)
        for name, first in _timings(self._candidate):
            medians_us = [
                median(each.samples_us if each.timer == first.timer else each.wall_samples_us)
                for each in (first, *(found[name] for found in self._further if name in found))
                if first.timer in (each.timer, "wall")
            ]
            first.drift = math.log(max(medians_us) / min(medians_us))

    def _again(self, **changes: object) -> Tested | None:
        with self._alone():
            order = self._order.model_copy(update=changes)
            with self._candidate.at_no_risk(self._limit_s):
                return self._candidate.ask(order, Tested)
            self._candidate.dismiss()
            return None

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        context, label = self._context, self._candidate.spec.label
        with context.device_to_itself():
            context.begin(f"running the package's benchmarks on {label}")
            context.suspend_spares()
            yield


def measure_drift(sides: Sequence[Benchmarks]) -> None:
    """Short passes in turn show how far each time moves while the other candidates are timed."""
    for side in [*sides] * _FURTHER_PASSES:
        side.time_again()


def use_one_timer(context: JudgeContext, candidates: Sequence[RemoteCandidate]) -> None:
    """Where one candidate's benchmark has only wall time, all are compared by that."""
    timings = [pair for each in candidates for pair in _timings(each)]
    timers = {(name, timing.timer) for name, timing in timings}
    for name, timing in timings:
        if sum(name == other for other, _ in timers) > 1:
            timing.timer, timing.samples_us = "wall", timing.wall_samples_us
            context.note(notices.wall_stood_in("not every side could be timed on the device"))


def _timings(candidate: RemoteCandidate) -> Iterator[tuple[str, Timing]]:
    return ((case.name, case.timing) for case in candidate.outcome.cases if case.timing)


def _is_plausible(timing: Timing) -> bool:
    both = timing.samples_us, timing.wall_samples_us
    return not timing.drift and all(
        0 < len(each) <= MAX_SAMPLES and 0 < min(each) <= max(each) < 1e12 for each in both
    )
