"""A command's parameters, made from its tool's request model so that the two cannot drift."""

from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

Json = Annotated[bool, typer.Option("--json", help="Print the tool's result as JSON.")]
Log = Annotated[bool, typer.Option("--log", help="Print the run's log to standard error.")]
Csv = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Add a row for each kernel and case to this CSV file."),
]
Trace = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="For a definition, add its trace lines to this file."),
]
MaxSlowdown = Annotated[
    str | None,
    typer.Option(
        metavar="PERCENT",
        help="Exit with 1 if any case is slower than the baseline by more than this, with its "
        "whole interval.",
    ),
]
Junit = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write a JUnit XML report, for CI systems.")
]
Markdown = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write a Markdown report, for pull requests.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run jobs on this Ray cluster's GPUs.")
]

_OUTPUTS = (
    ("max_slowdown", MaxSlowdown, None),
    ("junit", Junit, None),
    ("markdown", Markdown, None),
    ("csv", Csv, None),
    ("trace", Trace, None),
    ("log", Log, False),
    ("as_json", Json, False),
)
_KERNEL = "A source file, optionally path::name, or a solution's JSON."
_POSITIONAL = {
    "task": "A catalogue name, or a task's file or folder.",
    "kernel": _KERNEL,
    "kernels": _KERNEL,
    "model": "A file with Model and get_inputs, hf:NAME, or a Hugging Face folder.",
    "swaps": "Each is NAME=KERNEL: a module's class, and a kernel's file or run:ID.",
}
_REPEATED_FLAGS = {"cases": "--case", "baselines": "--baseline", "space": "--space"}


def signature_for(request: type[BaseModel], *, has_gate: bool) -> Signature:
    """Every option defaults to None, which leaves its real default to the engine."""
    parameters = [
        _parameter(name, field)
        for name, field in request.model_fields.items()
        if name not in ("wait_s", "folder_path") and (name != "model" or field.is_required())
    ]
    applies = {"trace": "task" in request.model_fields, "max_slowdown": has_gate}
    parameters += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, kind, default in _OUTPUTS
        if applies.get(name, True)
    ]
    return Signature(parameters)


def _parameter(name: str, field: FieldInfo) -> Parameter:
    kind = _plain_type(field.annotation)
    metavar = "REPEATABLE" if kind == list[str] else None
    if name == "dtype":  # where only one is taken, a second is then refused and not dropped
        kind, metavar = list[str], metavar or "TEXT"
    if name in _POSITIONAL:
        declared = typer.Argument(help=_POSITIONAL[name])
    else:
        flag = _REPEATED_FLAGS.get(name, f"--{name.replace('_', '-')}")
        if kind is bool:
            flag += f"/--no-{flag[2:]}"
        has_default = isinstance(field.default, str | int | float) and field.default != ""
        default = f" Default: {field.default}." if has_default else ""
        declared = typer.Option(
            flag,
            help=f"{field.description}{default}",
            metavar=metavar,
            show_default=False,
        )
    is_required = field.is_required() or name == "task"
    default_value = Parameter.empty if is_required else None
    annotation = Annotated[kind if is_required else kind | None, declared]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default_value, annotation=annotation)


def _plain_type(annotation: Any) -> Any:
    """Without limits or choices: the engine checks those, and names the nearest valid one."""
    origin = get_origin(annotation)
    if origin is Literal:
        return str
    if list in (origin, *map(get_origin, get_args(annotation))):
        return list[str]
    return annotation if origin is None else _plain_type(get_args(annotation)[0])
