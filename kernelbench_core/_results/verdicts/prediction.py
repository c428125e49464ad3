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
    # Host times differ from one process to the next by more than a kernel changes them.
    if any(each.is_host_bound or each.device != findings.fields["device"] for each in job.usage):
        return None
    left = [1 - _saved_share(each, pairs) for each in job.usage]
    return rounded(1 / geometric_mean(left)) if min(left) > 0 else None


def _saved_share(usage: PassUsage, pairs: dict[str, tuple[Estimate, Estimate]]) -> float:
    """By the ratio of the times, since inside the model the caches are warmer for both."""
    return sum(
        usage.shares.get(case, 0) * (1 - kernel.median_us / reference.median_us)
        for case, (reference, kernel) in pairs.items()
    )
