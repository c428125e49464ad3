"""KernelBench problems, unchanged: `Model`, `get_inputs`, and sizes as module globals."""

import ast
import inspect
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from ..._contracts.job import Source
from ..._contracts.tolerance import Rule
from ..sources.cases import case_name
from ..sources.importing import TASK_MODULE, Checkout
from ..sources.parsing import apart_if_large
from ..sources.syntax import assigned_names, literals, parse
from . import libraries
from .base import Case, Origin, Outline, Problem, as_imported
from .declarations import DECLARATIONS, declarations, declared_rule, require_no_misspelling

NAME: str = "kernelbench"
REQUIRED_NAMES: tuple[str, ...] = ("Model", "get_inputs")
KERNEL_FILES: tuple[str, ...] = ("kernel.py", "input.py")

_ORIGIN_SEED = 42
_ORIGIN_TRIALS = 5


def outline(source: Source) -> Outline:
    return _outline(source.text)


@apart_if_large
def _outline(text: str) -> Outline:
    tree = parse(text)
    require_no_misspelling(tree, DECLARATIONS, in_any_case=False)  # its sizes are lower case
    return Outline(
        description=ast.get_docstring(tree) or _docstring_of_model(tree),
        size_names=assigned_names(tree),
        cases=[case_name(literals(tree))],
        calling_convention="Define class ModelNew with the constructor and forward arguments of "
        "Model. Both are built under one seed, so create the same layers in the same order. "
        "They run in training mode, with gradients only if backward is on. Or define a plain "
        "kernel_function with forward's arguments, then Model's weights by their names, with "
        "underscores for dots, and any of the constructor's arguments.",
        starter=_starter(tree),
    )


def _docstring_of_model(tree: ast.Module) -> str:
    models = (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Model")
    return next(map(ast.get_docstring, models), None) or ""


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


def load(checkout: Checkout, cases: list[dict[str, Any]]) -> list[Case]:
    return [
        Case(case_name(sizes), timed=True, open=partial(_problem, checkout, sizes))
        for sizes in cases or [{}]
    ]


def load_resized(checkout: Checkout, sizes: dict[str, Any]) -> tuple[ModuleType, dict[str, Any]]:
    """Its module with `sizes` among the globals, and the values that those replaced."""
    replaced: dict[str, Any] = {}

    def resize(names: dict[str, Any]) -> None:
        for name, size in sizes.items():
            if name in names and names[name] is not size:
                replaced[name], names[name] = names[name], size

    checkout.copy_data()
    return checkout.load(TASK_MODULE, after_statement=resize), replaced


def _problem(checkout: Checkout, sizes: dict[str, Any], floats: Any) -> Problem:
    from .binding import with_weights_of

    module, replaced = load_resized(checkout, sizes)
    names = vars(module)
    tolerance = names.get("TOLERANCE")
    return Problem(
        rule=declared_rule(tolerance) if isinstance(tolerance, str | dict) else None,
        draw_inputs=names["get_inputs"],
        reference=names["Model"],
        constructor_args=names.get("get_init_inputs", tuple),
        adapt=partial(with_weights_of, names["Model"]),
        origin=Origin(_origin_trial_seeds, _origin_rule, _ORIGIN_SEED, on_host=True, change=_cast),
        modules=as_imported(module),
        # Candidates written for the original evaluator run in their problem's namespace.
        shared_globals={name: value for name, value in names.items() if not name.startswith("__")},
        replaced_globals=replaced,
        libraries=names.get(libraries.DECLARATION, {}),
        **declarations(names, lambda: [*inspect.signature(names["Model"].forward).parameters][1:]),
    )


def _cast(problem: Problem, floats: Any) -> Problem:
    """The original evaluator works in one dtype, which is float32 unless it is told another."""
    import torch

    dtype = floats or torch.float32

    def constructor_args() -> list[Any]:
        given = problem.constructor_args()
        return [each.to(dtype) if torch.is_tensor(each) else each for each in given]

    return replace(problem, constructor_args=constructor_args, cast=dtype)


def _origin_trial_seeds() -> list[int]:
    import torch

    generator = torch.Generator().manual_seed(_ORIGIN_SEED)
    return [
        int(torch.randint(0, 2**32 - 1, (1,), generator=generator)) for _ in range(_ORIGIN_TRIALS)
    ]


def _origin_rule(dtype: str) -> Rule:
    tolerance = 1e-2 if dtype in ("fp16", "bf16") else 1e-4
    return Rule("origin", rtol=tolerance, atol=tolerance)
