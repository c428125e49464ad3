"""The results of `build_and_test` and `benchmark`."""

import operator
from statistics import median

from .._models.job import CaseOutcome, Timing
from .._models.results import BenchmarkVerdict, CaseResult, Measurement, Notice, Speedup, Verdict
from .._timing.statistics import spread
from .common import Entry, Findings, count, describe_speedup, rounded, rounded_or_none


def verdict(findings: Findings) -> Verdict:
    entry = (findings.kernels or findings.baselines)[0]
    baseline = findings.baseline if findings.kernels else None
    speedup, failure = entry.speedup_over(baseline), entry.failure
    warnings = [*entry.outcome.warnings, *entry.census_warnings(), *findings.warnings()]
    if failure:
        summary, next_step = failure.summary, failure.next_step
    else:
        warnings += timing_warnings(findings, entry, speedup)
        summary, next_step = _words_for_a_pass(findings, entry, speedup)
    own = entry.timings if findings.kernels else {}
    theirs = findings.baselines[0].timings if findings.baselines and not failure else {}
    return Verdict(
        status=failure.status if failure else "passed",
        summary=summary,
        next_step=next_step,
        warnings=warnings,
        custom_kernel_share=entry.custom_kernel_share,
        cases=[
            _case_result(case, own.get(case.name), theirs.get(case.name))
            for case in entry.outcome.cases
        ],
        cases_skipped=entry.outcome.skipped,
        diagnostics=failure.diagnostics if failure else [],
        executed_on=findings.executed_on(entry),
        **dict(speedup),
        **findings.fields,
    )


def benchmark_verdict(findings: Findings) -> BenchmarkVerdict:
    measurements = [
        _measurement(entry, case, entry.timings[case.name])
        for entry in findings.entries
        for case in entry.outcome.cases
        if case.name in entry.timings
    ]
    return BenchmarkVerdict(**dict(verdict(findings)), measurements=measurements)


def timing_warnings(findings: Findings, entry: Entry, speedup: Speedup) -> list[Notice]:
    if findings.job.timing_budget_s and not entry.timings and not entry.outcome.interpreted:
        message = "No timed case could run here. Pass sizes that fit this machine in `cases`."
        return [Notice(code="not_timed", message=message)]
    if _is_host_bound(speedup):
        message = (
            f"It is faster on the device, but with launch and Python overhead the speedup is "
            f"{speedup.speedup_with_host:.3g}. An eager caller gains only with fewer launches, a "
            "lighter wrapper or a CUDA graph."
        )
        return [Notice(code="host_bound", message=message)]
    return []


def _is_host_bound(speedup: Speedup) -> bool:
    return (speedup.speedup_low or 0) > 1 and (speedup.speedup_with_host or 0) <= 1


def _words_for_a_pass(findings: Findings, entry: Entry, speedup: Speedup) -> tuple[str, str]:
    if not findings.kernels:
        measured = sum(bool(each.timings) for each in findings.baselines)
        summary = f"Measured {count(measured, 'baseline')} on {count(len(entry.timings), 'case')}."
        return summary, "These are the times to beat. Send a kernel to build_and_test."
    correct = f"Correct on {count(len(entry.outcome.cases), 'case')}"
    if entry.outcome.skipped:
        correct += f" ({len(entry.outcome.skipped)} skipped)"
    if entry.outcome.interpreted:
        return f"{correct} in Triton's interpreter; not timed.", "Use a GPU to measure its speed."
    if not findings.job.timing_budget_s:
        return f"{correct}; not timed.", "Send it with timed=true to measure its speed."
    if speedup.speedup is None or findings.baseline is None:
        return f"{correct}, but there is no speedup to report.", "See `warnings` for the reason."
    summary = f"{correct}; {describe_speedup(speedup, findings.baseline.label)}."
    as_baseline = f"baseline='run:{findings.run_fields['run_id']}'"
    if (speedup.speedup_low or 0) > 1:
        return summary, f"Keep it. To see whether an edit beats this version, send {as_baseline}."
    return summary, (
        "Move fewer bytes (fuse passes, read each input once) or try other block sizes and warp "
        f"counts. compare ranks several variants at once; {as_baseline} tests an edit against this."
    )


def _case_result(case: CaseOutcome, own: Timing | None, baseline: Timing | None) -> CaseResult:
    result = CaseResult(
        name=case.name,
        max_abs_error=rounded_or_none(case.max_abs_error),
        relative_rms_error=rounded_or_none(case.relative_rms_error),
    )
    if timing := own or baseline:
        result.timer, result.samples = timing.timer, len(timing.samples_us)
    if own:
        result.kernel_us, result.kernel_spread = _median_and_spread(own)
        result.kernel_forward_us, result.kernel_backward_us = _passes_us(own)
    if baseline:
        result.baseline_us, result.baseline_spread = _median_and_spread(baseline)
        result.baseline_forward_us, result.baseline_backward_us = _passes_us(baseline)
    return result


def _median_and_spread(timing: Timing) -> tuple[float, float]:
    return rounded(median(timing.samples_us)), round(spread(timing.samples_us), 4)


def _passes_us(timing: Timing) -> tuple[float | None, float | None]:
    """Forward and backward, where there are both."""
    if not timing.backward_samples_us:
        return None, None
    forward_us = map(operator.sub, timing.samples_us, timing.backward_samples_us)
    return rounded(median(forward_us)), rounded(median(timing.backward_samples_us))


def _measurement(entry: Entry, case: CaseOutcome, timing: Timing) -> Measurement:
    median_us, relative_spread = _median_and_spread(timing)
    forward_us, backward_us = _passes_us(timing)

    def tera_per_s(amount: float | None) -> float | None:  # a task counts the forward pass
        return None if amount is None else rounded(amount / (forward_us or median_us) / 1e6)

    return Measurement(
        case=case.name,
        kernel=entry.label,
        timer=timing.timer,
        samples=len(timing.samples_us),
        median_us=median_us,
        min_us=rounded(min(timing.samples_us)),
        spread=relative_spread,
        with_host_us=rounded(median(timing.wall_samples_us)),
        forward_us=forward_us,
        backward_us=backward_us,
        launches=timing.launches,
        tflop_per_s=tera_per_s(case.flops),
        tb_per_s=tera_per_s(case.bytes_moved),
    )
