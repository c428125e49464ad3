"""The user's own code in a package: the task's reference, and a copy of each distinct kernel."""

import re
import sys
from dataclasses import replace
from functools import cached_property
from importlib.metadata import packages_distributions
from typing import Literal

from .._contracts.failures import Unshippable
from .._contracts.job import Setup, Source
from .._contracts.shipping import Interface
from .._tasks.formats import definition, gpu_mode, kernelbench
from .._tasks.sources.cases import parse_case
from .._tasks.sources.syntax import survey
from . import vendoring
from .plan import Plan, Route
from .table import snake_case
from .vendoring import Dotted, Vendored

_BUILDS = re.compile(r"cpp_extension|tvm_ffi")
_CUDA = re.compile(r"__global__|<<<|cuda_sources|with_cuda|\.cu\b")
_LEAST_TORCH = "torch>=2.11"
_OURS = ("kernelbench_", "kernelfoundry")
_MAX_FOLDER_CHARS = 80


class Sources:
    def __init__(self, setup: Setup, plan: Plan, *, has_gpu: bool) -> None:
        self._setup, self._has_gpu = setup, has_gpu
        self._is_problem = setup.format == kernelbench.NAME
        self._sizes = parse_case(setup.cases[0]) if setup.cases and self._is_problem else {}
        self.reference = self._of_task(plan.interface) if plan.interface else None
        self._kernels: dict[tuple[str, ...], Vendored] = {}
        for route in plan.routes:
            self.kernel_of(route)

    @property
    def all(self) -> list[Vendored]:
        return [*filter(None, [self.reference]), *self._kernels.values()]

    @property
    def has_constructor_args(self) -> bool:
        task = self.reference if self._is_problem else None
        return bool(task and "get_init_inputs" in survey(task.files[task.main]).global_names)

    @cached_property
    def compiles(self) -> Literal["c++", "cuda"] | None:
        text = "\n".join(text for each in self._kernels.values() for text in each.files.values())
        if not _BUILDS.search(text):
            return None
        return "cuda" if self._has_gpu and _CUDA.search(text) else "c++"

    @cached_property
    def requirements(self) -> list[str]:
        names = {name for each in self.all for name in each.imported()}
        for name in sorted(each for each in names if each.startswith(_OURS)):
            raise Unshippable(f"it imports {name}, which a package's users lack. Do without that")
        names -= {"torch", *sys.stdlib_module_names}
        known = packages_distributions() if names else {}
        needed = {known[name][0] for name in names if name in known}
        return [
            _LEAST_TORCH,
            *sorted(needed | {"ninja", "setuptools"} if self.compiles else needed),
        ]

    def kernel_of(self, route: Route) -> Vendored:
        checked, modules = route.checked, route.checked.coverage.modules
        swap = modules[route.cover.modules[0]].name if modules else ""
        key = swap, *(f"{name}_{each}" for name, each in checked.variant.configuration.items())
        if key not in self._kernels:
            folder = snake_case("_".join(key))[:_MAX_FOLDER_CHARS] or "kernel"
            if any(each.folder[-1] == folder for each in self._kernels.values()):
                folder += f"_{len(self._kernels)}"
            source = checked.source.swaps[swap] if swap else checked.source
            kernel = vendoring.kernel_files(source, ("_kernels", folder))
            self._kernels[key] = kernel if source.is_native else self._joined_to_task(kernel)
        return self._kernels[key]

    def _of_task(self, interface: Interface) -> Vendored:
        task = self._setup.task
        if interface.reference_text:
            task = Source(main="reference.py", files={"reference.py": interface.reference_text})
        own = vendoring.python_files(task, ("_reference",))
        if self._setup.format in (definition.NAME, gpu_mode.NAME):  # without their lists of cases
            code = {name: text for name, text in own.files.items() if name.endswith(".py")}
            own = replace(own, files=code)
        return own.without_libraries().with_sizes(self._sizes).with_relative_imports()

    def _joined_to_task(self, kernel: Vendored) -> Vendored:
        """It gets what the task gave it when it was checked."""
        if not (task := self.reference):
            return kernel.with_relative_imports()
        lent: dict[str, Dotted] = dict.fromkeys(("reference", "problem"), task.module)
        if self._setup.format == gpu_mode.NAME:
            lent = task.own_modules
        for name in kernel.own_modules:
            if kernel.files.get(f"{name}.py") not in self._setup.task.files.values():
                lent.pop(name, None)
        if self._is_problem:
            kernel = kernel.with_sizes(kernel.sizes_shared_with(self._setup.task, self._sizes))
            kernel = kernel.with_globals_of(task)
        return kernel.with_relative_imports(lent)
