"""KernelBench problems, unchanged: `Model`, `get_inputs`, and sizes as module globals."""

import ast
import inspect
from functools import partial
from typing import Any

from .._checking.rule import Rule
from .._sources.cases import case_name
from .._sources.importing import Checkout
from .._sources.syntax import assigned_names, literals
from .base import TASK_MODULE, Case, Origin, Outline, Problem, Task
from .declarations import declarations

NAME: str = "kernelbench"
REQUIRED_NAMES: tuple[str, ...] = ("Model", "get_inputs")

_ORIGIN_SEED = 42
_ORIGIN_TRIALS = 5


def outline(tree: ast.Module) -> Outline:
    return Outline(
        size_names=assigned_names(tree),
        cases=[case_name(literals(tree))],
        calling_convention="Define class ModelNew with the constructor and forward arguments of "
        "Model. Both are built under one seed, so create the same layers in the same order. "
        "They run in training mode, with gradients only if backward is on. Where Model has no "
        "weights, a plain kernel_function with forward's arguments works too.",
        starter=_starter(tree),
    )


def _starter(tree: ast.Module) -> str:
    """The problem's own code under the name `ModelNew`, without its generators."""
    generators = ("get_inputs", "get_init_inputs")
    kept = [node for node in tree.body if getattr(node, "name", None) not in generators]
    starter = ast.parse(ast.unparse(ast.Module(kept, type_ignores=[])))
    for node in ast.walk(starter):
        if isinstance(node, ast.ClassDef) and node.name == "Model":
            node.name = "ModelNew"
        elif isinstance(node, ast.Name) and node.id == "Model":
            node.id = "ModelNew"
    return ast.unparse(starter) + "\n"


def load(checkout: Checkout, cases: list[dict[str, Any]]) -> Task:
    return Task(
        cases=[
            Case(case_name(sizes), timed=True, open=partial(_problem, checkout, sizes))
            for sizes in cases or [{}]
        ],
        origin=Origin(_ORIGIN_SEED, _origin_trial_seeds, _origin_rule),
    )


def _problem(checkout: Checkout, sizes: dict[str, Any], floats: Any) -> Problem:
    replaced: dict[str, Any] = {}

    def resize(names: dict[str, Any]) -> None:
        for name, size in sizes.items():
            if name in names and names[name] is not size:
                replaced[name], names[name] = names[name], size

    names = vars(checkout.load(TASK_MODULE, after_statement=resize))
    return Problem(
        draw_inputs=names["get_inputs"],
        reference=names["Model"],
        constructor_args=names.get("get_init_inputs", tuple),
        # Candidates written for the original evaluator run in their problem's namespace.
        shared_globals={name: value for name, value in names.items() if not name.startswith("__")},
        replaced_globals=replaced,
        **declarations(names, lambda: [*inspect.signature(names["Model"].forward).parameters][1:]),
    )


def _origin_trial_seeds() -> list[int]:
    import torch

    generator = torch.Generator().manual_seed(_ORIGIN_SEED)
    return [
        int(torch.randint(0, 2**32 - 1, (1,), generator=generator)) for _ in range(_ORIGIN_TRIALS)
    ]


def _origin_rule(dtype: str) -> Rule:
    tolerance = 1e-2 if dtype in ("fp16", "bf16") else 1e-4
    return Rule("origin", rtol=tolerance, atol=tolerance)
