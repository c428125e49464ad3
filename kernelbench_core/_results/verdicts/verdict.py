"""The results of `build_and_test` and `benchmark`."""

import math
import re

from ..._contracts import notices
from ..._contracts.job import CaseOutcome
from ..._contracts.results import (
    BaselineResult,
    BenchmarkVerdict,
    CaseResult,
    Measurement,
    Speedup,
    Verdict,
)
from ..._tasks.checkers import checker_of
from .findings import Findings, JudgedCandidate, count, rounded_or_none
from .measurements import advice_to_go_on, advice_to_stop, measure, noise_warnings, timing_warnings
from .packages import add_kernelfoundry_fields
from .prediction import model_speedup

_NOTABLE_BYTES = 1 << 28


def verdict(findings: Findings) -> Verdict:
    candidate = (findings.kernels or findings.baselines)[0]
    baseline = findings.baseline if findings.kernels else None
    speedup, failure = candidate.speedup_over(baseline), candidate.failure
    own = measure(findings, candidate) if findings.kernels else []
    has_baseline_times = findings.baseline and (own or not failure)
    theirs = measure(findings, findings.baselines[0]) if has_baseline_times else []
    if failure:
        summary, next_step = failure.summary, failure.next_step
    else:
        summary, next_step = _words_for_a_pass(findings, candidate, speedup, own)
    result = Verdict(
        status=candidate.status,
        summary=summary,
        next_step=next_step,
        warnings=[
            *candidate.outcome.warnings,
            *candidate.attribution_warnings(),
            *candidate.build_warnings(),
            *findings.warnings(),
            *timing_warnings(findings, candidate, speedup),
            *noise_warnings(findings.candidates if own or theirs else []),
        ],
        limits=[] if failure else candidate.outcome.limits,
        custom_kernel_share=candidate.custom_kernel_share,
        escaped_a_check=candidate.escaped_a_check or None,
        cases=[_case_result(case, own, theirs) for case in candidate.outcome.cases],
        cases_skipped=candidate.outcome.skipped,
        diagnostics=failure.diagnostics if failure else [],
        build=candidate.outcome.built.headers,
        resources=candidate.resources if findings.kernels else [],
        executed_on=findings.executed_on(candidate),
        binding=candidate.outcome.built.binding,
        score_s=findings.score_s(candidate),
        model_speedup=model_speedup(findings, candidate) if findings.kernels else None,
        **dict(speedup),
        **findings.fields,
    )
    differs = not (result.speedup_low or 1) <= 1 <= (result.speedup_high or 1)
    if differs and result.model_speedup:
        result.summary += f" Its model should run {result.model_speedup:.4g}x as fast with it."
    elif differs and any(each.is_host_bound for each in findings.job.usage):
        result.summary += " Its model waits for the host, so may gain nothing: try test_model."
    if not failure:
        result.summary += _describe_memory(result.cases)
    if result.score_s:
        result.summary += f" Its score is {result.score_s:.4g} s."
    if limits := result.limits:
        more = f" See `limits` for {len(limits) - 1} more." * (len(limits) > 1)
        result.summary += f" Limit ({limits[0].code}): {_headline(limits[0].message)}.{more}"
    result.checked_by = checker_of(findings.job.setup.task).name
    if result.checked_by == "package":
        add_kernelfoundry_fields(result, findings, candidate)
    return result


def benchmark_verdict(findings: Findings) -> BenchmarkVerdict:
    result = BenchmarkVerdict(**dict(verdict(findings)))
    kernel = next(iter(findings.kernels), None)
    measured = [each for candidate in findings.candidates for each in measure(findings, candidate)]
    order = list(dict.fromkeys(each.case for each in measured))
    result.measurements = sorted(measured, key=lambda each: order.index(each.case))
    result.ceilings = findings.roofline.ceilings if findings.roofline else None
    result.baselines = baseline_results(findings)
    own = [each for each in measured if kernel and each.kernel == kernel.label]
    slowed = [each for each in own if notices.is_host_bound(each)]
    if slowed and all(each.code != "host_bound" for each in result.warnings):
        result.warnings.append(notices.host_bound(slowed[-1], f"case {slowed[-1].case}"))
    return result


