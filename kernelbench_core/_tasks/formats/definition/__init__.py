"""FlashInfer Trace and SOL-ExecBench: a JSON definition, with its workloads as the cases."""

from functools import partial
from typing import Any

from ...._contracts.job import Source
from ...sources.importing import TASK_MODULE, Checkout
from ..base import Case, Outline, function_starter
from .reading import from_text, key_file, read, saved_in

__all__ = ["KERNEL_FILES", "NAME", "from_text", "key_file", "load", "outline", "read", "saved_in"]

NAME: str = "definition"
KERNEL_FILES: tuple[str, ...] = ("solution.json", "solution*.json")


def outline(source: Source) -> Outline:
    task = saved_in(source)
    definition = task.definition
    signature = f"run({', '.join(definition.inputs)})"
    fixed = (f"{name}={axis.fixed}" for name, axis in definition.axes.items() if axis.type != "var")
    operands = (definition.inputs | definition.outputs).items()
    described = "; ".join(f"{name}: {operand}" for name, operand in operands)
    return Outline(
        description=definition.description or definition.name,
        size_names={*definition.variables, "workload"},
        cases=list(task.by_name),
        calling_convention=f"Send a solution's JSON, or define {signature}, which returns "
        f"{', '.join(definition.outputs)} or else takes them as further arguments and fills them. "
        f"{described}. {', '.join(fixed)}".strip(),
        starter=function_starter(signature),
        require_valid=task.chosen,
    )


def load(checkout: Checkout, cases: list[dict[str, Any]]) -> list[Case]:
    from .problem import open_problem

    task, module = saved_in(checkout.source), checkout.load(TASK_MODULE)
    return [
        Case(name, timed=True, open=partial(open_problem, task, workload, module, checkout))
        for name, workload in task.chosen(cases).items()
    ]
