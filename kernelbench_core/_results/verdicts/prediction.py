"""What a kernel for a hotspot's task should gain its model."""

from statistics import geometric_mean

from ..._contracts.job import PassUsage
from ..._contracts.statistics import Estimate, rounded
from .findings import Findings, JudgedCandidate


def model_speedup(findings: Findings, kernel: JudgedCandidate) -> float | None:
    """Only where the job is like the model's own run: its device, dtype and passes."""
    job, theirs = findings.job, findings.reference_estimates
    is_alike = job.setup.dtype == "task" and job.backward is None
    pairs = {case: (theirs[case], own) for case, own in kernel.estimates.items() if case in theirs}
    if kernel.failure or not (is_alike and pairs and job.usage):
        return None
    if any(each.device != findings.fields["device"] for each in job.usage):
        return None
    left = [1 - _saved_share(each, pairs) for each in job.usage]
    return rounded(1 / geometric_mean(left)) if min(left) > 0 else None


def _saved_share(usage: PassUsage, pairs: dict[str, tuple[Estimate, Estimate]]) -> float:
    """By the ratio of the times, since inside the model the caches are warmer for both."""
    saved = 0.0
    for case, use in usage.cases.items():
        if case in pairs:
            reference, kernel = pairs[case]
            if usage.is_host_bound:
                saved += (
                    use.calls * (reference.timing.host_us - kernel.timing.host_us) / usage.wall_us
                )
            else:
                saved += use.share * (1 - kernel.median_us / reference.median_us)
    return saved
