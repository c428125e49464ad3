"""Running the commands that judge a kernel, one or many, on one set of workers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.console import Console

from kernelbench_core import (
    BenchmarkRequest,
    BuildAndTestRequest,
    CompareRequest,
    Comparison,
    Engine,
    ModelProfile,
    Profile,
    ProfileModelRequest,
    ProfileRequest,
    RequestError,
    TestModelRequest,
    TuneRequest,
    Tuning,
    Verdict,
)

from ..output import display, spreadsheet, traces
from ..output.pipes import LastingConsole
from ..output.tables import plain

BAD_REQUEST, OUR_SIDE = 2, 3
_EXIT_CODES = {
    "passed": 0,
    **dict.fromkeys(("incorrect", "build_error", "runtime_error", "timeout", "rejected"), 1),
    "bad_task": BAD_REQUEST,
}
UNTIL_DONE_S = 86_400


class Verb(NamedTuple):
    call: Callable[..., Awaitable[Verdict | Comparison | Profile | Tuning | ModelProfile]]
    request: type[
        BuildAndTestRequest
        | BenchmarkRequest
        | CompareRequest
        | ProfileRequest
        | TuneRequest
        | ProfileModelRequest
        | TestModelRequest
    ]
    help: str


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
    ),
    "test": Verb(
        Engine.build_and_test,
        BuildAndTestRequest,
        "Build a kernel, check it, and time it against the baseline.",
    ),
    "benchmark": Verb(
        Engine.benchmark,
        BenchmarkRequest,
        "Measure a kernel in depth against each --baseline, or the baselines alone.",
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
}


@dataclass(frozen=True)
class Invocation:
    verb: Verb
    arguments: dict[str, Any]
    csv: str | None
    trace: str | None
    log: bool
    as_json: bool
    place: str = ""  # in a list

    @classmethod
    def of(cls, verb: str, parameters: dict[str, Any], place: str = "") -> "Invocation":
        """Refuses bad options now, so that a long list does not stop half-way for a typing slip."""
        given = {name: value for name, value in parameters.items() if value not in (None, (), [])}
        outputs = ("csv", "trace", "log", "as_json")
        csv, trace, log, as_json = (given.pop(name, None) for name in outputs)
        VERBS[verb].request.parse(given)
        if csv is not None:
            spreadsheet.require_appendable(csv)
        if trace is not None:
            traces.require_appendable(trace, given)
        return cls(VERBS[verb], given, csv, trace, bool(log), bool(as_json), place)


async def run_all(invocations: Sequence[Invocation]) -> int:
    """Returns the highest exit code. One that fails does not stop the rest."""
    exit_codes, errors = [], LastingConsole(stderr=True)
    async with Engine(shared=True) as engine:
        for invocation in invocations:
            try:
                exit_codes.append(await _run(engine, invocation, errors))
            except RequestError as error:
                place = invocation.place and f"{invocation.place}: "
                errors.print(plain(f"Error: {place}{error}"), soft_wrap=True)
                exit_codes.append(BAD_REQUEST)
    return max(exit_codes)


async def _run(engine: Engine, invocation: Invocation, errors: Console) -> int:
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
    display.print_result(result, as_json=invocation.as_json)
    if invocation.csv is not None:
        spreadsheet.append(invocation.csv, engine.rows(result.run_id))
    if invocation.trace is not None:
        traces.append(invocation.trace, engine.traces(result.run_id))
    return _EXIT_CODES.get(result.status, OUR_SIDE)
