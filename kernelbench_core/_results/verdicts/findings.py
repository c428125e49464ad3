"""A job beside its outcome, with what every kind of result works out from them."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import Any

from ..._contracts import statistics
from ..._contracts.advice import Advice, advice_for
from ..._contracts.job import (
    LIBRARY_PREFIX,
    Candidate,
    CandidateOutcome,
    CaseOutcome,
    Failure,
    Job,
    Outcome,
)
from ..._contracts.results import (
    ExecutedOn,
    KernelResources,
    LibraryResult,
    Notice,
    Speedup,
    Status,
)
from ..._contracts.statistics import Estimate, rounded
from ..._tasks.formats import libraries
from .roofline import Roofline

_MAX_RESOURCES = 12
_MAX_LOSSES_IF_ALL = 3


@dataclass(frozen=True)
class JudgedCandidate:
    """A candidate with what became of it."""

    spec: Candidate
    outcome: CandidateOutcome

    @property
    def label(self) -> str:
        labels = dict.fromkeys(self.label_on(case.name) for case in self.outcome.cases)
        return " and ".join(labels) or self.spec.label

    def label_on(self, case: str) -> str:
        """The baseline `library` goes by what it called."""
        if self.spec.kind != "library" or self.spec.library:
            return self.spec.label
        library = self.outcome.library_on(case)
        return "compile" if library is None else LIBRARY_PREFIX + library

    @property
    def libraries(self) -> list[LibraryResult]:
        """The one that was chosen last may have failed afterwards."""
        tried, failure = self.outcome.libraries, self.outcome.failure
        if not (tried and failure):
            return tried
        late = {"status": failure.status, "summary": failure.summary, "used": False}
        return [
            each.model_copy(update=late) if each.used and each.case == tried[-1].case else each
            for each in tried
        ]

    @property
    def has_run(self) -> bool:
        return bool(self.outcome.cases or self.outcome.tests_passed)

    @property
    def failure(self) -> Failure | None:
        if self.outcome.failure or self.has_run or not self.outcome.skipped:
            return self.outcome.failure
        skipped = self.outcome.skipped[0]
        return Failure(
            status="unavailable",
            summary=f"No case is small enough for this machine. {skipped.name}: {skipped.reason}.",
            next_step="Pass smaller sizes in `cases`, or use a machine with a GPU.",
        )

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else "passed"

    @property
    def timed_cases(self) -> list[CaseOutcome]:
        """The times of a candidate that failed later are not to be believed, unless asked for."""
        is_believed = not self.failure or self.outcome.is_timed_anyway
        return [case for case in self.outcome.cases if case.timing and is_believed]

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return {
            case.name: Estimate(case.timing, case.name) for case in self.timed_cases if case.timing
        }

    @property
    def custom_kernel_share(self) -> float | None:
        traced = [each for each in self.outcome.attributions if each.traced]
        if self.failure or not traced:
            return None
        own_us = sum(each.own_us for each in traced)
        return own_us and rounded(own_us / (own_us + sum(each.library_us for each in traced)))

    @property
    def escaped_a_check(self) -> bool:
        """What the task or the machine leaves unchecked is among the job's warnings instead."""
        codes = {each.code for each in self.outcome.warnings}
        return not self.failure and bool(codes & {"trial_skipped", "weights_unmatched"})

    @property
    def resources(self) -> list[KernelResources]:
        """Of the kernels that a trace saw it launch, or failing that, of those that it built."""
        launched = [kernel for each in self.outcome.attributions for kernel in each.own_kernels]
        kernels = launched or self.outcome.built.kernels
        distinct = [each for at, each in enumerate(kernels) if each not in kernels[:at]]
        return distinct[-_MAX_RESOURCES:]

    def build_warnings(self) -> list[Notice]:
        warnings = []
        if (cause := self.outcome.built.why_full) and self.status != "build_error":
            message = (
                f"It was built with torch's full headers, because {cause}. Without that, each edit "
                "would build in seconds."
            )
            warnings.append(Notice(code="full_build", message=message))
        if serial := next((each for each in self.resources if each.serial_wgmma), None):
            message = (
                f"ptxas made {serial.name} wait for each wgmma, so its products overlap with "
                f"nothing. Its reason: {serial.serial_wgmma}."
            )
            if "defining accumulator" in (serial.serial_wgmma or ""):
                message += " A loop that may make no turn causes that: add tl.assume(k > 0)."
            warnings.append(Notice(code="serial_wgmma", message=message))
        return warnings

    def library_warnings(self) -> list[Notice]:
        outcome, tried = self.outcome, self.outcome.libraries
        compiled = [each.name for each in outcome.cases if outcome.library_on(each.name) is None]
        if self.spec.kind != "library" or not compiled:
            return []
        cause = f"The task names none. It can, like {libraries.EXAMPLE}."
        if tried:
            cause = " ".join(
                f"{each.name}: {each.summary}" for each in tried if each.case == compiled[0]
            )
        message = f"torch.compile stood in for a library on case {compiled[0]}. {cause}"
        return [Notice(code="no_library", message=message)]

    def attribution_warnings(self) -> list[Notice]:
        attributions = self.outcome.attributions
        if self.failure or not attributions:
            return []
        if self.custom_kernel_share != 0 and any(each.may_have_own_code for each in attributions):
            return []
        cause = "Launch your kernel from the entry point, and remove any fallback around it."
        if attributions[-1].failed_build:
            cause = f"It fell back after a failed build. {attributions[-1].failed_build}"
        message = f"All of its work was done by PyTorch, torch.compile or a library. {cause}"
        return [Notice(code="no_custom_kernel", message=message)]

    def paired_with(
        self, baseline: "JudgedCandidate", only_case: str | None = None
    ) -> list[tuple[Estimate, Estimate]]:
        return [
            (baseline.estimates[case], own)
            for case, own in self.estimates.items()
            if case in baseline.estimates and only_case in (None, case)
        ]

    def speedup_over(
        self, baseline: "JudgedCandidate | None", only_case: str | None = None
    ) -> Speedup:
        pairs = self.paired_with(baseline, only_case) if baseline and not self.failure else []
        if not pairs:
            return Speedup()
        ratio = statistics.speedup(pairs)
        return Speedup(
            speedup=rounded(ratio.value),
            speedup_low=rounded(ratio.low),
            speedup_high=rounded(ratio.high),
            speedup_with_host=rounded(statistics.speedup_with_host(pairs)),
        )

    def slower_cases(self, baseline: "JudgedCandidate") -> dict[str, float]:
        """Those on which it is measurably slower, worst first, each with by how many times."""
        ratios = {pair[1].case: statistics.speedup([pair]) for pair in self.paired_with(baseline)}
        slower = {case: 1 / ratio.value for case, ratio in ratios.items() if ratio.high < 1}
        return dict(sorted(slower.items(), key=lambda each: -each[1]))

    def describe_speed(self, baseline: "JudgedCandidate") -> str:
        """A mean can hide a loss, so it names the cases that have one."""
        overall = _describe_speedup(self.speedup_over(baseline), baseline.label)
        return f"{overall}.{self.describe_losses(baseline)}"

    def describe_losses(self, baseline: "JudgedCandidate") -> str:
        slower, cases = self.slower_cases(baseline), len(self.paired_with(baseline))
        if not slower or cases == 1:
            return ""
        losses = [f"{times:.3g}x slower on {case}" for case, times in slower.items()]
        if len(slower) == cases > _MAX_LOSSES_IF_ALL:
            return f" It loses on every case, and at worst is {losses[0]}."
        return f" It is {'; '.join(losses)}."


