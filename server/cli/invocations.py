"""Running the commands that judge a kernel, one or many, on one set of workers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.console import Console

from kernelbench_core import (
    BenchmarkRequest,
    BuildAndTestRequest,
    CompareRequest,
    Engine,
    ProfileModelRequest,
    ProfileRequest,
    RequestError,
    ShipRequest,
    TestModelRequest,
    TuneRequest,
    Verdict,
)

from ..output import display, spreadsheet, traces
from ..output.outcomes import AnyResult, Outcome
from ..output.pipes import LastingConsole
from ..output.tables import plain
from . import gate, reports
from .exit_codes import BAD_REQUEST, FAILED, exit_code_of

UNTIL_DONE_S = 86_400
_NAMING = ("task", "model", "kernel", "kernels", "swaps")


class Verb(NamedTuple):
    call: Callable[..., Awaitable[AnyResult]]
    request: type[
        BuildAndTestRequest
        | BenchmarkRequest
        | CompareRequest
        | ProfileRequest
        | TuneRequest
        | ProfileModelRequest
        | TestModelRequest
        | ShipRequest
    ]
    help: str
    has_gate: bool = False


VERBS = {
    "profile-model": Verb(
        Engine.profile_model,
        ProfileModelRequest,
        "Find where a model spends its time, and make a task of each hotspot.",
    ),
    "test-model": Verb(
        Engine.test_model,
        TestModelRequest,
        "Swap kernels into a model, check it, and time it end to end.",
        has_gate=True,
    ),
    "test": Verb(
        Engine.build_and_test,
        BuildAndTestRequest,
        "Build a kernel, check it, and time it against the baseline.",
        has_gate=True,
    ),
    "benchmark": Verb(
        Engine.benchmark,
        BenchmarkRequest,
        "Measure a kernel in depth against each --baseline, or the baselines alone.",
        has_gate=True,
    ),
    "compare": Verb(
        Engine.compare,
        CompareRequest,
        "Check several kernels and rank them in one interleaved run.",
    ),
    "profile": Verb(
        Engine.profile, ProfileRequest, "Find why a kernel is slow, or where it is unsafe."
    ),
    "tune": Verb(
        Engine.tune, TuneRequest, "Search for the fastest right values of a kernel's constants."
    ),
    "ship": Verb(
        Engine.ship, ShipRequest, "Write a package for a task's kernel, or for a model's swaps."
    ),
}


@dataclass(frozen=True)
class Invocation:
    verb: Verb
    name: str  # in reports
    arguments: dict[str, Any]
    dtypes: Sequence[str]
    max_slowdown_percent: float | None
    reports: list[reports.Report]
    csv: str | None
    trace: str | None
    log: bool
    as_json: bool
    place: str = ""  # in a list

    @classmethod
    def of(cls, verb: str, parameters: dict[str, Any], place: str = "") -> "Invocation":
        """Refuses bad options now, so that a long list does not stop half-way for a typing slip."""
        given = {name: value for name, value in parameters.items() if value not in (None, (), [])}
        outputs = ("max_slowdown", "csv", "trace", "log", "as_json")
        limit, csv, trace, log, as_json = (given.pop(name, None) for name in outputs)
        given = {name: value for name, value in given.items() if name not in reports.FORMS}
        request = VERBS[verb].request.parse(given)
        if limit is not None:
            limit = gate.parse_limit(limit)
            if not VERBS[verb].has_gate:
                raise RequestError(
                    f"--max-slowdown cannot judge {verb}. Move this line to another list, or give "
                    "--max-slowdown on the other lines and not to run."
                )
            gate.require_timed(request)
        if csv is not None:
            spreadsheet.require_appendable(csv)
        if trace is not None:
            traces.require_appendable(trace, given)
        return cls(
            VERBS[verb],
            name_of(verb, parameters),
            given,
            request.dtypes,
            limit,
            reports.asked_for(parameters),
            csv,
            trace,
            bool(log),
            bool(as_json),
            place,
        )


def name_of(verb: str, parameters: dict[str, Any]) -> str:
    """As it was typed, with nothing that changes between runs: CI systems follow a test by name."""
    values = (parameters.get(name) or () for name in _NAMING)
    words = [word for each in values for word in ([each] if isinstance(each, str) else each)]
    name = " ".join([verb, *("(source text)" if "\n" in word else word for word in words)])
    return f"{name} [{tag}]" if (tag := parameters.get("tag")) else name


async def run_all(invocations: Sequence[Invocation]) -> int:
    """Returns the highest exit code. One that fails does not stop the rest."""
    exit_codes, errors = [], LastingConsole(stderr=True)
    with reports.writing([(each.name, each.reports) for each in invocations]) as outcomes:
        async with Engine(shared=True) as engine:
            for invocation, own in zip(invocations, outcomes, strict=True):
                try:
                    exit_codes.append(await _run(engine, invocation, own, errors))
                except RequestError as error:
                    place = invocation.place and f"{invocation.place}: "
                    errors.print(plain(f"Error: {place}{error}"), soft_wrap=True)
                    own.append(Outcome.refusal(invocation.name, error))
                    exit_codes.append(BAD_REQUEST)
    return max(exit_codes)


async def _run(
    engine: Engine, invocation: Invocation, outcomes: list[Outcome], errors: Console
) -> int:
    """Adds to `outcomes` before it writes any file, so that a fault there loses no verdict."""
    if invocation.trace is not None:
        traces.require_definition(await engine.get_task(invocation.arguments["task"]))
    if invocation.place:
        errors.rule(plain(invocation.place), align="left")
    with errors.status("starting") as status:

        async def progress(elapsed_s: float, phase: str) -> None:
            status.update(plain(f"{phase} ({elapsed_s:.0f} s)"))

        result = await invocation.verb.call(
            engine, progress=progress, wait_s=UNTIL_DONE_S, **invocation.arguments
        )
    if invocation.log:
        log = (await engine.get_run(result.run_id)).log
        errors.print(plain(log), end="", soft_wrap=True)
    if isinstance(result, Verdict) and result.dtypes and invocation.verb.call is not Engine.ship:
        for each in result.dtypes:
            own = (await engine.get_run(each.run_id, wait_s=0)).result
            outcomes.append(_outcome(engine, invocation, own, each.dtype))
    else:
        outcomes.append(_outcome(engine, invocation, result, invocation.dtypes[0]))
    ruling = gate.overall(outcomes)
    display.print_outcomes(result, outcomes, ruling, as_json=invocation.as_json)
    if invocation.csv is not None:
        spreadsheet.append(invocation.csv, engine.rows(result.run_id))
    if invocation.trace is not None:
        traces.append(invocation.trace, engine.traces(result.run_id))
    return exit_code_of(result.status) or (ruling.exit_code if ruling else 0)


def _outcome(engine: Engine, invocation: Invocation, result: AnyResult, dtype: str) -> Outcome:
    speedups, ruling = engine.speedups(result.run_id), None
    if (limit := invocation.max_slowdown_percent) is not None:
        assert isinstance(result, Verdict)
        ruling = gate.rule(limit, result, dtype, speedups, engine.rows(result.run_id))
    return Outcome(
        name=invocation.name if dtype == "task" else f"{invocation.name} in {dtype}",
        status=result.status,
        summary=result.summary,
        is_kernels_fault=exit_code_of(result.status) == FAILED,
        result=result,
        dtype=dtype,
        speedups=speedups,
        gate=ruling,
    )