def baseline_results(findings: Findings) -> list[BaselineResult]:
    kernel = next(iter(findings.kernels), None)
    return [
        BaselineResult(
            name=candidate.label,
            status=candidate.status,
            **dict(kernel.speedup_over(candidate) if kernel else Speedup()),
        )
        for candidate in findings.baselines
        if candidate.estimates or candidate.outcome.failure
    ]


def _words_for_a_pass(
    findings: Findings, candidate: JudgedCandidate, speedup: Speedup, measured: list[Measurement]
) -> tuple[str, str]:
    if not findings.kernels:
        baselines = count(sum(bool(each.estimates) for each in findings.baselines), "baseline")
        summary = f"Measured {baselines} on {count(len(candidate.estimates), 'case')}."
        return summary, "These are the times to beat. Send a kernel to build_and_test."
    correct = f"Correct on {count(len(candidate.outcome.cases), 'case')}"
    if candidate.outcome.tests_passed:
        correct = f"Passed the package's {count(candidate.outcome.tests_passed, 'test')}"
    if candidate.outcome.skipped:
        correct += f" ({len(candidate.outcome.skipped)} skipped)"
    if candidate.outcome.interpreted:
        return f"{correct} in Triton's interpreter; not timed.", "Use a GPU to measure its speed."
    if not findings.job.method:
        return f"{correct}; not timed.", "Send it with timed=true to measure its speed."
    if speedup.speedup is None or findings.baseline is None:
        return f"{correct}, but there is no speedup to report.", "See `warnings` for the reason."
    summary = f"{correct}; {candidate.describe_speed(findings.baseline)}"
    slower = candidate.slower_cases(findings.baseline)
    is_slower = slower or (speedup.speedup_high or 0) < 1  # then there is something left to gain
    if not is_slower and (stop := advice_to_stop(findings, measured)):
        return summary, stop
    as_baseline = f"baseline='run:{findings.run_fields['run_id']}'"
    if (speedup.speedup_low or 0) > 1:
        keep = f"Mend case {next(iter(slower))}, or choose by size." if slower else "Keep it."
        return summary, f"{keep} To see whether an edit beats this version, send {as_baseline}."
    advice = advice_to_go_on(measured, findings.advice_for(candidate))
    return summary, (
        f"{advice} compare ranks several variants at once; {as_baseline} tests an edit against "
        "this."
    )


def _describe_memory(cases: list[CaseResult]) -> str:
    """For the case where they are furthest apart, if that could decide which of them fits."""
    peaks = [(each.kernel_peak_bytes or 0, each.baseline_peak_bytes or 0) for each in cases]
    own, theirs = max(peaks, key=lambda each: abs(each[0] - each[1]), default=(0, 0))
    if abs(own - theirs) < max(_NOTABLE_BYTES, min(own, theirs)):
        return ""
    return f" Its memory peaks at {own / 1e9:.3g} GB, and the baseline's at {theirs / 1e9:.3g} GB."


def _headline(message: str) -> str:
    first = re.split(r"[.:] ", message)[0].rstrip(".")
    return first[0].lower() + first[1:]


def _case_result(
    case: CaseOutcome, kernels: list[Measurement], baselines: list[Measurement]
) -> CaseResult:
    result = CaseResult(
        name=case.name,
        max_abs_error=rounded_or_none(case.max_abs_error),
        relative_rms_error=rounded_or_none(case.relative_rms_error),
    )
    own, theirs = (
        next((each for each in side if each.case == case.name), None)
        for side in (kernels, baselines)
    )
    if theirs:
        result.timer, result.samples = theirs.timer, theirs.samples
        result.baseline_us, result.baseline_spread = theirs.median_us, theirs.spread
        result.baseline_forward_us = theirs.forward_us
        result.baseline_backward_us = theirs.backward_us
    if own:
        result.timer, result.samples = own.timer, own.samples
        result.kernel_us, result.kernel_spread = own.median_us, own.spread
        result.kernel_forward_us, result.kernel_backward_us = own.forward_us, own.backward_us
        result.bound, result.roofline_share = own.bound, own.roofline_share
    peaks = [each.peak_memory_bytes for each in (own, theirs) if each]
    match peaks:
        case [int(ours), int(other)] if not math.isclose(ours, other, rel_tol=0.1):
            result.kernel_peak_bytes, result.baseline_peak_bytes = ours, other
    return result
