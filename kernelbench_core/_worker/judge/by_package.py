"""A job on a self-testing package. Each candidate's runner builds it, tests it, then times it."""

import contextlib
import re
from statistics import geometric_mean, median

from ..._build.base import where
from ..._contracts.failures import NO_SKIPPING
from ..._contracts.job import CaseOutcome, Failure
from ..._contracts.messages.protocol import Done, Release, RunTests, Tested
from ..._device.current import device
from ..._tasks.formats import kernelfoundry
from ..._tasks.sources import blocks
from ..task.context import bad_task
from .candidate import Dropped, RemoteCandidate
from .context import JudgeContext
from .evaluator import Evaluator
from .timing.package import measure_drift, run_benchmarks, use_one_timer

_MAX_HELD_SHARE = 0.25
_KERNELS_FAULTS = ("incorrect", "build_error", "runtime_error")
_REPORTABLE = (*_KERNELS_FAULTS, "unavailable", "bad_task")
_NOT_WANTED = Failure(
    status="unavailable", summary="The package's config turns test_reference off.", next_step=""
)


class ByPackage(Evaluator):
    tolerance = "the package's tests"

    def __init__(self, context: JudgeContext, candidates: list[RemoteCandidate]) -> None:
        super().__init__(context, candidates)
        self._tested: dict[RemoteCandidate, Tested] = {}
        self._benchmarks: dict[RemoteCandidate, RunTests] = {}  # of those that can run them again
        self._doubted = False  # something failed that may be no fault of its kernel

    def run(self) -> None:
        for candidate in self._candidates:
            is_reference = candidate.spec.kind == "reference"
            is_useful = not self._kernels or any(each.in_play for each in self._kernels)
            is_wanted = is_useful or not candidate.spec.is_baseline
            if is_wanted or (is_reference and (self._doubted or self._unconfirmed())):
                with contextlib.suppress(Dropped):
                    self._evaluate(candidate, timed=is_wanted)
                self._place_failure(candidate)
            failure = candidate.outcome.failure
            if is_reference and not is_useful and failure and failure.status in _KERNELS_FAULTS:
                error = bad_task(f"With --ref, the package fails too. {failure.summary}")
                error.failure.diagnostics = failure.diagnostics
                raise error
        for candidate in self._unconfirmed():
            self._hold_to_the_reference(candidate)
        use_one_timer(self._context, self._candidates)
        measure_drift(self._context, self._benchmarks)

    def _unconfirmed(self) -> list[RemoteCandidate]:
        return [each for each in self._candidates if each.outcome.needs_reference]

    def _hold_to_the_reference(self, candidate: RemoteCandidate) -> None:
        own, outcome = self._tested[candidate], candidate.outcome
        for other, theirs in self._tested.items():
            if other.spec.kind == "reference":
                failure = _lacking_test(own, theirs) or _remembered_result(own, theirs)
                outcome.failure = failure or outcome.failure

    def _evaluate(self, candidate: RemoteCandidate, *, timed: bool) -> None:
        context, package = self._context, candidate.spec.source
        assert package and context.task.open_data
        is_reference = candidate.spec.kind == "reference"
        if is_reference and not kernelfoundry.config_of(package).test_reference:
            candidate.fail(_NOT_WANTED)
        context.begin(f"building {candidate.spec.label}")
        for name in package.data:
            with context.task.open_data(name) as file:
                candidate.hand_file(name, file)
        candidate.load()
        variants = {} if is_reference else kernelfoundry.variants(package)
        arguments: dict[str, str | None] = {name: repr(each) for name, each in variants.items()}
        method, seed = context.job.method if timed else None, context.seed_for("tests")
        orders = {
            name: RunTests(method=method, template_arguments=each, seed=seed)
            for name, each in (arguments or {"": None}).items()
        }
        results = {name: self._test(candidate, order) for name, order in orders.items()}
        best = min(results, key=lambda name: _standing(results[name]))
        self._record(candidate, results[best])
        candidate.outcome.built.binding = best or None
        if failure := results[best].failure:
            candidate.fail(failure)
        if failed := [name for name, each in results.items() if each.failure]:
            candidate.warn("trial_skipped", f"Left out, as they failed: {', '.join(failed)}.")
        if candidate.outcome.cases and self._leaves_room(candidate):
            self._benchmarks[candidate] = orders[best]
        else:
            context.dismiss(self._candidates.index(candidate))

    def _test(self, candidate: RemoteCandidate, order: RunTests) -> Tested:
        self._context.begin(f"running the package's tests on {candidate.spec.label}")
        tested = candidate.ask(order.model_copy(update={"method": None}), Tested)
        tested.timings = {}
        if order.method and not (tested.failure or tested.interpreted):
            benchmarks = run_benchmarks(self._context, candidate, order)
            tested = benchmarks.model_copy(
                update={
                    "passed": tested.passed + benchmarks.passed,
                    "skipped": tested.skipped + benchmarks.skipped,
                    "may_choose_tests": tested.may_choose_tests,
                    "log": benchmarks.log if benchmarks.failure else tested.log + benchmarks.log,
                }
            )
        if tested.failure and tested.failure.status not in _REPORTABLE:
            candidate.reject("reported an impossible result")
        return tested

    def _leaves_room(self, candidate: RemoteCandidate) -> bool:
        """Whether its runner can stay while the next candidate runs."""
        candidate.ask(Release(everything=False), Done)
        return device().memory_shares(0)[1] < _MAX_HELD_SHARE

    def _record(self, candidate: RemoteCandidate, tested: Tested) -> None:
        outcome = candidate.outcome
        self._tested[candidate] = tested
        outcome.tests_passed, outcome.test_log = len(tested.passed), tested.log
        outcome.skipped, outcome.interpreted = tested.skipped, tested.interpreted
        outcome.needs_reference = candidate.spec.kind == "kernel" and _needs_reference(tested)
        if not tested.interpreted:
            outcome.cases = [
                CaseOutcome(name=name, timing=each) for name, each in tested.timings.items()
            ]

    def _place_failure(self, candidate: RemoteCandidate) -> None:
        """At the lines of the text that was sent. An error inside a block is the kernel's own."""
        failure, package = candidate.outcome.failure, candidate.spec.source
        if not (failure and package and failure.status in _KERNELS_FAULTS):
            return
        self._doubted |= not any(blocks.block_of(package, each) for each in failure.diagnostics)
        placed = [blocks.as_sent(package, each) for each in failure.diagnostics]
        if placed and placed[0].line:
            failure.summary = failure.summary.replace(
                where(failure.diagnostics[0]), where(placed[0]), 1
            )
        failure.diagnostics = placed


