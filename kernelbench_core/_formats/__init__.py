"""Task formats. To add one, write a module that satisfies `Format` and list it here."""

import ast

from .._models.errors import RequestError
from .._models.job import Setup, Source
from .._sources.cases import parse_case
from .._sources.importing import Checkout
from .._sources.syntax import global_names, parse
from . import kernelbench, native
from .base import Format, Task

_FORMATS: tuple[Format, ...] = (native, kernelbench)


def recognise(source: Source) -> tuple[Format, ast.Module]:
    try:
        tree = parse(source.text)
    except SyntaxError as error:
        raise RequestError(
            f"The task is not valid Python: {source.main}, line {error.lineno}: {error.msg}."
        ) from None
    names = global_names(tree)
    closest = max(
        _FORMATS, key=lambda each: len(names & {*each.REQUIRED_NAMES}) / len(each.REQUIRED_NAMES)
    )
    if missing := [name for name in closest.REQUIRED_NAMES if name not in names]:
        forms = "; ".join(f"{each.NAME}: {', '.join(each.REQUIRED_NAMES)}" for each in _FORMATS)
        raise RequestError(
            f"{source.main} is not a task: it defines no {' or '.join(missing)}. "
            f"Each format needs these names. {forms}."
        )
    return closest, tree


def load_task(setup: Setup, checkout: Checkout) -> Task:
    reader = next(each for each in _FORMATS if setup.format == each.NAME)
    return reader.load(checkout, [parse_case(case) for case in setup.cases])
