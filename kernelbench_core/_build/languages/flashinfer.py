"""FlashInfer, which compiles each of its modules on first use, and takes minutes over some.

It keeps them in the home folder, which lasts only as long as a worker. So they go through the
shared builds, for a kernel, a baseline and a reference alike.
"""

import functools
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..._contracts.job import Recipe
from .. import toolchain
from ..base import BuildContext, Built, Language

if TYPE_CHECKING:
    from ..extensions.plan import Step

_NINJA_MODULE = "flashinfer.jit.cpp_ext"
_NINJA_FILE = "build.ninja"  # of a single module
_INCLUDE_FOLDER = re.compile(r" (?:-I|-isystem) *(/\S+)")


class FlashInfer(Language):
    NAME = "flashinfer"

    def toolchain_for(self, recipe: Recipe) -> object:
        return toolchain.find_cxx(), toolchain.find_nvcc()

    def install(self, context: BuildContext) -> None:
        def share_builds(module: ModuleType) -> None:
            vars(module)["run_ninja"] = functools.partial(_run_ninja, context, module.run_ninja)

        sys.meta_path.insert(0, _AfterImport(_NINJA_MODULE, share_builds))

    def build(self, context: BuildContext, recipe: Recipe, folder: Path) -> Built:
        from ..extensions.plan import Plan, Step, select_compilers, side_by_side

        select_compilers(with_cuda=True)
        # It takes the toolkit to lie around the first nvcc on PATH, which may be only a wrapper.
        toolkit = f"cuda_home = {os.environ['CUDA_HOME']}"
        text = re.sub("(?m)^cuda_home = .*", lambda _: toolkit, recipe.arguments["ninja"])
        (folder / _NINJA_FILE).write_text(text)
        plan = Plan.read(folder)
        plan.link.output.parent.mkdir(parents=True, exist_ok=True)
        side_by_side(Step.run, plan.compiles)
        plan.link.run()
        return Built(plan.link.output)


class _AfterImport:
    """Importing FlashInfer takes seconds and reads its settings, so that is left to its user."""

    def __init__(self, name: str, adapt: Callable[[ModuleType], None]) -> None:
        self._name, self._adapt = name, adapt

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                self._adapt(module)

            vars(spec.loader)["exec_module"] = execute_and_adapt
        return spec


def _run_ninja(
    context: BuildContext,
    original: Callable[..., None],
    workdir: Path,
    ninja_file: Path,
    *args: Any,
    **kwargs: Any,
) -> None:
    from ..extensions.plan import Plan

    # Neither a batch of modules nor one with embedded cubins is a plain list of sources.
    is_plain = ninja_file.name == _NINJA_FILE and "embed_cubin" not in ninja_file.read_text()
    if is_plain and workdir.is_relative_to(context.scratch):
        plan = Plan.read(workdir)
        if recipe := _recipe(context.scratch, workdir, plan.compiles):
            shutil.move(context.build(recipe).path, plan.link.output)
            return
    original(workdir, ninja_file, *args, **kwargs)


def _recipe(scratch: Path, workdir: Path, compiles: "list[Step]") -> Recipe | None:
    """None if it has sources of a kernel's own, which may include anything beside them."""
    folders = {Path(each) for step in compiles for each in _INCLUDE_FOLDER.findall(step.command)}
    folders |= {step.source.parent for step in compiles}
    inside = {each for each in folders if each.is_relative_to(scratch)}
    if not all(each.is_relative_to(workdir.parent.with_name("generated")) for each in inside):
        return None
    return Recipe(
        language=FlashInfer.NAME,
        arguments={"ninja": (workdir / _NINJA_FILE).read_text()},
        files={
            str(path.relative_to(scratch)): path.read_text("utf-8", errors="replace")
            for path in sorted({path for folder in inside for path in _files_in(folder)})
        },
        # Its developers edit the headers in place.
        modified_ns={
            str(folder): max((path.stat().st_mtime_ns for path in _files_in(folder)), default=0)
            for folder in sorted(folders - inside)
        },
    )


def _files_in(folder: Path) -> Iterator[Path]:
    return filter(Path.is_file, folder.rglob("*"))