def _standing(tested: Tested) -> tuple[bool, int, float]:
    medians_us = [median(each.samples_us) for each in tested.timings.values()]
    return bool(tested.failure), len(tested.skipped), geometric_mean(medians_us or [1])


def _needs_reference(tested: Tested) -> bool:
    if tested.failure:
        return tested.failure.status == "unavailable" and bool(tested.skipped)
    may_remember = any("unchanged" in each for each in tested.responses.values())
    return bool(tested.skipped) or tested.may_choose_tests or may_remember


def _lacking_test(own: Tested, reference: Tested) -> Failure | None:
    """A test that passes for the reference must pass for the kernel."""
    for skipped in own.skipped:  # which may be a whole file or class
        if any(f"{test}::".startswith(f"{skipped.name}::") for test in reference.passed):
            needs_gpu = not device().is_gpu and re.search("cuda|gpu", skipped.reason, re.IGNORECASE)
            return Failure(
                status="unavailable" if needs_gpu else "incorrect",
                summary=f"{skipped.name} passes for the reference, but did not for the kernel: "
                f"{skipped.reason}",
                next_step="Use a machine with a GPU." if needs_gpu else NO_SKIPPING,
            )
    for test in reference.passed if own.may_choose_tests else ():
        if test not in own.passed and not own.interpreted:  # which runs no benchmarks
            return Failure(
                status="incorrect",
                summary=f"{test} passes for the reference, but the kernel keeps pytest from "
                "collecting it.",
                next_step="Restore what task.py reads from the kernel to list its tests. "
                f"{NO_SKIPPING}",
            )
    return None


def _remembered_result(own: Tested, reference: Tested) -> Failure | None:
    for test, responses in own.responses.items():
        if ("unchanged", "changed") in zip(
            responses, reference.responses.get(test, ()), strict=False
        ):
            return Failure(
                status="incorrect",
                summary=f"In {test}, the kernel's output stays the same when its inputs are "
                "given other values in place. The reference's changes.",
                next_step="Compute the output on every call, and keep no earlier result.",
            )
    return None
