"""Our own format, as `docs/reference/tasks.md` has it: `make_inputs`, `reference` and `CASES`."""

import ast
import inspect
import math
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from ..._contracts.job import Source
from ..sources.cases import case_name
from ..sources.importing import TASK_MODULE, Checkout
from ..sources.parsing import apart_if_large
from ..sources.syntax import find_function, literals, parse
from . import libraries
from .base import Case, Outline, Problem, as_imported, function_starter
from .declarations import DECLARATIONS, declarations, declared_rule, require_no_misspelling

NAME: str = "native"
REQUIRED_NAMES: tuple[str, ...] = ("make_inputs", "reference")
KERNEL_FILES: tuple[str, ...] = ("kernel.py",)

_OPTIONAL_NAMES = (*DECLARATIONS, "CASES", "UNTIMED")
_COUNTS = ("flops", "bytes_moved", "backward_flops", "backward_bytes_moved")
# All that are read.
NAMES = (*REQUIRED_NAMES, *_OPTIONAL_NAMES, *_COUNTS, "check", "output_cdf", libraries.DECLARATION)


def outline(source: Source) -> Outline:
    return _outline(source.text)


@apart_if_large
def _outline(text: str) -> Outline:
    tree = parse(text)
    require_no_misspelling(tree, _OPTIONAL_NAMES, in_any_case=True)
    generator, reference = find_function(tree, "make_inputs"), find_function(tree, "reference")
    size_names = None
    if generator and not generator.args.kwarg:
        size_names = {each.arg for each in (*generator.args.args, *generator.args.kwonlyargs)}
    signature = f"kernel_function({ast.unparse(reference.args) if reference else '*inputs'})"
    declared = map(literals(tree).get, ("CASES", "UNTIMED"))
    sizes = [case for cases in declared if isinstance(cases, list | tuple) for case in cases]
    return Outline(
        description=ast.get_docstring(tree) or "",
        size_names=size_names,
        cases=list(dict.fromkeys(case_name(case) for case in sizes if isinstance(case, dict))),
        calling_convention=f"Define {signature}. It gets what make_inputs returns, on the "
        "device, and returns what reference returns: the same shapes and dtypes.",
        starter=function_starter(signature),
    )


def load(checkout: Checkout, cases: list[dict[str, Any]]) -> list[Case]:
    checkout.copy_data()
    module = checkout.load(TASK_MODULE)
    names = vars(module)
    timed, untimed = _case_list(names, "CASES"), _case_list(names, "UNTIMED")
    if cases:
        defaults = next(iter(timed + untimed), {})
        own = timed + untimed
        timed, untimed = [case if case in own else defaults | case for case in cases], []
    by_name = {
        case_name(sizes): Case(case_name(sizes), is_timed, partial(_problem, module, sizes))
        for group, is_timed in ((timed if timed or untimed else [{}], True), (untimed, False))
        for sizes in group
    }
    return list(by_name.values())


def _case_list(names: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    cases = names.get(name, [])
    if not isinstance(cases, list | tuple) or not all(isinstance(case, dict) for case in cases):
        raise TypeError(f'{name} must be a list of dicts, like [{{"rows": 32}}]')
    return list(cases)


def _problem(module: ModuleType, sizes: dict[str, Any], floats: Any) -> Problem:
    names = vars(module)

    def takes_dtype(name: str) -> bool:
        return "dtype" in inspect.signature(names[name]).parameters

    def call(name: str) -> Any:
        # Drawing in fp16 and casting up would give float32 inputs on which TF32 is exact.
        return names[name](**(sizes | {"dtype": floats} if floats and takes_dtype(name) else sizes))

    def draw_inputs() -> Sequence[Any]:
        inputs = call("make_inputs")
        return inputs if isinstance(inputs, tuple | list) else (inputs,)

    def count(name: str) -> float | None:
        if name not in names or (name.endswith("bytes_moved") and floats and not takes_dtype(name)):
            return None  # bytes that were counted for another dtype would give a wrong rate
        value = float(call(name))
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must return a finite count, not {value}")
        return value

    # Where it is a 16-bit task, whatever it draws in float32 is so on purpose.
    own_dtype = inspect.signature(names["make_inputs"]).parameters.get("dtype")
    return Problem(
        keeps_float32=own_dtype is not None and getattr(own_dtype.default, "itemsize", 0) == 2,
        draw_inputs=draw_inputs,
        reference=names["reference"],
        **declarations(names, lambda: [*inspect.signature(names["reference"]).parameters]),
        rule=declared_rule(names.get("TOLERANCE")),
        check=names.get("check"),
        output_cdf=names.get("output_cdf"),
        modules=as_imported(module),
        flops=count("flops"),
        bytes_moved=count("bytes_moved"),
        backward_flops=count("backward_flops"),
        backward_bytes_moved=count("backward_bytes_moved"),
        libraries=names.get(libraries.DECLARATION, {}),
    )
