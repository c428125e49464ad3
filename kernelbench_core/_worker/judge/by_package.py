"""A job on a self-testing package. Each candidate's runner builds it, tests it, then times it."""

import contextlib
from statistics import geometric_mean, median

from ..._contracts.job import CaseOutcome, Failure
from ..._contracts.messages.protocol import Done, Release, RunTests, Tested
from ..._device.current import device
from ..._tasks.formats import kernelfoundry
from ..._tasks.sources import blocks
from ..task.context import bad_task
from ..task.placing import place_as_sent
from .candidate import Dropped, RemoteCandidate
from .checking.package import PackageRun, hold_to_reference
from .context import JudgeContext
from .evaluator import Evaluator
from .timing.package import Benchmarks, measure_drift, use_one_timer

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
        self._runs: dict[RemoteCandidate, PackageRun] = {}
        self._waiting: dict[RemoteCandidate, Benchmarks] = {}  # for their further passes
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
        use_one_timer(self._context, self._candidates)
        measure_drift(list(self._waiting.values()))
        self._ask_responses()
        references = [run for each, run in self._runs.items() if each.spec.kind == "reference"]
        for candidate in self._unconfirmed():
            candidate.outcome.needs_reference = True
            for reference in references:
                hold_to_reference(candidate, self._runs[candidate], reference)

    def _ask_responses(self) -> None:
        """The reference's come last, since they matter only beside a kernel's that are in doubt."""
        for candidate in sorted(self._waiting, key=lambda each: each.spec.kind == "reference"):
            is_in_doubt = any(each.may_remember for each in self._runs.values())
            if candidate.spec.kind == "kernel" or is_in_doubt:
                self._runs[candidate].responses = self._waiting[candidate].responses()

    def _unconfirmed(self) -> list[RemoteCandidate]:
        runs = self._runs.items()
        return [each for each, run in runs if each.spec.kind == "kernel" and run.needs_reference]

    def _evaluate(self, candidate: RemoteCandidate, *, timed: bool) -> None:
        context, package = self._context, candidate.spec.source
        assert package
        is_reference = candidate.spec.kind == "reference"
        if is_reference and not kernelfoundry.config_of(package).test_reference:
            candidate.fail(_NOT_WANTED)
        context.begin(f"building {candidate.spec.label}")
        candidate.load()
        variants = {} if is_reference else kernelfoundry.variants(package)
        arguments: dict[str, str | None] = {name: repr(each) for name, each in variants.items()}
        results = {
            name: self._test(candidate, each, timed=timed)
            for name, each in (arguments or {"": None}).items()
        }
        best = min(results, key=lambda name: _standing(results[name][0]))
        tested, benchmarks = results[best]
        self._record(candidate, tested)
        candidate.outcome.built.binding = best or None
        if tested.failure:
            candidate.fail(tested.failure)
        if failed := [name for name, (each, _) in results.items() if each.failure]:
            candidate.warn("trial_skipped", f"Left out, as they failed: {', '.join(failed)}.")
        if benchmarks and self._leaves_room(candidate):
            self._waiting[candidate] = benchmarks
            return
        if benchmarks:
            self._runs[candidate].responses = benchmarks.responses()
        context.dismiss(self._candidates.index(candidate))

    def _test(
        self, candidate: RemoteCandidate, template_arguments: str | None, *, timed: bool
    ) -> tuple[Tested, Benchmarks | None]:
        context, benchmarks = self._context, None
        order = RunTests(template_arguments=template_arguments, seed=context.seed_for("tests"))
        context.begin(f"running the package's tests on {candidate.spec.label}")
        tested = candidate.ask(order, Tested)
        tested.timings = {}
        if timed and context.job.method and not (tested.failure or tested.interpreted):
            order.method = context.job.method
            both = (benchmarks := Benchmarks(context, candidate, order)).run()
            both.passed[:0], both.skipped[:0] = tested.passed, tested.skipped
            both.may_choose_tests = tested.may_choose_tests  # the tests have imported it since
            both.log = both.log if both.failure else tested.log + both.log
            tested = both
        if tested.failure and tested.failure.status not in _REPORTABLE:
            candidate.reject("reported an impossible result")
        return tested, benchmarks if tested.timings else None

    def _leaves_room(self, candidate: RemoteCandidate) -> bool:
        """Whether its runner can stay while the next candidate runs."""
        candidate.ask(Release(everything=False), Done)
        return device().memory_shares(0)[1] < _MAX_HELD_SHARE

    def _record(self, candidate: RemoteCandidate, tested: Tested) -> None:
        outcome = candidate.outcome
        self._runs[candidate] = PackageRun(tested)
        outcome.tests_passed, outcome.test_log = len(tested.passed), tested.log
        outcome.skipped, outcome.interpreted = tested.skipped, tested.interpreted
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
        place_as_sent(failure, package)


def _standing(tested: Tested) -> tuple[bool, int, float]:
    medians_us = [median(each.samples_us) for each in tested.timings.values()]
    return bool(tested.failure), len(tested.skipped), geometric_mean(medians_us or [1])
