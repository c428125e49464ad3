"""A package's files."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from importlib.metadata import packages_distributions
from importlib.resources import files
from typing import Any, Literal

import jinja2
import tomli_w

from .._contracts.job import Job, Machine, Source
from .._contracts.shipping import Interface, Shipping
from .._tasks.formats import definition, gpu_mode, kernelbench
from .._tasks.sources.cases import parse_case
from .._tasks.sources.syntax import survey
from . import vendoring
from .plan import Plan, Route
from .source import Unshippable, source_of, wrapped
from .table import Group, Table, groups_of_swaps, snake_case
from .vendoring import Dotted, Vendored

_RUNTIME = ("__init__", "dispatch", "examples", "guards", "kernels", "operators")
_TORCH_DTYPES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_FIRST_WITH_OWN_FEATURES = 9  # like wgmma, which code for plain sm_90 may not use
_CUDA = re.compile(r"__global__|<<<|cuda_sources|with_cuda|\.cu\b")
_CALLEE = re.compile(r"\b([A-Z]\w+)(?:\.of)?\(")
_LEAST_TORCH = "torch>=2.11"
_ENTRY_FILE = "kernelbench_entry.py"


class Package:
    def __init__(self, job: Job, shipping: Shipping, plan: Plan, machine: Machine) -> None:
        self.job, self.name, self.plan, self.machine = job, shipping.name, plan, machine
        self.is_for_hub = shipping.layout == "kernels"
        self.interface: Interface | None = plan.checked[0].coverage.interface
        self.reference = self._vendored_reference() if self.interface else None
        self.kernels: dict[tuple[str, ...], Vendored] = {}
        self.groups = (
            [Group(self.name, plan.routes)] if self.interface else [*groups_of_swaps(plan)]
        )
        vendored = list(map(self._vendored_kernel, plan.routes))
        gpu = machine.gpu and re.fullmatch(r"sm_(\d+)(\d)a?", machine.gpu.arch)
        self.capability = (int(gpu[1]), int(gpu[2])) if gpu else None
        self.table = Table()
        for route, kernel in zip(plan.routes, vendored, strict=True):
            self.table.add(route, kernel.folder[-1], self._loader_of(route, kernel))
        # The Hub's library may load several versions, and an operator is defined only once.
        self.namespace = f"{self.name}_{self._digest}" if self.is_for_hub else self.name

    @property
    def folder(self) -> str:
        backend = "cuda" if self.capability else "universal"
        return f"build/torch-{backend}" if self.is_for_hub else f"src/{self.name}"

    @cached_property
    def code(self) -> dict[str, str]:
        """What is installed, by its path in the package."""
        runtime = files(__package__) / "runtime"
        names = [*_RUNTIME, *["swaps"] * (not self.interface)]
        code = {
            f"_runtime/{each}.py": (runtime / f"{each}.py").read_text("utf-8") for each in names
        }
        for each in self._vendored:
            code |= {"/".join([*each.folder, name]): text for name, text in each.files.items()}
        code |= {name: wrapped(self.render(name)) for name in ("__init__.py", "_guards.py")}
        for folder in _packages_in(code):
            code.setdefault("/".join([*folder, "__init__.py"]), "")
        return code

    @cached_property
    def compiles(self) -> Literal["c++", "cuda"] | None:
        texts = [text for each in self.kernels.values() for text in each.files.values()]
        if not any(re.search(r"cpp_extension|tvm_ffi", each) for each in texts):
            return None
        return "cuda" if self.capability and any(map(_CUDA.search, texts)) else "c++"

    def files(self, readme: str) -> dict[str, bytes]:
        texts = {f"{self.folder}/{name}": text for name, text in self.code.items()}
        texts |= {"README.md": readme, "pyproject.toml": tomli_w.dumps(self._project())}
        texts[f"tests/test_{self.name}.py"] = self.render("tests.py")
        if self.is_for_hub:
            texts[f"{self.folder}/metadata.json"] = json.dumps(self._metadata(), indent=2) + "\n"
        return {name: text.encode() for name, text in texts.items()} | dict(self._examples())

    def as_kernel(self) -> Source:
        """For the judge to check and time."""
        own = {f"{self.name}/{name}": text for name, text in self.code.items()}
        swaps = self.plan.checked[0].source.swaps
        return Source(
            main=_ENTRY_FILE, files=own | {_ENTRY_FILE: self.render("entry.py")}, swaps=swaps
        )

    def render(self, template: str, **values: Any) -> str:
        environment = jinja2.Environment(
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters |= {
            "source": source_of,
            "code": _as_code_span,
            "callees": _CALLEE.findall,
        }
        text = (files(__package__) / "templates" / f"{template}.jinja").read_text("utf-8")
        return environment.from_string(text).render(
            package=self, interface=self.interface, **values
        )

    def _loader_of(self, route: Route, kernel: Vendored) -> str:
        dtype = _TORCH_DTYPES.get(route.checked.variant.dtype)
        parts = [source_of(each) for each in (".".join(["", *kernel.module]), kernel.entry)]
        if is_class := route.cover.binding.is_class:
            parts += [f"constructor_args={self.constructor_args}"] * bool(self.constructor_args)
            parts += [f"dtype=torch.{dtype}"] * bool(dtype)
        if self.compiles == "cuda" and self.capability:
            major, minor = self.capability
            parts.append(
                f'architecture="{major}.{minor}{"a" * (major >= _FIRST_WITH_OWN_FEATURES)}"'
            )
        return f"{'ModuleKernel' if is_class else 'Kernel'}({', '.join(parts)})"

    @property
    def constructor_args(self) -> str:
        task = self.reference if self.job.setup.format == kernelbench.NAME else None
        has_any = task and "get_init_inputs" in survey(task.files[task.main]).global_names
        return "_task.get_init_inputs" if has_any else ""

    @property
    def _vendored(self) -> list[Vendored]:
        return [*filter(None, [self.reference]), *self.kernels.values()]

    @property
    def _digest(self) -> str:
        content = repr([self._vendored, [each.words for each in self.plan.routes]])
        return hashlib.sha256(content.encode()).hexdigest()[:7]

    @cached_property
    def _sizes(self) -> dict[str, Any]:
        setup = self.job.setup
        return (
            parse_case(setup.cases[0]) if setup.cases and setup.format == kernelbench.NAME else {}
        )

    def _vendored_reference(self) -> Vendored:
        task = self.job.setup.task
        assert self.interface
        if text := self.interface.reference_text:
            task = Source(main="reference.py", files={"reference.py": text})
        own = vendoring.python_files(task, ("_reference",))
        if self.job.setup.format in (definition.NAME, gpu_mode.NAME):
            own = replace(
                own, files={name: text for name, text in own.files.items() if name.endswith(".py")}
            )
        return own.with_sizes(self._sizes).with_relative_imports()

    def _vendored_kernel(self, route: Route) -> Vendored:
        checked, modules = route.checked, route.checked.coverage.modules
        swap = modules[route.cover.modules[0]].name if modules else ""
        constants = (f"{name}_{each}" for name, each in checked.variant.configuration.items())
        key = (swap, *constants)
        if key not in self.kernels:
            folder = snake_case("_".join(key))[:80] or "kernel"
            taken = any(each.folder[-1] == folder for each in self.kernels.values())
            place = "_kernels", f"{folder}_{len(self.kernels)}" if taken else folder
            source = checked.source.swaps[swap] if swap else checked.source
            self.kernels[key] = self._joined_to_task(vendoring.kernel_files(source, place), source)
        return self.kernels[key]

    def _joined_to_task(self, kernel: Vendored, source: Source) -> Vendored:
        """It gets what the task gave it when it was checked."""
        setup, task = self.job.setup, self.reference
        if not task or source.is_native:
            return kernel.with_relative_imports()
        lent: dict[str, Dotted] = dict.fromkeys(("reference", "problem"), task.module)
        if setup.format == gpu_mode.NAME:
            lent = task.own_modules
        for name in kernel.own_modules:
            if kernel.files.get(f"{name}.py") not in setup.task.files.values():
                lent.pop(name, None)
        if setup.format == kernelbench.NAME:
            kernel = kernel.with_sizes(kernel.sizes_shared_with(setup.task, self._sizes))
            kernel = kernel.with_globals_of(task)
        return kernel.with_relative_imports(lent)

    def _examples(self) -> Iterator[tuple[str, bytes]]:
        """The smallest, for each kernel and each kind of call."""
        for group in self.groups:
            kinds: dict[tuple[str, str], list[tuple[int, Route]]] = {}
            for at, route in enumerate(group.routes):
                if "Module()" not in route.cover.arguments.values():
                    kinds.setdefault((self.table.kernel_of(route), route.cover.outline), []).append(
                        (at, route)
                    )
            for found in kinds.values():
                examples = [
                    (route.cover.elements, at, route.cover.example)
                    for at, route in found
                    if route.cover.example
                ]
                if not examples:
                    raise Unshippable(
                        "its tests would need inputs of over 16 MB. Add a small case to `cases`"
                    )
                _, at, example = min(examples)
                yield f"tests/examples/{group.name}.{at}.pt", example

    def _requirements(self) -> list[str]:
        names = {name for each in self._vendored for name in each.imported()}
        if ours := sorted(
            name for name in names if name.startswith(("kernelbench_", "kernelfoundry"))
        ):
            raise Unshippable(
                f"it imports {ours[0]}, which a package's users lack. Do without that"
            )
        names -= {"torch", *sys.stdlib_module_names}
        known = packages_distributions() if names else {}
        others = {known[name][0] for name in names if name in known}
        return [
            _LEAST_TORCH,
            *sorted(others | ({"ninja", "setuptools"} if self.compiles else set())),
        ]

    def _project(self) -> dict[str, Any]:
        packages = [".".join([self.name, *each]) for each in _packages_in(self.code)]
        data = [name for name in self.code if not name.endswith(".py")]
        return {
            "build-system": {
                "requires": ["setuptools>=70.1"],
                "build-backend": "setuptools.build_meta",
            },
            "project": {
                "name": self.name.rstrip("_"),
                "version": "0.1.0",
                "readme": "README.md",
                "requires-python": ">=3.10",
                "dependencies": self._requirements(),
            },
            "tool": {
                "setuptools": {
                    "packages": packages,
                    "package-dir": {self.name: self.folder},
                    **({"package-data": {self.name: data}} if data else {}),
                }
            },
        }

    def _metadata(self) -> dict[str, Any]:
        return {
            "name": self.name.lower().replace("_", "-").rstrip("-"),
            "id": f"_{self.namespace}",
            "version": 1,
            "license": "other",
            "python-depends": [],
            "backend": {"type": "cuda" if self.capability else "cpu"},
        }


def _packages_in(code: dict[str, str]) -> list[Dotted]:
    paths = (name.split("/")[:-1] for name in code if name.endswith(".py"))
    return sorted({tuple(path[:end]) for path in paths for end in range(len(path) + 1)})


def _as_code_span(text: object) -> str:
    """Users' text, which must not become Markdown."""
    return f"`{' '.join(str(text).replace('`', chr(39)).split())}`".replace("|", "¦")
