"""The figures for one candidate on one case, and the warnings and advice that follow from them."""

import operator
from statistics import median

from ..._contracts import notices
from ..._contracts.advice import Advice
from ..._contracts.job import CaseOutcome, Timing
from ..._contracts.results import Bound, Measurement, Notice, Speedup
from ..._contracts.statistics import rounded
from .findings import Findings, JudgedCandidate, rounded_or_none

_LITTLE_HEADROOM = 0.9
_BEYOND_THE_MODEL = 1.15  # it has a shortcut or faster arithmetic, so its own limit is unknown
_NEAR_A_BOUND = 0.5  # below this share, it is something else that holds it back
_DISTURBED = ("gpu_shared", "throttled")
_REMEDIES: dict[Bound, str] = {
    "memory": "Move fewer bytes: fuse passes, read each input once, and keep loads wide and "
    "contiguous.",
    "launch": "Use fewer launches, or pass larger `cases` if real inputs are larger.",
}


def measure(findings: Findings, candidate: JudgedCandidate) -> list[Measurement]:
    return [_measurement(findings, candidate, case) for case in candidate.timed_cases]


def _measurement(findings: Findings, candidate: JudgedCandidate, case: CaseOutcome) -> Measurement:
    estimate, work = candidate.estimates[case.name], case.work
    forward_us, backward_us = _passes_us(estimate.timing)
    counted_us = estimate.median_us if work.has_backward or not forward_us else forward_us

    def tera_per_s(amount: float | None) -> float | None:
        return None if amount is None else rounded(amount / counted_us / 1e6)

    launches = 1 if backward_us and not work.has_backward else estimate.timing.launches or 1
    place = findings.roofline and findings.roofline.place(work, counted_us, launches)
    baseline = None if candidate is findings.baseline else findings.baseline
    return Measurement(
        case=case.name,
        kernel=candidate.label_on(case.name),
        **dict(estimate.times),
        **dict(candidate.speedup_over(baseline, case.name)),
        forward_us=forward_us,
        backward_us=backward_us,
        tflop_per_s=tera_per_s(work.flops),
        tb_per_s=tera_per_s(work.bytes_moved),
        bound=place.bound if place else None,
        roofline_share=rounded_or_none(place.share if place else None),
        counts_backward=work.has_backward if backward_us else None,
    )


def _passes_us(timing: Timing) -> tuple[float | None, float | None]:
    """Forward and backward, where there are both."""
    if not timing.backward_samples_us:
        return None, None
    forward_us = map(operator.sub, timing.samples_us, timing.backward_samples_us)
    return rounded(median(forward_us)), rounded(median(timing.backward_samples_us))


def timing_warnings(
    findings: Findings, candidate: JudgedCandidate, speedup: Speedup
) -> list[Notice]:
    if not candidate.estimates:
        if candidate.failure or candidate.outcome.interpreted or not findings.job.method:
            return []
        message = "No timed case could run here. Pass sizes that fit this machine in `cases`."
        if not candidate.outcome.skipped:
            message = "No case was timed. Give the task a timed case whose inputs can vary."
        return [Notice(code="not_timed", message=message)]
    warnings = _too_fast(findings, candidate)
    if (speedup.speedup_low or 0) > 1 and (speedup.speedup_with_host or 0) <= 1:
        message = (
            f"It is faster on the device, but with launch and Python overhead the speedup is "
            f"{speedup.speedup_with_host:.3g}. {notices.HOST_BOUND_REMEDY}"
        )
        warnings.append(Notice(code="host_bound", message=message))
    return warnings


def noise_warnings(candidates: list[JudgedCandidate]) -> list[Notice]:
    """One, for the worst."""
    noisy = [
        (estimate.times, f"{candidate.label_on(case)} on case {case}")
        for candidate in candidates
        for case, estimate in candidate.estimates.items()
        if notices.is_noisy(estimate.times)
    ]
    return [notices.noisy(*max(noisy, key=lambda each: each[0].spread))] if noisy else []


def _too_fast(findings: Findings, candidate: JudgedCandidate) -> list[Notice]:
    if not findings.roofline:
        return []
    for case in candidate.timed_cases:
        time_us = candidate.estimates[case.name].median_us
        if time_us < (least_us := findings.roofline.impossible_below_us(case.work)):
            message = (
                f"On case {case.name} it took {time_us:.4g} us, but this GPU needs over "
                f"{least_us:.4g} us for the work that was counted. Make sure that it skips none. "
                "If it has a real shortcut, declare the true flops and bytes_moved in the task."
            )
            return [Notice(code="too_fast", message=message)]
    return []


def advice_to_stop(findings: Findings, measured: list[Measurement]) -> str | None:
    """Only when every case is near its limit, and no backward pass lies outside the counts."""
    shares = [0 if each.counts_backward is False else each.roofline_share or 0 for each in measured]
    if min(shares, default=0) < _LITTLE_HEADROOM or max(shares) > _BEYOND_THE_MODEL:
        return None
    if any(each.code in _DISTURBED for each in findings.outcome.warnings):
        return None
    if any(each.timer != "trace" or each.bound == "launch" for each in measured):
        return None  # a launch is no ceiling on the kernel: the case is too small to show one
    worst = measured[shares.index(min(shares))]
    return (
        f"Little headroom is left: it runs at {min(shares):.0%} of this GPU's roofline, bound by "
        f"{worst.bound}. Stop tuning, unless the task allows less work or a lower precision."
    )


def advice_to_go_on(measured: list[Measurement], advice: Advice) -> str:
    worst = min(measured, key=lambda each: each.roofline_share or 1)
    is_counted = worst.counts_backward is not False
    if not (worst.bound and worst.roofline_share and is_counted) or worst.roofline_share > 1:
        return advice.speed
    if worst.roofline_share < _NEAR_A_BOUND:
        return (
            f"On case {worst.case} it reaches {worst.roofline_share:.0%} of the roofline, which "
            f"{worst.bound} sets. profile shows where the rest of its time goes."
        )
    return (
        f"On case {worst.case} it is bound by {worst.bound}, at {worst.roofline_share:.0%} of the "
        f"roofline. {_REMEDIES.get(worst.bound, advice.arithmetic)}"
    )
