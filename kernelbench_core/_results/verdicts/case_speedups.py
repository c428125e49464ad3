"""A kernel's speedup on each case that was to be timed, or the reason that it has none."""

from ..._contracts.results import CaseSpeedup
from ..._tasks.checkers import checker_of
from .findings import Findings, JudgedCandidate

_UNTIMEABLE = "A kernel that remembered its result would look fast on it, so it was not timed."


def case_speedups(findings: Findings) -> list[CaseSpeedup]:
    if len(findings.kernels) != 1 or findings.kernels[0].failure or not findings.baseline:
        return []
    (kernel,), baseline = findings.kernels, findings.baseline
    missing = dict.fromkeys(kernel.outcome.untimeable, _UNTIMEABLE)
    if checker_of(findings.job.setup.task).name == "judge":  # a package skips tests, not cases
        missing |= {
            each.name: f"It was skipped: {each.reason.rstrip('.')}."
            for each in kernel.outcome.skipped
        }
    speedups = []
    for case in dict.fromkeys([*kernel.estimates, *baseline.estimates, *missing]):
        speedup = kernel.speedup_over(baseline, case)
        side = "baseline" if case in kernel.estimates else "kernel"
        why = missing.get(case, f"The {side} has no time on it.")
        speedups.append(
            CaseSpeedup(
                case=case,
                kernel_us=_median_us(kernel, case),
                baseline_us=_median_us(baseline, case),
                why_missing=None if speedup.speedup else why,
                **dict(speedup),
            )
        )
    return speedups


def _median_us(candidate: JudgedCandidate, case: str) -> float | None:
    estimate = candidate.estimates.get(case)
    return estimate.times.median_us if estimate else None
