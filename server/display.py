"""Results as tables for people. Text from kernels and tasks is never read as markup."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelbench_core import (
    BenchmarkVerdict,
    Comparison,
    Environment,
    TaskDetails,
    TaskList,
    Verdict,
)

_Cell = str | int | Text | None
_STATUS_STYLES = {"passed": "bold green", "unavailable": "bold yellow", "cancelled": "bold yellow"}
_CONTROL_CHARACTERS = dict.fromkeys({*range(32), *range(127, 160)} - {ord("\n"), ord("\t")}, "?")
_FIGURES: dict[str, Callable[[Any], _Cell]] = {
    "median": lambda each: _duration(each.median_us),
    "mean": lambda each: _duration(each.mean_us),
    "standard deviation": lambda each: _duration(each.std_us),
    "minimum": lambda each: _duration(each.min_us),
    "20% quantile": lambda each: _duration(each.p20_us),
    "80% quantile": lambda each: _duration(each.p80_us),
    "maximum": lambda each: _duration(each.max_us),
    "IQR": lambda each: _duration(each.iqr_us),
    "host": lambda each: _duration(each.host_us),
    "with host": lambda each: _duration(each.with_host_us),
    "launches": lambda each: each.launches,
    "peak MiB": lambda each: _number(
        each.peak_memory_bytes and each.peak_memory_bytes / 2**20, "g"
    ),
    "TFLOP/s": lambda each: _number(each.tflop_per_s),
    "TB/s": lambda each: _number(each.tb_per_s),
    "of roofline": lambda each: _number(each.roofline_share, ".0%"),
    "bound by": lambda each: each.bound,
    "speedup": lambda each: _number(each.speedup),
    "95% interval": lambda each: _interval(each),
}


def plain(text: str, style: str = "") -> Text:
    return Text(text.translate(_CONTROL_CHARACTERS), style)


def print_result(result: BaseModel, *, as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json(), flush=True)
    else:
        _show(Console(highlight=False), result)


def _show(console: Console, result: BaseModel) -> None:
    match result:
        case Verdict() | Comparison():
            _show_result(console, result)
        case TaskList():
            rows = ((task.name, task.description, "\n".join(task.cases)) for task in result.tasks)
            _table(console, ["task", "description", "cases"], rows)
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


def _show_result(console: Console, result: Verdict | Comparison) -> None:
    console.print(_status(result.status), plain(result.summary))
    if isinstance(result, Comparison):
        _show_ranking(console, result)
    else:
        for diagnostic in result.diagnostics:
            place = f"{diagnostic.file}:{diagnostic.line}: " if diagnostic.line else ""
            console.print(plain(f"  {place}{diagnostic.message}"), soft_wrap=True)
        if result.binding:
            console.print(plain(f"Called as {result.binding}"), soft_wrap=True)
        _show_cases(console, result)
    if isinstance(result, BenchmarkVerdict):
        _show_measurements(console, result)
    for warning in result.warnings:
        console.print(plain(f"{warning.code}:", "yellow"), plain(warning.message))
    console.print(plain("Next:", "bold"), plain(result.next_step))
    facts = (result.device, result.tolerance, f"seed {result.seed}", f"{result.elapsed_s:.1f} s")
    console.print(plain(", ".join(filter(None, facts)), "dim"))


def _show_cases(console: Console, verdict: Verdict) -> None:
    _table(
        console,
        ["case", "kernel>", "baseline>", "timer", "max error>"],
        (
            (
                case.name,
                _duration(case.kernel_us),
                _duration(case.baseline_us),
                case.timer,
                _number(case.max_abs_error, ".2g"),
            )
            for case in verdict.cases
        ),
    )
    _table(
        console,
        ["case", "forward>", "baseline>", "backward>", "baseline>"],
        (
            (
                case.name,
                _duration(case.kernel_forward_us),
                _duration(case.baseline_forward_us),
                _duration(case.kernel_backward_us),
                _duration(case.baseline_backward_us),
            )
            for case in verdict.cases
            if case.kernel_backward_us or case.baseline_backward_us
        ),
    )
    _table(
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
        _table(console, headings, (line for line in lines if any(line[1:])), wrap_headings=True)
    if len(verdict.baselines) > 1:
        _table(
            console,
            ["baseline", "status", "speedup over it>", "95% interval>"],
            (
                (each.name, _status(each.status), _number(each.speedup), _interval(each))
                for each in verdict.baselines
            ),
        )


def _show_ranking(console: Console, comparison: Comparison) -> None:
    _table(
        console,
        ["rank>", "kernel", "status", "speedup>", "95% interval>", "with host>"],
        (
            (
                each.rank,
                each.kernel,
                _status(each.status),
                _number(each.speedup),
                _interval(each),
                _number(each.speedup_with_host),
            )
            for each in comparison.ranking
        ),
    )
    if len(comparison.cases) > 1:
        _table(
            console,
            ["case", "winners", "fastest>", "baseline>"],
            (
                (
                    each.name,
                    "\n".join(each.winners),
                    *map(_duration, (each.kernel_us, each.baseline_us)),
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
        missing = Text("missing", "bold red" if check.required else "yellow")
        detail = check.detail if check.ok else f"{check.detail}\nFix: {check.fix}"
        rows.append((check.name, Text("ok", "green") if check.ok else missing, detail))
    _table(console, ["check", "state", "detail"], rows)


def _table(
    console: Console,
    headings: list[str],
    rows: Iterable[Iterable[_Cell]],
    *,
    wrap_headings: bool = False,
) -> None:
    """A heading that ends in `>` is a column of numbers, and is set flush right."""
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(
            plain(heading.removesuffix(">")),
            justify="right" if heading.endswith(">") else "left",
            no_wrap=heading.endswith(">") and not wrap_headings,
            overflow="fold",
        )
    for row in rows:
        cells = ("-" if cell is None else cell for cell in row)
        table.add_row(*(cell if isinstance(cell, Text) else plain(str(cell)) for cell in cells))
    if table.rows:
        console.print(table)


def _status(status: str) -> Text:
    return Text(status, _STATUS_STYLES.get(status, "bold red"))


def _number(value: float | None, form: str = ".3g") -> str | None:
    return None if value is None else format(value, form)


def _interval(result: Any) -> str | None:
    return f"{result.speedup_low:.4g} to {result.speedup_high:.4g}" if result.speedup else None


def _duration(time_us: float | None) -> str | None:
    if time_us is None:
        return None
    for unit, scale in (("s", 1e6), ("ms", 1e3)):
        if time_us >= scale:
            return f"{time_us / scale:.4g} {unit}"
    return f"{time_us:.4g} us"
