"""Results as people read them."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel
from rich.console import Console
from rich.text import Text

from kernelbench_core import (
    BenchmarkVerdict,
    Comparison,
    Environment,
    History,
    ModelProfile,
    ModelVerdict,
    Profile,
    TaskDetails,
    TaskList,
    Tuning,
    Verdict,
)

from .details import show_history, show_profile, show_tuning
from .models import show_hotspots, show_swaps
from .outcomes import AnyResult, Gate, Outcome
from .pipes import LastingConsole, print_line
from .tables import Cell, duration, interval, number, plain, print_table, status_text

_UNLIMITED_COLUMNS = 10_000
_FIGURES: dict[str, Callable[[Any], Cell]] = {
    "median": lambda each: duration(each.median_us),
    "mean": lambda each: duration(each.mean_us),
    "standard deviation": lambda each: duration(each.std_us),
    "minimum": lambda each: duration(each.min_us),
    "20% quantile": lambda each: duration(each.p20_us),
    "80% quantile": lambda each: duration(each.p80_us),
    "maximum": lambda each: duration(each.max_us),
    "IQR": lambda each: duration(each.iqr_us),
    "host": lambda each: duration(each.host_us),
    "with host": lambda each: duration(each.with_host_us),
    "launches": lambda each: each.launches,
    "peak MiB": lambda each: number(each.peak_memory_bytes and each.peak_memory_bytes / 2**20, "g"),
    "TFLOP/s": lambda each: number(each.tflop_per_s),
    "TB/s": lambda each: number(each.tb_per_s),
    "of roofline": lambda each: number(each.roofline_share, ".0%"),
    "bound by": lambda each: each.bound,
    "speedup": lambda each: number(each.speedup),
    "95% interval": lambda each: interval(each),
}


def print_outcomes(
    result: BaseModel, outcomes: Sequence[Outcome], gate: Gate | None, *, as_json: bool
) -> None:
    """A command's result, with each of its dtypes in full, and what its gate found."""
    if as_json:
        if not gate:
            return print_result(result, as_json=True)
        fields = result.model_dump(mode="json") | {"gate": _as_json(gate)}
        print_line(json.dumps(fields, ensure_ascii=False, separators=(",", ":")))
        console: Console = LastingConsole(stderr=True, highlight=False)
    else:
        console = _console()
        for outcome in outcomes:
            assert outcome.result
            if len(outcomes) > 1:
                console.print(plain(f"In {outcome.dtype}:", "bold underline"))
            _show(console, outcome.result)
        if isinstance(result, Verdict):
            _show_dtypes(console, result)
    if gate:
        style = "bold green" if gate.status == "passed" else "bold red"
        heading = plain(f"Gate {gate.status.replace('_', ' ')}:", style)
        console.print(heading, plain(gate.summary), soft_wrap=True)


def _as_json(gate: Gate) -> dict[str, Any]:
    return {
        "status": gate.status,
        "summary": gate.summary,
        "max_slowdown_percent": gate.limit_percent,
        "cases": [
            {"dtype": each.dtype, "status": each.status, **each.speedup.model_dump()}
            for each in gate.cases
        ],
    }


def print_result(result: BaseModel, *, as_json: bool) -> None:
    if as_json:
        print_line(result.model_dump_json())
    else:
        _show(_console(), result)


def _console() -> Console:
    # A pipe has no width, and its reader may look for a word that folding would split.
    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    return LastingConsole(highlight=False, width=None if has_width else _UNLIMITED_COLUMNS)


def _show(console: Console, result: BaseModel) -> None:
    match result:
        case Verdict() | Comparison() | Profile() | Tuning() | ModelProfile():
            _show_result(console, result)
        case History():
            show_history(console, result)
        case TaskList():
            rows = ((task.name, task.description, "\n".join(task.cases)) for task in result.tasks)
            print_table(console, ["task", "description", "cases"], rows)
        case TaskDetails():
            from rich.syntax import Syntax  # here, since it would add 40 ms to the server's start

            console.print(
                plain(result.name, "bold"), plain(f"({result.format}) {result.description}")
            )
            console.print(Syntax(plain(result.source).plain, "python", background_color="default"))
            console.print(plain(result.calling_convention))
            for path in result.examples:
                console.print(plain(f"Example solution: {path}"), soft_wrap=True)
        case Environment():
            _show_environment(console, result)


def _show_result(console: Console, result: AnyResult) -> None:
    console.print(status_text(result.status), plain(result.summary))
    for diagnostic in () if isinstance(result, Comparison) else result.diagnostics:
        place = f"{diagnostic.file}:{diagnostic.line}: " if diagnostic.line else ""
        console.print(plain(f"  {place}{diagnostic.message}"), soft_wrap=True)
    match result:
        case Comparison():
            _show_ranking(console, result)
        case Profile():
            show_profile(console, result)
        case ModelProfile():
            show_hotspots(console, result)
        case ModelVerdict():
            _show_cases(console, result)
            show_swaps(console, result)
        case Tuning():
            show_tuning(console, result)
        case Verdict():
            if result.binding:
                console.print(plain(f"Called as {result.binding}"), soft_wrap=True)
            _show_cases(console, result)
    if isinstance(result, BenchmarkVerdict):
        _show_measurements(console, result)
    if isinstance(result, Verdict):
        _show_dtypes(console, result)
    _show_libraries(console, result)
    for limit in result.limits if isinstance(result, Verdict) else ():
        words = f"{limit.message} Shown by {limit.input}."
        console.print(plain(f"Limit ({limit.code}):", "yellow"), plain(words))
    for warning in result.warnings:
        console.print(plain(f"{warning.code}:", "yellow"), plain(warning.message))
    console.print(plain("Next:", "bold"), plain(result.next_step))
    facts = (result.device, result.tolerance, f"seed {result.seed}", f"{result.elapsed_s:.1f} s")
    console.print(plain(", ".join([*filter(None, facts), f"run:{result.run_id}"]), "dim"))


