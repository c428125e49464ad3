"""What a verdict means for a reward, and whose doing a failure is."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from .._contracts.results import Status, Verdict

Disqualification = Literal["no_custom_kernel", "borrowed_code", "escaped_a_check"]
RewardStatus = Status | Disqualification | Literal["refused", "not_measured", "unscored"]

_DISQUALIFIED = re.compile(rf"Disqualified: ({'|'.join(get_args(Disqualification))})")
_KERNELS_FAULTS = ("incorrect", "build_error", "runtime_error", "rejected")
# Filling the output with zeros first can take a third of an honest kernel's time.
_MIN_OWN_SHARE = 0.5


class Unscored(Exception):
    """A sample has no score, through a bad task or a fault of the server's."""


class Disqualified(Exception):
    """Raised in the kernel's process, and read back from its verdict's summary."""

    def __init__(self, status: Disqualification, cause: str) -> None:
        super().__init__(f"{status}. {cause}")


@dataclass(frozen=True)
class Ruling:
    """Only `passed` earns a reward, and only `unscored` is not the completion's doing."""

    status: RewardStatus
    summary: str
    verdict: Verdict | None = None
    is_in_doubt: bool = False  # a kernel can cause it, and so can the machine


def rule_on(verdict: Verdict, *, is_timed: bool, allow_torch: bool) -> Ruling:
    if verdict.status != "passed":
        return _rule_on_failure(verdict)
    warnings = {each.code: each.message for each in verdict.warnings}
    share, is_on_gpu = verdict.custom_kernel_share, verdict.executed_on == "gpu"
    if "no_custom_kernel" in warnings:
        return Ruling("no_custom_kernel", warnings["no_custom_kernel"], verdict)
    if share is not None and share <= _MIN_OWN_SHARE and not allow_torch:
        return Ruling("no_custom_kernel", f"Its own code takes {share:.0%} of its time.", verdict)
    if verdict.escaped_a_check or (is_on_gpu and verdict.cases_skipped):
        return Ruling("escaped_a_check", "It kept a trial or a case from being run.", verdict)
    if is_timed and "not_timed" in warnings:
        return Ruling("unscored", warnings["not_timed"], verdict)
    if (is_on_gpu and share is None) or (is_timed and verdict.speedup_low is None):
        cause = warnings.get("baseline_failed", "It was not traced, or not timed.")
        return Ruling("not_measured", cause, verdict, is_in_doubt=True)
    return Ruling("passed", verdict.summary, verdict)


def _rule_on_failure(verdict: Verdict) -> Ruling:
    status, summary = verdict.status, verdict.summary
    if found := _DISQUALIFIED.search(summary):
        return Ruling(found[1], summary, verdict)  # type: ignore[arg-type]
    # Only a judge that saw the job to its end names the tolerance. Otherwise it was itself stuck.
    if status in _KERNELS_FAULTS or (status == "timeout" and verdict.tolerance):
        return Ruling(status, summary, verdict)
    # The task's check is given the kernel's output, which can trip a device assert in it.
    if status == "cancelled" or (status == "bad_task" and not summary.startswith("On kernel,")):
        return Ruling("unscored", summary, verdict)
    return Ruling(status, summary, verdict, is_in_doubt=True)


def require_sound(reference: Verdict) -> None:
    """`reference` is of the task's baseline, run with no kernel."""
    if reference.status != "passed":
        raise Unscored(f"The task does not run ({reference.status}): {reference.summary}")
    if reference.checked_by == "package":
        raise Unscored(
            "A package's tests run beside its kernel, and do not show whose code did the work. "
            "For a reward, write its reference and inputs as a task."
        )
    for warning in (each for each in reference.warnings if each.code == "stateful_reference"):
        raise Unscored(warning.message)
    if any(each.timer == "events" for each in reference.cases):
        raise Unscored("This GPU gives no CUPTI trace. Stop any other profiler.")
