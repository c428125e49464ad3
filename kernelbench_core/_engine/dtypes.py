"""One call in several dtypes: a run for each, and one verdict made from theirs.

The call's `run_id` is its runs' ids, joined. So nothing more is stored, and any server or command
can wait for the call, or read it again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from .._contracts.errors import RequestError, quote, shorten
from .._contracts.job import Job
from .._contracts.requests import AnyRequest, Dtype
from .._contracts.results import DtypeResult, Notice, Verdict
from .._contracts.runs import AnyResult, advice_to_wait
from .._results.store.reading import Reader, bare_id

_BETWEEN_IDS = "-"
_MAX_SUMMARY_CHARS = 300


@dataclass(frozen=True)
class DtypeRun:
    """A run as it stands."""

    dtype: str
    result: AnyResult
    log: str


def split(request: AnyRequest, job: Job) -> list[tuple[AnyRequest, Job]]:
    """Each is what a call with that dtype alone would make, from one reading of the sources."""
    if len(request.dtypes) == 1 or job.shipping:  # one package serves them all
        return [(request, job)]
    pairs = []
    for dtype in request.dtypes:
        own = job.model_copy(deep=True)
        own.setup = own.setup.model_copy(update={"dtype": dtype})
        pairs.append((request.model_copy(update={"dtype": dtype}), own))
    return pairs


def ids_in(run_id: str) -> list[str]:
    """Anything that is not a call's id comes back whole, to be looked up as one run's."""
    ids = bare_id(run_id).split(_BETWEEN_IDS)
    is_joined = 1 < len(ids) <= len(get_args(Dtype)) and all(map(str.isalnum, ids))
    return ids if is_joined else [run_id]


def stored(reader: Reader, run_id: str) -> DtypeRun:
    run = reader.run(run_id)
    return DtypeRun(run.summary.dtype, reader.result(run), reader.log(run))


def combine(runs: Sequence[DtypeRun]) -> tuple[AnyResult, str]:
    """The call's result and log. Those of a single run are its own."""
    if len(runs) == 1:
        return runs[0].result, runs[0].log
    run_id = _BETWEEN_IDS.join(each.result.run_id for each in runs)
    verdicts = {each.dtype: each.result for each in runs if isinstance(each.result, Verdict)}
    if len(verdicts) < len(runs) or len({type(each) for each in verdicts.values()}) > 1:
        raise RequestError(
            f"{quote(run_id)} joins runs that are not one call's dtypes. Ask for each alone."
        )
    return _verdict(run_id, verdicts), _log(runs)


def _log(runs: Sequence[DtypeRun]) -> str:
    """It stops after one that may still grow, so that offsets stay valid."""
    text = ""
    for run in runs:
        text += f"[dtype {run.dtype}]\n{run.log}"
        if run.result.status == "running":
            break
    return text


def _verdict(run_id: str, verdicts: dict[str, Verdict]) -> Verdict:
    # A failure does not end the wait, or the dtypes after it would never be reported.
    unfinished = [dtype for dtype, each in verdicts.items() if each.status == "running"]
    failed = [dtype for dtype, each in verdicts.items() if each.status != "passed"]
    lead = verdicts[lead_dtype := (unfinished or failed or [*verdicts])[0]]
    standings = ", ".join(f"{dtype} {_standing(each)}" for dtype, each in verdicts.items())
    return lead.model_copy(
        update={
            "run_id": run_id,
            "summary": f"{standings}. In {lead_dtype}: {lead.summary}",
            "next_step": advice_to_wait(run_id) if unfinished else lead.next_step,
            "warnings": _warnings(lead, verdicts),
            "elapsed_s": max(each.elapsed_s for each in verdicts.values()),
            "repro": _repro(verdicts),
            "dtypes": [
                DtypeResult(
                    dtype=dtype,
                    status=each.status,
                    summary=shorten(each.summary, _MAX_SUMMARY_CHARS),
                    speedup=each.speedup,
                    run_id=each.run_id,
                )
                for dtype, each in verdicts.items()
            ],
        }
    )


def _standing(verdict: Verdict) -> str:
    speedup = f" (speedup {verdict.speedup:.3g})" if verdict.speedup else ""
    return f"{verdict.status}{speedup}"


def _warnings(lead: Verdict, verdicts: dict[str, Verdict]) -> list[Notice]:
    """A reason to doubt any of the dtypes is a reason to doubt the call."""
    warnings = list(lead.warnings)
    for dtype, verdict in verdicts.items():
        known = {each.code for each in warnings}
        warnings += [
            Notice(code=each.code, message=f"In {dtype}: {each.message}")
            for each in verdict.warnings
            if each.code not in known
        ]
    return warnings


def _repro(verdicts: dict[str, Verdict]) -> str:
    """The first run's command already names its dtype, unless that is the default."""
    first, *others = verdicts
    named = [first, *others] if first == "task" else others
    return verdicts[first].repro + "".join(f" --dtype {dtype}" for dtype in named)