def _show_libraries(console: Console, result: AnyResult) -> None:
    tried = result.libraries or []
    rows = (
        (
            each.case,
            each.name,
            "used" if each.used else status_text(each.status),
            duration(each.time_us),
        )
        for each in tried
    )
    print_table(console, ["case", "library", "status", "screened>"], rows)
    for words in dict.fromkeys(f"{each.name}: {each.summary}" for each in tried if each.summary):
        console.print(plain(words))


def _show_dtypes(console: Console, verdict: Verdict) -> None:
    rows = (
        (each.dtype, status_text(each.status), number(each.speedup), f"run:{each.run_id}")
        for each in verdict.dtypes or ()
    )
    print_table(console, ["dtype", "status", "speedup>", "run"], rows)


def _show_cases(console: Console, verdict: Verdict) -> None:
    print_table(
        console,
        ["case", "kernel>", "baseline>", "timer", "max error>"],
        (
            (
                case.name,
                duration(case.kernel_us),
                duration(case.baseline_us),
                case.timer,
                number(case.max_abs_error, ".2g"),
            )
            for case in verdict.cases
        ),
    )
    print_table(
        console,
        ["case", "forward>", "baseline>", "backward>", "baseline>"],
        (
            (
                case.name,
                duration(case.kernel_forward_us),
                duration(case.baseline_forward_us),
                duration(case.kernel_backward_us),
                duration(case.baseline_backward_us),
            )
            for case in verdict.cases
            if case.kernel_backward_us or case.baseline_backward_us
        ),
    )
    print_table(
        console,
        ["GPU kernel", "registers>", "shared bytes>", "spilled bytes>"],
        (
            (each.name, each.registers, each.shared_bytes, each.spill_bytes)
            for each in verdict.resources
        ),
    )
    if verdict.build:
        console.print(f"Built with the {verdict.build} headers.")
    if verdict.custom_kernel_share:
        console.print(f"Its own kernels take {verdict.custom_kernel_share:.0%} of its device time.")
    for skipped in verdict.cases_skipped:
        console.print(plain(f"Skipped {skipped.name}: {skipped.reason}"))
    if verdict.speedup_with_host and any(
        case.timer != "wall" for case in verdict.cases if case.timer
    ):
        console.print(f"With launch and Python overhead: {verdict.speedup_with_host:.3g}x")


def _show_measurements(console: Console, verdict: BenchmarkVerdict) -> None:
    for case in dict.fromkeys(each.case for each in verdict.measurements):
        measured = [each for each in verdict.measurements if each.case == case]
        # Figures down and kernels across, so that it fits a terminal.
        lines = [[name, *map(cell, measured)] for name, cell in _FIGURES.items()]
        headings = [case, *(f"{each.kernel}>" for each in measured)]
        print_table(
            console, headings, (line for line in lines if any(line[1:])), wrap_headings=True
        )
    if len(verdict.baselines) > 1:
        print_table(
            console,
            ["baseline", "status", "speedup over it>", "95% interval>"],
            (
                (each.name, status_text(each.status), number(each.speedup), interval(each))
                for each in verdict.baselines
            ),
        )


def _show_ranking(console: Console, comparison: Comparison) -> None:
    print_table(
        console,
        ["rank>", "kernel", "status", "speedup>", "95% interval>", "with host>"],
        (
            (
                each.rank,
                each.kernel,
                status_text(each.status),
                number(each.speedup),
                interval(each),
                number(each.speedup_with_host),
            )
            for each in comparison.ranking
        ),
    )
    if len(comparison.cases) > 1:
        print_table(
            console,
            ["case", "winners", "fastest>", "baseline>"],
            (
                (
                    each.name,
                    "\n".join(each.winners),
                    *map(duration, (each.kernel_us, each.baseline_us)),
                )
                for each in comparison.cases
            ),
        )
    for each in comparison.ranking:
        if each.status != "passed":
            console.print(plain(f"{each.kernel}: {each.summary}"))


def _show_environment(console: Console, environment: Environment) -> None:
    console.print(plain(environment.summary))
    rows = []
    for check in environment.checks:
        missing = Text(
            "failed" if check.required else "missing", "bold red" if check.required else "yellow"
        )
        detail = check.detail if check.ok else f"{check.detail}\nFix: {check.fix}"
        rows.append((check.name, Text("ok", "green") if check.ok else missing, detail))
    print_table(console, ["check", "state", "detail"], rows)
    if len(environment.devices) > 1:
        devices = ((each.name, each.model, each.fault) for each in environment.devices)
        print_table(console, ["device", "model", "set aside for"], devices)
