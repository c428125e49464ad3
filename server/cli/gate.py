"""`--max-slowdown`: a kernel that is right can still fail, by being slower than its baseline."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from kernelbench_core import (
    BenchmarkRequest,
    BuildAndTestRequest,
    CaseSpeedup,
    RequestError,
    Row,
    Verdict,
)

from ..output.outcomes import Gate, GatedCase, GateStatus, Outcome, change_percent, describe_change
from .exit_codes import BAD_REQUEST, FAILED, OUR_SIDE, exit_code_of

# A slowdown that is certain says more than a case that could not be judged.
_WORST_FIRST: tuple[GateStatus, ...] = ("failed", "not_judged", "passed")


def parse_limit(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise RequestError(
            f"Bad --max-slowdown {text[:100]!r}. Give a percentage of 0 or more, like 3 or 2.5%."
        )
    return abs(percent)  # -0 passes the test above


def require_timed(request: BaseModel) -> None:
    if isinstance(request, BuildAndTestRequest) and not request.timed:
        raise RequestError(
            "--max-slowdown needs times, and --no-timed takes none. Leave out one of them."
        )
    if isinstance(request, BenchmarkRequest) and not request.kernel:
        raise RequestError(
            "--max-slowdown needs a kernel to hold against the baseline. Name one after the task."
        )


def rule(
    limit_percent: float,
    verdict: Verdict,
    dtype: str,
    speedups: Sequence[CaseSpeedup],
    rows: Sequence[Row],
) -> Gate:
    """It passes only if every case that was to be timed has a speedup, and none is too slow."""
    if obstacle := _obstacle(verdict, speedups, rows):
        return Gate("not_judged", *obstacle, limit_percent)
    cases = [GatedCase(dtype, _status(each, limit_percent), each) for each in speedups]
    slow, missing, within = (
        [each.speedup for each in cases if each.status == status] for status in _WORST_FIRST
    )
    slow.sort(key=lambda each: each.speedup or 0)
    beyond = f"more than {limit_percent:g}% slower than {verdict.baseline}"
    sentences = []
    if slow:
        sentences += [f"It is {beyond} on {len(slow)} of {_cases(len(cases))}.", *_lines(slow)]
    if missing:
        sentences += [f"There is no speedup on {len(missing)} of {_cases(len(cases))}."]
        sentences += _lines(missing)
    if not sentences:
        sentences = [f"No case is measurably {beyond} ({len(cases)} timed)."]
    if unsure := [each for each in within if change_percent(each.speedup or 1) > limit_percent]:
        sentences += ["Some times are over the limit, but too uncertain to fail.", *_lines(unsure)]
    if verdict.checked_by == "package" and verdict.cases_skipped:
        sentences.append(f"The package skipped {len(verdict.cases_skipped)} of its tests.")
    status: GateStatus = "failed" if slow else "not_judged" if missing else "passed"
    exit_code = FAILED if slow else OUR_SIDE if missing else 0
    return Gate(status, " ".join(sentences), exit_code, limit_percent, cases)


def overall(outcomes: Sequence[Outcome]) -> Gate | None:
    """For one command, from those of its dtypes."""
    gates = {each.dtype: each.gate for each in outcomes if each.gate}
    if len(gates) <= 1:
        return next(iter(gates.values()), None)
    ordered = sorted(gates, key=lambda dtype: _WORST_FIRST.index(gates[dtype].status))
    summary = "\n".join(f"In {dtype}: {gates[dtype].summary}" for dtype in ordered)
    cases = [case for each in gates.values() for case in each.cases]
    return replace(gates[ordered[0]], summary=summary, cases=cases)


def _obstacle(
    verdict: Verdict, speedups: Sequence[CaseSpeedup], rows: Sequence[Row]
) -> tuple[str, int] | None:
    """Why no case can be judged, with the exit code for that."""
    if verdict.status != "passed":
        return f"The run did not pass ({verdict.status}).", exit_code_of(verdict.status)
    if verdict.executed_on == "interpreter":
        return "Triton's interpreter cannot time a kernel. Run the gate on a GPU.", OUR_SIDE
    if any(each.speedup for each in speedups):
        return None
    warnings = {each.code: each.message for each in reversed(verdict.warnings)}
    if failed := next((each for each in rows if each.status != "passed"), None):
        cause = warnings.get("baseline_failed", failed.status)
        exit_code = max(BAD_REQUEST, exit_code_of(failed.status))  # it is not the kernel's failure
        return f"The baseline failed, so mend it or name another. {cause}", exit_code
    if not speedups:
        return f"Nothing was timed. {warnings.get('not_timed', '')}".strip(), OUR_SIDE
    return None


def _status(case: CaseSpeedup, limit_percent: float) -> GateStatus:
    if not case.speedup_high:
        return "not_judged"
    return "failed" if change_percent(case.speedup_high) > limit_percent else "passed"


def _cases(number: int) -> str:
    return f"{number} case{'s' * (number != 1)}"


def _lines(cases: Sequence[CaseSpeedup]) -> list[str]:
    return [f"Case {each.case}: {describe_change(each)}" for each in cases]
