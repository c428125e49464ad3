"""A job on a task with a reference: load everything, then check and time each case in turn."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial

import torch

from ..._build.base import CaseTooLarge
from ..._contracts.advice import launches_by_hand
from ..._contracts.failures import JobFailed
from ..._contracts.job import CaseOutcome, Job
from ..._contracts.messages.protocol import Prepare
from ..._contracts.tolerance import Rule
from ..._device.current import device
from ..._device.tensors.settings import seed_for_import, set_precision
from ..._tasks.formats import load_task
from ..._tasks.formats.base import Case, Origin, Problem
from ..reference.answers import Reference
from ..reference.fresh_inputs import FreshInputs
from ..reference.work import describe_work
from ..task.context import bad_task
from ..task.cpu_limits import too_large_for_cpu
from .candidate import Dropped, RemoteCandidate
from .checking.case import CaseChecker
from .context import JudgeContext
from .evaluator import Evaluator
from .libraries import LibraryChooser
from .limits.probing import Prober
from .limits.sizes import other_sizes
from .timing.case import CaseTimer
from .timing.rounds import Rounds
from .trial import Criteria, Trial

_MAX_CASES_WITH_GUARD_PAGES = 6


@dataclass(frozen=True)
class PassedCase:
    """What it takes to set up again a case that the kernel has passed."""

    case: Case
    order: Prepare
    criteria: Criteria
    size_bytes: int
    needs_copied_weights: bool


class ByReference(Evaluator):
    def __init__(self, context: JudgeContext, candidates: list[RemoteCandidate]) -> None:
        super().__init__(context, candidates)
        self._under_test = self._kernels or candidates  # without one, it measures the baselines
        self._constant_cases: list[bool] = []
        self._passed: list[PassedCase] = []

    def run(self) -> None:
        context = self._context
        context.begin("loading the task")
        floats = set_precision(context.job.setup.dtype)  # first, as in a runner: a task may differ
        seed_for_import()
        with context.blaming_task("Loading the task"):
            cases = load_task(context.job.setup, context.task)
        # Untimed cases are the small, awkward ones, where most bugs show soonest.
        for index, case in sorted(enumerate(cases), key=lambda each: each[1].timed):
            if not any(each.can_run for each in self._under_test):
                return
            try:
                self._run_case(index, case, floats)
            except CaseTooLarge as error:
                for candidate in self._candidates:
                    candidate.skip(case.name, error.failure.summary)
            for candidate in self._candidates:
                candidate.case, candidate.needs_copied_weights = None, False
                candidate.unkept_state = None
        # One such case, like a softmax over one column, is a fair corner. All of them are not.
        if self._constant_cases and all(self._constant_cases):
            raise bad_task(
                "The reference gives the same output whatever its inputs, so a kernel that "
                "returns a constant would be right."
            )
        if self._passed and self._kernels[0].in_play:
            self._probe_limits(self._kernels[0], floats)

    def _run_case(self, index: int, case: Case, floats: torch.dtype | None) -> None:
        context, job = self._context, self._context.job
        context.begin(f"setting up case {case.name}")
        seed_for_import()
        with context.blaming_task(f"Setting up case {case.name}"):
            problem = case.open(floats)
        origin = problem.origin if job.tolerance == "origin" else None
        criteria = _criteria(job, problem, origin)
        self.tolerance = str(criteria)
        kernels = [each for each in self._candidates if each.spec.kind == "kernel"]
        if not device().is_gpu and (
            reason := too_large_for_cpu(problem, is_model=job.setup.use != "task")
        ):
            for candidate in kernels:  # importing still finds syntax and compiler errors
                with contextlib.suppress(Dropped):
                    self._load(candidate)
            raise CaseTooLarge(reason, "")
        reference = Reference(context, problem, origin, floats)

        def prepare() -> Prepare:
            seed, on_host = reference.weights_seed, reference.built_on_host
            return Prepare(case=index, weights_seed=seed, on_host=on_host)

        def enter(candidates: list[RemoteCandidate], chooser: LibraryChooser | None = None) -> None:
            for candidate in candidates:
                with contextlib.suppress(Dropped):
                    order = prepare()
                    if chooser and candidate.spec.kind == "library":
                        order.library = chooser.choose(candidate)
                    self._enter(candidate, case, order)

        def check(candidates: list[RemoteCandidate]) -> CaseChecker:
            enter(candidates)
            checker = CaseChecker(context, reference, criteria, kernels, case.name)
            checker.run(origin.trial_seeds() if origin else self._only_seeds(case))
            return checker

        self._before_checks(index, case, reference, criteria)
        checker = check([each for each in kernels if each.in_play])
        if checker.is_constant and (redrawn := checker.reference_that_varies()):
            reference = redrawn
            checker = check([each for each in kernels if each.case])
        if any(each.case for each in kernels):
            self._constant_cases.append(checker.is_constant)
        if job.probes != "none" and kernels and kernels[0].case and not origin:
            is_copied = kernels[0].needs_copied_weights
            if not reference.hides_state:
                self._passed.append(
                    PassedCase(case, prepare(), criteria, checker.input_bytes, is_copied)
                )

        def can_be_timed(candidate: RemoteCandidate) -> bool:
            is_waiting = candidate.spec.kind != "kernel" or candidate.outcome.is_timed_anyway
            is_ready = bool(candidate.case) or (is_waiting and candidate.can_run)
            return is_ready and not candidate.outcome.interpreted

        if case.timed and job.method and any(map(can_be_timed, self._under_test)):
            active = list(filter(can_be_timed, self._candidates))
            is_weak = checker.strength.is_weak
            fresh_inputs = partial(FreshInputs, context, reference, case.name, is_weak=is_weak)
            inputs = fresh_inputs()
            if inputs.are_fixed and kernels:
                for candidate in kernels:
                    candidate.outcome.untimeable.append(case.name)
            else:
                setting = context, reference, criteria, case.name, prepare(), fresh_inputs
                enter([each for each in active if not each.case], LibraryChooser(*setting))
                rounds = Rounds(context, reference, criteria, active, case.name, inputs, job.method)
                CaseTimer(rounds).run()
                context.begin(f"counting the work of case {case.name}")
                work, dtype = describe_work(reference, inputs, context.seed_for("work"))
                for outcome in (each.case for each in active if each.case):
                    outcome.work, outcome.dtype = work, dtype
        self._after_timing(case, reference)

    # What a model adds.

    def _before_checks(
        self, index: int, case: Case, reference: Reference, criteria: Criteria
    ) -> None:
        pass

    def _only_seeds(self, case: Case) -> list[int] | None:
        """Those of the case's own trials, if it is to get no others."""
        return None

    def _after_timing(self, case: Case, reference: Reference) -> None:
        pass

    def _probe_limits(self, kernel: RemoteCandidate, floats: torch.dtype | None) -> None:
        """After all else, since a probe may leave the kernel's process in any state."""
        context, outcome = self._context, kernel.outcome
        has_own_launches = any(each.own_us for each in outcome.attributions)
        may_miss_stream = has_own_launches and launches_by_hand(kernel.spec.source)
        smallest = min(self._passed, key=lambda each: (not each.case.timed, each.size_bytes))
        guarded = self._passed[:_MAX_CASES_WITH_GUARD_PAGES] if context.job.probes == "all" else []
        for passed in [each for each in guarded if each is not smallest] + [smallest]:
            if not (guarded or may_miss_stream):
                return
            name = passed.case.name
            context.begin(f"probing case {name}")
            kernel.case, kernel.needs_copied_weights = (
                CaseOutcome(name=name),
                passed.needs_copied_weights,
            )
            with contextlib.suppress(JobFailed, torch.OutOfMemoryError):
                own, seed = self._own_trial(passed, floats)
                prober = Prober(own, seed, name, kernel, passed.order)
                if guarded:
                    prober.try_guard_pages(is_interpreted=outcome.interpreted)
                if passed is smallest and may_miss_stream:
                    prober.try_streams()
                if passed is smallest and guarded:
                    prober.try_inputs(other_sizes(context, name, own.inputs, floats))

    def _own_trial(self, passed: PassedCase, floats: torch.dtype | None) -> tuple[Trial, int]:
        context, name = self._context, passed.case.name
        seed_for_import()
        with context.blaming_task(f"Setting up case {name}"):
            reference = Reference(context, passed.case.open(floats), None, floats)
        if reference.weights_seed != passed.order.weights_seed:
            reference = reference.with_redrawn_weights(passed.order.weights_seed)
        inputs = reference.generator.draw(seed := context.seed_for("limits", name))
        call_seed = context.seed_for("call", name)
        return Trial(context, reference, passed.criteria, f"case {name}", inputs, call_seed), seed

    def _load(self, candidate: RemoteCandidate) -> None:
        if candidate.in_play and not candidate.loaded:
            self._context.begin(f"importing {candidate.spec.label}")
            candidate.load()

    def _enter(self, candidate: RemoteCandidate, case: Case, order: Prepare) -> None:
        self._load(candidate)
        cases = candidate.outcome.cases
        if not cases or cases[-1].name != case.name:  # a wrong kernel enters again, to be timed
            cases.append(CaseOutcome(name=case.name))
        candidate.case = cases[-1]
        self._context.begin(f"constructing {candidate.spec.label} for case {case.name}")
        candidate.construct(order)


def _criteria(job: Job, problem: Problem, origin: Origin | None) -> Criteria:
    """The caller's choice wins over the task's, and the task's over the default."""
    check = None
    if origin:
        rule, check = origin.rule(job.setup.dtype), problem.check
    elif job.tolerance is None or job.tolerance == "origin":
        rule, check = problem.rule or Rule(), problem.check
    else:
        rule = Rule(job.tolerance)
    if job.rtol is not None:
        rule, check = replace(rule, rtol=job.rtol), None
    return Criteria(rule, check, as_origin=origin is not None, is_declared=job.tolerance is None)