@dataclass(frozen=True)
class Findings:
    """A job and its outcome, with the facts about the run that every result repeats."""

    job: Job
    outcome: Outcome
    run_fields: dict[str, Any]
    paths: dict[str, str]  # where the outcome's files are kept

    @cached_property
    def candidates(self) -> list[JudgedCandidate]:
        if self.outcome.failure:
            failed = CandidateOutcome(failure=self.outcome.failure)
            return [JudgedCandidate(candidate, failed) for candidate in self.job.candidates]
        pairs = zip(self.job.candidates, self.outcome.candidates, strict=True)
        return [JudgedCandidate(*pair) for pair in pairs]

    @property
    def kernels(self) -> list[JudgedCandidate]:
        return [candidate for candidate in self.candidates if not candidate.spec.is_baseline]

    @property
    def baselines(self) -> list[JudgedCandidate]:
        return [candidate for candidate in self.candidates if candidate.spec.is_baseline]

    @property
    def baseline(self) -> JudgedCandidate | None:
        return next(iter(self.baselines), None)

    @property
    def reference_estimates(self) -> dict[str, Estimate]:
        """By case. Empty unless the task's reference was among the baselines."""
        return next(
            (each.estimates for each in self.baselines if each.spec.kind == "reference"), {}
        )

    @cached_property
    def roofline(self) -> Roofline | None:
        machine, ceilings, method = self.outcome.machine, self.outcome.ceilings, self.job.method
        if not (machine and machine.gpu and ceilings and method):
            return None
        return Roofline(ceilings, method.cache, machine.gpu.l2_bytes)

    @property
    def fields(self) -> dict[str, Any]:
        machine = self.outcome.machine
        return self.run_fields | {
            "device": machine.device_name if machine else None,
            "baseline": self.baseline.label if self.baseline else None,
            "libraries": [one for each in self.baselines for one in each.libraries] or None,
            "tolerance": self.outcome.tolerance,
            "seed": self.job.seed,
        }

    def score_s(self, candidate: JudgedCandidate) -> float | None:
        """Only where every case that counts was timed."""
        scoring = self.job.scoring
        if not scoring or candidate.failure or not candidate.estimates.keys() >= set(scoring.cases):
            return None
        fold = geometric_mean if scoring.mean == "geometric" else fmean
        return rounded(
            fold(candidate.estimates[case].times.mean_us for case in scoring.cases) / 1e6
        )

    def advice_for(self, candidate: JudgedCandidate) -> Advice:
        gpu = self.outcome.machine.gpu if self.outcome.machine else None
        arch, interpreted = (gpu or self.job.setup).arch, candidate.outcome.interpreted
        return advice_for(candidate.spec.source, arch, has_gpu=bool(gpu), interpreted=interpreted)

    def executed_on(self, candidate: JudgedCandidate) -> ExecutedOn | None:
        if self.outcome.machine is None or not candidate.has_run:
            return None
        if candidate.outcome.interpreted:
            return "interpreter"
        return "gpu" if self.outcome.machine.gpu else "cpu"

    def warnings(self) -> list[Notice]:
        """Those about the job as a whole."""
        warnings = list(self.outcome.warnings)
        machine = self.outcome.machine
        if machine and not machine.gpu and any(candidate.has_run for candidate in self.candidates):
            warnings.append(Notice(code="no_gpu", message=self._without_gpu()))
        if any(not candidate.failure for candidate in self.kernels or self.baselines):
            for candidate in self.baselines:
                warnings += candidate.library_warnings()
                if failure := candidate.outcome.failure:
                    message = (
                        f"{candidate.label} was not measured ({failure.status}): {failure.summary}"
                    )
                    warnings.append(Notice(code="baseline_failed", message=message))
        return warnings

    def _without_gpu(self) -> str:
        if any(candidate.outcome.interpreted for candidate in self.candidates):
            return (
                f"There is no GPU. Triton code was compiled for {self.job.setup.arch} and checked "
                "in Triton's interpreter, which cannot time it or show races. Use a GPU for that."
            )
        return (
            "There is no GPU, so this ran on the CPU, and no Triton or CUDA code in it was "
            "checked. Its times say nothing about a GPU."
        )


def rounded_or_none(value: float | None) -> float | None:
    return None if value is None else rounded(value)


def _describe_speedup(speedup: Speedup, baseline: str) -> str:
    value, low, high = speedup.speedup, speedup.speedup_low, speedup.speedup_high
    assert value and low and high
    digits = 4 if 0.995 <= low <= 1.005 or 0.995 <= high <= 1.005 else 3  # or an end would read 1
    interval = f"95% interval {low:.{digits}g} to {high:.{digits}g}"
    if low > 1:
        return f"{value:.3g}x faster than {baseline} ({interval})"
    if high < 1:
        return f"{1 / value:.3g}x slower than {baseline} (speedup {value:.3g}, {interval})"
    return f"no measurable difference from {baseline} (speedup {value:.3g}, {interval})"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
