"""From what a run found to what is stored of it."""

from dataclasses import replace
from statistics import geometric_mean
from typing import Any

from .._contracts import statistics
from .._contracts.job import Candidate
from .._contracts.requests import SOURCE_ARGUMENTS
from .._contracts.results import Result
from .._contracts.runs import RunSummary
from .._contracts.statistics import rounded
from .._results.store.records import Conditions, Figures, Part, Point, Record, Role
from .._results.verdicts.findings import Findings, JudgedCandidate
from .._results.verdicts.measurements import measure
from .external_files import digest_of_outside
from .repro import Command
from .store_keys import contest_key, subject_key, task_key


def record(command: Command, findings: Findings, result: Result, started_at: str) -> Record:
    job, main, machine = findings.job, main_kernel(findings), findings.outcome.machine
    kernel = main.spec.source if main else None
    speedup = main.speedup_over(findings.baseline) if main else None
    summary = RunSummary(
        **dict(result),
        started_at=started_at,
        tool=command.tool,
        task=command.task_name,
        kernel=main.label if main else None,
        dtype=job.setup.dtype,
    ).model_copy(update=speedup.model_dump(exclude={"speedup_with_host"}) if speedup else {})
    parts = [Part("task", command.task_name, job.setup.task)]
    parts += [
        Part(_role(each, main), each.label, each.source) for each in job.candidates if each.source
    ]
    made = Record(
        summary=summary,
        options=_options(command),
        parts=parts,
        result=result,
        environment=machine.model_dump() if machine else None,
        subject=subject_key(job, kernel, summary.device) if kernel and not job.shipping else None,
        files=findings.outcome.files,
    )
    if not (main and main.estimates) or main.failure:
        return made
    time = statistics.typical_time(list(main.estimates.values()))
    summary.kernel_us = rounded(time.value)
    if job.shipping:  # its times are a package's, and its faults need not be the kernel's
        return made
    figures = _figures(findings, main, time)
    return replace(made, contest=contest_key(figures.conditions), figures=figures)


def main_kernel(findings: Findings) -> JudgedCandidate | None:
    """The kernel that the run is filed under."""
    searched = findings.outcome.searched
    if findings.job.search and not (searched and searched.winner):
        return None
    if len(kernels := findings.kernels) == 1:
        return kernels[0]
    timed = [each for each in kernels if each.estimates and not each.failure]
    return min(
        timed,
        key=lambda each: geometric_mean(own.median_us for own in each.estimates.values()),
        default=None,
    )


def _role(candidate: Candidate, main: JudgedCandidate | None) -> Role:
    if main and candidate is main.spec:
        return "kernel"
    return "baseline" if candidate.is_baseline else "rival"


def _options(command: Command) -> dict[str, Any]:
    """Sources are kept apart, under their labels."""
    return command.request.model_dump(exclude={*SOURCE_ARGUMENTS, "wait_s"}) | {
        "seed": command.job.seed
    }


def _figures(findings: Findings, main: JudgedCandidate, time: statistics.Ratio) -> Figures:
    job, method, kernel = findings.job, findings.job.method, main.spec.source
    theirs = findings.reference_estimates
    measured = measure(findings, main)
    timers = [main.estimates[case].timing.timer for case in sorted(main.estimates)]
    assert method and kernel
    return Figures(
        low_us=rounded(time.low),
        high_us=rounded(time.high),
        conditions=Conditions(
            task=task_key(job.setup.task, kernel),
            checked_cases=sorted(each.name for each in main.outcome.cases),
            timed_cases=sorted(main.estimates),
            dtype=job.setup.dtype,
            tolerance=findings.outcome.tolerance,
            device=findings.fields["device"],
            timer=timers[0] if len(set(timers)) == 1 else ",".join(timers),
            cache=method.cache,
            backward=any(each.backward_us for each in measured),
        ),
        outside=digest_of_outside(kernel),
        is_loosened=job.rtol is not None or job.tolerance in ("slack", "origin"),
        custom_kernel_share=main.custom_kernel_share,
        points=[
            Point(
                case=own.case,
                kernel_us=own.median_us,
                reference_us=theirs[own.case].times.median_us if own.case in theirs else None,
                bound=own.bound,
                roofline_share=own.roofline_share,
                **dict(case.work),
            )
            for case, own in zip(main.timed_cases, measured, strict=True)
        ],
        ceilings=findings.roofline.ceilings if findings.roofline else None,
    )
