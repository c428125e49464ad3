"""The table in a package's `_guards.py`: its dispatchers, their kernels and their calls."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._contracts.shipping import SwappedModule
from .plan import Plan, Route
from .python_text import Code, source_of


@dataclass(frozen=True)
class Group:
    """The routes of one dispatcher: a function's, or those of modules that are swapped alike."""

    name: str
    routes: list[Route]
    modules: Sequence[SwappedModule] = ()

    @property
    def constant(self) -> str:
        return snake_case(self.name).upper() if self.modules else "DISPATCHER"

    @property
    def settings(self) -> dict[str, str]:
        first, *others = (each.settings for each in self.modules)
        shared = (name for name in first if all(each.get(name) == first[name] for each in others))
        return {name: first[name] for name in shared}

    @property
    def variants(self) -> list[dict[str, str]]:
        shared = self.settings
        found = [
            {name: value for name, value in each.settings.items() if name not in shared}
            for each in self.modules
        ]
        return [each for at, each in enumerate(found) if each not in found[:at]]

    @property
    def defaults(self) -> str:
        return source_of({name: Code(each) for name, each in self.modules[0].defaults.items()})


class Table:
    """Each distinct kernel and call is written once, under a name."""

    def __init__(self) -> None:
        self.kernels: dict[str, str] = {}  # by the source that makes each
        self.calls: dict[tuple[str, str], str] = {}  # by their parameters and their expression
        self._by_route: dict[int, tuple[str, str]] = {}

    def add(self, route: Route, label: str, loader: str) -> None:
        kernel = self.kernels.setdefault(loader, _unused(f"_{label.upper()}", self.kernels))
        call, words = route.cover.binding.call, set(re.findall(r"\w+", route.cover.binding.call))
        used = [each for each in (*route.cover.arguments, "_out") if each in words]
        ignores_some = not route.cover.arguments.keys() <= words
        key = ", ".join(used + ["**_"] * ignores_some), f"{kernel}({call})"
        name = self.calls.setdefault(key, _unused(f"_call_{label}", self.calls))
        self._by_route[id(route)] = kernel, name

    def kernel_of(self, route: Route) -> str:
        return self._by_route[id(route)][0]

    def call_of(self, route: Route) -> str:
        return self._by_route[id(route)][1]

    @staticmethod
    def bounds_of(route: Route) -> str:
        bounds = (each if each < math.inf else Code("math.inf") for each in route.elements or ())
        return source_of(tuple(bounds))


def groups_of_swaps(plan: Plan) -> list[Group]:
    modules = {key: one for each in plan.checked for key, one in each.coverage.modules.items()}
    alike: dict[str, tuple[list[Route], list[SwappedModule]]] = {}
    for digest, module in modules.items():
        routes = [each for each in plan.routes if digest in each.cover.modules]
        key = repr([module.model_dump(exclude={"settings"}), [*map(id, routes)]])
        alike.setdefault(key, (routes, []))[1].append(module)
    groups, counts = [], Counter[str]()
    for routes, same in alike.values():
        counts[name := same[0].name] += 1
        groups.append(Group(f"{name}_v{counts[name]}" if counts[name] > 1 else name, routes, same))
    return groups


def snake_case(name: str) -> str:
    parted = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return re.sub(r"[\W_]+", "_", parted, flags=re.ASCII).strip("_").lower()


def _unused(name: str, taken: Mapping[Any, str]) -> str:
    return f"{name}_{len(taken) + 1}" if name in taken.values() else name
