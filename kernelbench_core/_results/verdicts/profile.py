"""The result of `profile`."""

from ..._contracts.observations import Trace
from ..._contracts.profiles import Profile, Timeline
from ..._tasks.checkers import checker_of
from ..profiling.diagnosis import diagnose
from ..profiling.timeline import timeline
from .findings import Findings, count
from .measurements import measure
from .verdict import verdict

_MAX_KERNELS_LISTED = 12


def profile(findings: Findings) -> Profile:
    judged, observed = verdict(findings), findings.outcome.observed
    result = Profile(
        **dict(judged),
        case=observed.case,
        timeline=_timeline(observed.trace),
        baseline_timeline=_timeline(observed.baseline_trace),
        counters=observed.counters,
        files=findings.paths,
    )
    if observed.trace:
        own = measure(findings, findings.kernels[0])
        timed = next((each for each in own if each.case == observed.case), None)
        result.findings = diagnose(observed.trace, observed.counters, timed)
    if result.status == "passed":
        _explain_a_pass(result, findings)
    elif observed.sanitized_cases and not result.summary.startswith("The sanitizer"):
        result.summary += " The sanitizer named no fault."
    if listings := [name for name in result.files if name.startswith("kernel.")]:
        result.next_step += f" get_run with file={listings[-1]!r} pages its code."
    return result


def _explain_a_pass(result: Profile, findings: Findings) -> None:
    observed = findings.outcome.observed
    if cases := observed.sanitized_cases:
        result.case, result.diagnostics = None, observed.hazards
        result.summary = (
            f"Correct, and the sanitizer found no bad access on {count(len(cases), 'case')}, and "
            f"no race in shared memory on {cases[0]}."
        )
        is_package = checker_of(findings.job.setup.task).name == "package"
        how = "add tests of them to the package" if is_package else "pass them in `cases`"
        result.next_step = (
            "It warns of hazards within a warp: see `diagnostics`, and add __syncwarp()."
            if observed.hazards
            else f"Other sizes may take other paths: {how}."
        )
    elif result.findings:
        first = result.findings[0]
        subject = f" in {first.kernel}" if first.kernel else ""
        result.summary += f" Likely cause: {first.cause}{subject}. {first.evidence}"
        result.next_step = first.remedy
    elif not observed.counters:
        result.summary += " Its trace shows no fault."
        result.next_step = "Profile it with tool='ncu', to see its accesses and stalls."


def _timeline(trace: Trace | None) -> Timeline | None:
    if not trace:
        return None
    whole = timeline(trace)
    del whole.kernels[_MAX_KERNELS_LISTED:]
    return whole
