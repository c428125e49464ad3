"""Importing a kernel's file and finding the callable in it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from triton.runtime import KernelInterface

from .._formats.base import Problem, Task
from .._models.errors import suggest
from .._sources.importing import Checkout
from .._sources.resolve import ENTRY_NAMES

KERNEL_MODULE = "kernelbench_kernel"

_SIZE_TYPES = (int, float, tuple, list)


class Kernel:
    def __init__(self, checkout: Checkout, task: Task) -> None:
        self._task_globals: Mapping[str, Any] = task.shared_globals
        self._module = checkout.load(KERNEL_MODULE, task.shared_globals)
        self._entry = self._find_entry(checkout.source.entry)

    def entry_for(self, problem: Problem) -> Callable[..., Any]:
        """The function or class, with its copies of the task's sizes set for this problem."""
        names = vars(self._module)
        for name, old in self._task_globals.items():
            if type(old) in _SIZE_TYPES and repr(names.get(name)) == repr(old):
                names[name] = problem.shared_globals.get(name, old)
        self._task_globals = problem.shared_globals
        return self._entry

    def _find_entry(self, dotted_name: str | None) -> Callable[..., Any]:
        own = {
            name: value
            for name, value in vars(self._module).items()
            if callable(value) and value is not self._task_globals.get(name)
        }
        if dotted_name:
            candidates = [functools.reduce(getattr, dotted_name.split("."), self._module)]
        else:
            candidates = [own[name] for name in ENTRY_NAMES if name in own]
        for candidate in candidates:
            if callable(candidate) and not isinstance(candidate, KernelInterface):
                entry: Callable[..., Any] = candidate
                return entry
        wanted = dotted_name or ENTRY_NAMES[0]
        if any(isinstance(candidate, KernelInterface) for candidate in candidates):
            raise TypeError(
                "the entry point is a bare Triton kernel. Make it a plain function that "
                "allocates the output and launches the kernel on a grid"
            )
        raise TypeError(f"the file has no function or class {wanted}. {suggest(wanted, own)}")
