"""`load_inline`, turned into a recipe for the shared builds, and the builder's side of that.

torch keys a build by the extension's name alone, so two kernels that share a name would race
for one folder, and a killed build can leave a lock that blocks the next.
"""

import functools
import importlib.util
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from .._models.job import Recipe
from . import toolchain
from .base import BuildContext, CompilerError, Unavailable
from .extension import ExtensionBuildError, TorchExtension, uses_cuda

_ARGUMENTS_WITHOUT_EFFECT = ("build_directory", "verbose", "keep_intermediates", "use_pch")
_torch_load_inline: Callable[..., Any] = cpp_extension.load_inline


def install(context: BuildContext) -> None:
    @functools.wraps(_torch_load_inline)
    def load_inline(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(_torch_load_inline).bind(*args, **kwargs).arguments
        try:
            library = context.build(_recipe(context, arguments))
        except CompilerError as error:
            context.failed_build = ExtensionBuildError(str(error))
            raise context.failed_build from None
        extension = _open_library(library, arguments)
        if uses_cuda(arguments) and not context.has_gpu and not context.prebuilding:
            # Called without a GPU, its launches would silently do nothing.
            raise Unavailable(
                f"The CUDA code compiled for {context.arch}, but there is no GPU to run it on.",
                "Check it on a machine with a GPU.",
            )
        context.loaded_extension = True
        return extension

    cpp_extension.load_inline = load_inline


def build(recipe: Recipe, folder: Path) -> Path:
    arguments = dict(recipe.arguments)
    if toolchain.find_cxx() is None:
        raise Unavailable("No C++ compiler was found on the server.", toolchain.INSTALL_CXX)
    if uses_cuda(arguments):
        _select_cuda_toolkit()
        os.environ["TORCH_CUDA_ARCH_LIST"] = arguments.pop("architectures")
    # Whoever asked will load it. An error in loading is then theirs to report, at their line.
    cpp_extension._import_module_from_library = lambda *_: None
    _torch_load_inline(**arguments, build_directory=str(folder))
    return folder / f"{arguments['name']}.so"


def _recipe(context: BuildContext, given: dict[str, Any]) -> Recipe:
    arguments = {
        name: value for name, value in given.items() if name not in _ARGUMENTS_WITHOUT_EFFECT
    }
    if uses_cuda(arguments):
        number, suffix = context.arch.strip("sm_a"), "a" if context.arch.endswith("a") else ""
        own = f"{number[:-1]}.{number[-1]}{suffix}"
        arguments["architectures"] = os.environ.get("TORCH_CUDA_ARCH_LIST") or own
    folders = [Path(each).resolve() for each in arguments.get("extra_include_paths") or ()]
    arguments["extra_include_paths"] = folders.copy()
    flags = [*(arguments.get("extra_cflags") or ()), *(arguments.get("extra_cuda_cflags") or ())]
    folders += [Path(flag[2:].strip()) for flag in flags if flag.startswith("-I/")]
    inside = [each for each in folders if each.is_relative_to(context.scratch)]
    return Recipe(
        language=TorchExtension.NAME,
        arguments=arguments,
        files=dict(_includable(context, [*(each.root for each in context.checkouts), *inside])),
        modified_ns={
            str(path): path.stat().st_mtime_ns
            for path in _files_under([each for each in folders if each not in inside])
        },
    )


def _includable(context: BuildContext, folders: list[Path]) -> Iterator[tuple[str, str]]:
    """Leaves out Python, so that editing the wrapper does not build the extension again."""
    mains = {checkout.path for checkout in context.checkouts}
    for path in _files_under(folders):
        if path not in mains and path.suffix not in (".py", ".pyc", ".so", ".o"):
            yield str(path.relative_to(context.scratch)), path.read_text("utf-8", errors="replace")


def _files_under(folders: list[Path]) -> list[Path]:
    return sorted({path for folder in folders for path in folder.rglob("*") if path.is_file()})


def _select_cuda_toolkit() -> None:
    nvcc = toolchain.find_nvcc()
    if nvcc is None:
        raise Unavailable("nvcc was not found on the server.", toolchain.INSTALL_NVCC)
    if torch.version.cuda is None:
        raise Unavailable("The server's torch has no CUDA support.", "Install a CUDA build of it.")
    cpp_extension.CUDA_HOME = str(nvcc.path.parent.parent)
    # A minimal toolkit lacks library headers that ATen includes. torch's own wheels have them.
    wheels = Path(torch.__file__).parent.parent / "nvidia"
    headers = [os.environ.get("CPLUS_INCLUDE_PATH"), *map(str, sorted(wheels.glob("*/include")))]
    os.environ["CPLUS_INCLUDE_PATH"] = os.pathsep.join(filter(None, headers))


def _open_library(path: Path, arguments: dict[str, Any]) -> Any:
    if not arguments.get("is_python_module", True):
        torch.ops.load_library(path)
        return str(path)
    spec = importlib.util.spec_from_file_location(arguments["name"], path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
