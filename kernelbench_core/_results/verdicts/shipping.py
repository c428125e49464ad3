"""The result of `ship`."""

import shlex

from ..._contracts.errors import shorten
from ..._contracts.job import Outcome
from ..._contracts.results import DtypeResult, Verdict
from ..._contracts.shipping import ARCHIVE_FILE, Shipping, ShipVerdict
from .findings import Findings
from .models import model_verdict
from .verdict import verdict

_MAX_SUMMARY_CHARS = 300


def ship_verdict(findings: Findings) -> ShipVerdict:
    shipping, shipped, run_id = (
        findings.job.shipping,
        findings.outcome.shipped,
        findings.run_fields["run_id"],
    )
    assert shipping
    result = ShipVerdict(**dict(_usual(findings, findings.outcome)))
    has_several = len({each.dtype for each in shipping.variants}) > 1
    if shipped and has_several:
        outcomes = {shipped.dtype: findings.outcome} | shipped.other_dtypes
        verdicts = {dtype: _usual(findings, each) for dtype, each in outcomes.items()}
        result.dtypes = [
            DtypeResult(
                dtype=dtype,
                summary=shorten(each.summary, _MAX_SUMMARY_CHARS),
                **each.model_dump(include={"status", "speedup", "run_id"}),
            )
            for dtype, each in verdicts.items()
        ]
        result.summary = f"In {shipped.dtype}: {result.summary}"
    if ARCHIVE_FILE in findings.outcome.files:
        result.resource = f"kernelbench://packages/{run_id}"
    if result.status == "rejected":
        result.limits = findings.kernels[0].outcome.limits
    if result.status != "passed" or not shipped:
        return result
    result.package, result.guards = shipping.out, shipped.guards
    place = (
        f"Wrote {shipping.name} to {shipping.out}."
        if shipping.out
        else f"Made {shipping.name}, and wrote no folder."
    )
    result.summary = f"{place} {result.summary}"
    if not shipped.guards:
        result.summary += (
            " The kernel was slower on every case, so the package only calls the reference."
        )
    elif shipped.slower_cases:
        result.summary += (
            f" The reference takes {'; '.join(shipped.slower_cases)}, where the kernel was slower."
        )
    elif (result.speedup_high or 1) < 1:
        result.summary += " The kernel alone was not slower: the guards and the operator cost that."
    result.next_step = _how_to_use(shipping, result, is_model=findings.job.setup.use != "task")
    return result


def _usual(findings: Findings, outcome: Outcome) -> Verdict:
    outcome = outcome.model_copy(update={"machine": findings.outcome.machine})
    own = Findings(findings.job, outcome, findings.run_fields, findings.paths)
    return verdict(own) if findings.job.setup.use == "task" else model_verdict(own)


def _how_to_use(shipping: Shipping, result: ShipVerdict, *, is_model: bool) -> str:
    name = shipping.name
    install = (
        f"Run `pip install {shlex.quote(shipping.out)}`"
        if shipping.out
        else f"Read the resource {result.resource}, a ZIP archive. Unpack it, `pip install` that"
    )
    use = (
        f"`from {name} import apply`, and `apply(model)`"
        if is_model
        else f"`from {name} import {name}`"
    )
    return f"{install}, then {use}. `guards` has the calls that reach the kernel: `cases` add more."
