"""The `kernelbench-mcp` command. Each subcommand mirrors a tool."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NoReturn, TypeVar

import anyio
import typer
from pydantic import BaseModel
from rich.console import Console

from kernelbench_core import (
    BuildAndTestRequest,
    Comparison,
    Engine,
    Environment,
    RequestError,
    Verdict,
    __version__,
)

from . import display
from .clients import Client, configuration

T = TypeVar("T")

_BAD_REQUEST, _OUR_SIDE = 2, 3
_EXIT_CODES = {
    "passed": 0,
    **dict.fromkeys(("incorrect", "build_error", "runtime_error", "timeout", "rejected"), 1),
    "bad_task": _BAD_REQUEST,
}
_UNTIL_DONE_S = 86_400

app = typer.Typer(
    help="Build, check and benchmark GPU kernels, for coding agents and for people.",
    epilog="Exit codes: 0 passed, 1 the kernel failed, 2 bad request or task, 3 unavailable here.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _option(field: str, *flags: str) -> Any:
    """An option with the same help as the tool's argument. Its default is the engine's."""
    described = BuildAndTestRequest.model_fields[field]
    default = "" if described.default in (None, "", []) else f" Default: {described.default}."
    return typer.Option(*flags, help=f"{described.description}{default}", show_default=False)


Task = Annotated[str, typer.Argument(help="A catalogue name, or a task's file or folder.")]
KERNEL_HELP = "A Python file, optionally path::name."
Baseline = Annotated[str | None, _option("baseline")]
Cases = Annotated[list[str] | None, _option("cases", "--case")]
Dtype = Annotated[str | None, _option("dtype")]
Tolerance = Annotated[str | None, _option("tolerance")]
Rtol = Annotated[float | None, _option("rtol")]
Backward = Annotated[bool | None, _option("backward", "--backward/--no-backward")]
Arch = Annotated[str | None, _option("arch")]
Seed = Annotated[int | None, _option("seed")]
Tag = Annotated[str | None, _option("tag")]
Timeout = Annotated[float | None, _option("timeout_s")]
Json = Annotated[bool, typer.Option("--json", help="Print the tool's result as JSON.")]
Log = Annotated[bool, typer.Option("--log", help="Print the run's log to standard error.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def serve() -> None:
    """Run the MCP server on standard input and output."""
    from .tools import create_server  # the SDK takes most of a second to import

    try:
        create_server().run()
    except* RequestError as errors:
        _refuse(errors)
    except* BrokenPipeError:
        pass  # the client has gone, and the workers have been ended


@app.command()
def test(
    context: typer.Context,
    task: Task,
    kernel: Annotated[str, typer.Argument(help=KERNEL_HELP)],
    baseline: Baseline = None,
    timed: Annotated[bool, typer.Option(help="--no-timed only checks.")] = True,
    cases: Cases = None,
    dtype: Dtype = None,
    tolerance: Tolerance = None,
    rtol: Rtol = None,
    backward: Backward = None,
    arch: Arch = None,
    seed: Seed = None,
    tag: Tag = None,
    timeout_s: Timeout = None,
    log: Log = False,
    as_json: Json = False,
) -> None:
    """Build a kernel, check it, and time it against the baseline."""
    _evaluate(Engine.build_and_test, **context.params)


@app.command()
def benchmark(
    context: typer.Context,
    task: Task,
    kernel: Annotated[str | None, typer.Argument(help=KERNEL_HELP)] = None,
    baselines: Annotated[list[str] | None, _option("baseline", "--baseline")] = None,
    cases: Cases = None,
    dtype: Dtype = None,
    tolerance: Tolerance = None,
    rtol: Rtol = None,
    backward: Backward = None,
    arch: Arch = None,
    seed: Seed = None,
    tag: Tag = None,
    timeout_s: Timeout = None,
    log: Log = False,
    as_json: Json = False,
) -> None:
    """Measure a kernel in depth against each --baseline, or the baselines alone."""
    _evaluate(Engine.benchmark, **context.params)


@app.command()
def compare(
    context: typer.Context,
    task: Task,
    kernels: Annotated[list[str], typer.Argument(help=KERNEL_HELP)],
    baseline: Baseline = None,
    cases: Cases = None,
    dtype: Dtype = None,
    tolerance: Tolerance = None,
    rtol: Rtol = None,
    backward: Backward = None,
    arch: Arch = None,
    seed: Seed = None,
    tag: Tag = None,
    timeout_s: Timeout = None,
    log: Log = False,
    as_json: Json = False,
) -> None:
    """Check several kernels and rank them in one interleaved run."""
    _evaluate(Engine.compare, **context.params)


@app.command()
def tasks(
    task: Annotated[str | None, typer.Argument(help="Show this task instead of the list.")] = None,
    starter: Annotated[bool, typer.Option("--starter", help="Print only its starter.")] = False,
    as_json: Json = False,
) -> None:
    """List the catalogue, or show one task."""
    if task is None:
        if starter:
            _refuse(RequestError("--starter needs a task, as in `tasks softmax --starter`."))
        _print(_run(Engine.list_tasks), as_json)
    elif starter:
        print(_run(Engine.get_task, task).starter, end="")
    else:
        _print(_run(Engine.get_task, task), as_json)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Say what this machine has, what is missing, and the fix."""

    async def examine() -> Environment:
        async with Engine() as engine:
            return await engine.environment()

    with Console(stderr=True).status("starting a worker"):
        environment = _run(examine)
    _print(environment, as_json)
    if any(check.required and not check.ok for check in environment.checks):
        raise typer.Exit(_OUR_SIDE)


@app.command()
def config(client: Annotated[Client, typer.Argument(case_sensitive=False)]) -> None:
    """Print the configuration that adds this server to an MCP client."""
    found = configuration(client)
    typer.echo(f"Add this to {found.file}:", err=True)
    print(found.text)


def _evaluate(
    call: Callable[..., Awaitable[Verdict | Comparison]], as_json: bool, log: bool, **options: Any
) -> NoReturn:
    given = {name: value for name, value in options.items() if value not in (None, (), [])}
    errors = Console(stderr=True)

    async def evaluate() -> Verdict | Comparison:
        async with Engine() as engine:
            with errors.status("starting") as status:

                async def progress(elapsed_s: float, phase: str) -> None:
                    status.update(display.plain(f"{phase} ({elapsed_s:.0f} s)"))

                result = await call(engine, progress=progress, wait_s=_UNTIL_DONE_S, **given)
            offset = 0 if log else None
            while offset is not None:
                page = await engine.get_run(result.run_id, log_offset=offset)
                errors.print(display.plain(page.log), end="", soft_wrap=True)
                offset = page.next_log_offset
            return result

    result = _run(evaluate)
    _print(result, as_json)
    raise typer.Exit(_EXIT_CODES.get(result.status, _OUR_SIDE))


def _run(call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    try:
        return anyio.run(call, *arguments)
    except RequestError as error:
        _refuse(error)


def _refuse(error: BaseException) -> NoReturn:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    typer.echo(f"Error: {error}", err=True)
    raise SystemExit(_BAD_REQUEST)


def _print(result: BaseModel, as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json())
    else:
        display.show(Console(highlight=False), result)
