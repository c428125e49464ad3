"""Making a package's benchmarks comparable, though each candidate runs them all on its own."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from ...._contracts import notices
from ...._contracts.job import Method, Timing
from ...._contracts.messages.protocol import RunTests, SuspendSpares, Tested
from ...._contracts.requests import MAX_SAMPLES
from ..candidate import Dropped, RemoteCandidate
from ..context import JudgeContext

_FURTHER_PASSES = 2
_FURTHER_BUDGET_SHARE = 0.25


def run_benchmarks(context: JudgeContext, candidate: RemoteCandidate, order: RunTests) -> Tested:
    context.begin(f"running the package's benchmarks on {candidate.spec.label}")
    context.scheduler.send(SuspendSpares(suspended=True))
    try:
        tested = candidate.ask(order, Tested)
    finally:
        context.scheduler.send(SuspendSpares(suspended=False))
    if not all(map(_is_plausible, tested.timings.values())):
        candidate.reject("reported an impossible result")
    return tested


def use_one_timer(context: JudgeContext, candidates: Sequence[RemoteCandidate]) -> None:
    """Where one candidate's benchmark has only wall time, all are compared by that."""
    timings = [pair for each in candidates for pair in _timings(each)]
    timers = {(name, timing.timer) for name, timing in timings}
    for name, timing in timings:
        if sum(name == other for other, _ in timers) > 1:
            timing.timer, timing.samples_us = "wall", timing.wall_samples_us
            context.note(notices.wall_stood_in("not every side could be timed on the device"))


def measure_drift(context: JudgeContext, orders: Mapping[RemoteCandidate, RunTests]) -> None:
    """Short passes in turn show how far each time moves while the other candidates are timed."""
    passes: dict[RemoteCandidate, list[Tested]] = {each: [] for each in orders}
    for candidate, order in [*orders.items()] * _FURTHER_PASSES:
        if candidate.in_play and order.method:
            shorter = order.model_copy(update={"method": _shortened(order.method)})
            with contextlib.suppress(Dropped), candidate.free_of_charge(context.job.timeout_s):
                passes[candidate].append(run_benchmarks(context, candidate, shorter))
    for candidate, further in passes.items():
        for name, first in _timings(candidate):
            timings = [first, *(each.timings[name] for each in further if name in each.timings)]
            medians_us = [
                median(each.samples_us if each.timer == first.timer else each.wall_samples_us)
                for each in timings
                if first.timer in (each.timer, "wall")
            ]
            first.drift = math.log(max(medians_us) / min(medians_us))


def _shortened(method: Method) -> Method:
    return method.model_copy(update={"budget_s": _FURTHER_BUDGET_SHARE * method.budget_s})


def _timings(candidate: RemoteCandidate) -> Iterator[tuple[str, Timing]]:
    return ((case.name, case.timing) for case in candidate.outcome.cases if case.timing)


def _is_plausible(timing: Timing) -> bool:
    both = timing.samples_us, timing.wall_samples_us
    return not timing.drift and all(
        0 < len(each) <= MAX_SAMPLES and 0 < min(each) <= max(each) < 1e12 for each in both
    )
