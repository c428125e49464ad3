"""`load_inline`, with its builds cached by content, flags and toolchain.

torch keys a build by the extension's name alone, so two kernels that share a name would race
for one folder, and a killed build can leave a lock that blocks the next.
"""

import functools
import hashlib
import importlib.util
import inspect
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import torch
from torch.utils import cpp_extension

from . import toolchain
from .base import BuildContext, Unavailable
from .extension import ExtensionBuildError

_ARGUMENTS_WITHOUT_EFFECT = ("build_directory", "verbose", "keep_intermediates", "use_pch")


def install(context: BuildContext) -> None:
    build = cpp_extension.load_inline

    @functools.wraps(build)
    def load_inline(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(build).bind(*args, **kwargs).arguments
        for name in _ARGUMENTS_WITHOUT_EFFECT:
            arguments.pop(name, None)
        uses_cuda = bool(arguments.get("cuda_sources") or arguments.get("with_cuda"))
        extension = _load(build, arguments, _cache_folder(context, arguments, uses_cuda), context)
        if uses_cuda and not context.has_gpu and not context.prebuilding:
            # Called without a GPU, its launches would silently do nothing.
            raise Unavailable(
                f"The CUDA code compiled for {context.arch}, but there is no GPU to run it on.",
                "Check it on a machine with a GPU.",
            )
        return extension

    cpp_extension.load_inline = load_inline


def _cache_folder(context: BuildContext, arguments: dict[str, Any], uses_cuda: bool) -> Path:
    compiler = toolchain.find_cxx()
    if compiler is None:
        raise Unavailable("No C++ compiler was found on the server.", toolchain.INSTALL_CXX)
    parts = [
        compiler,
        _select_cuda_toolkit(context.arch) if uses_cuda else None,
        torch.__version__,
        torch.__file__,
        sys.version,
        sorted(arguments.items()),
        list(_included_files(context, arguments)),
    ]
    text = repr(parts).replace(str(context.scratch), "")
    return context.cache / "extensions" / hashlib.sha256(text.encode()).hexdigest()[:32]


def _select_cuda_toolkit(arch: str) -> tuple[toolchain.Compiler, str]:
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
    number, suffix = arch.strip("sm_a"), "a" if arch.endswith("a") else ""
    return nvcc, os.environ.setdefault(
        "TORCH_CUDA_ARCH_LIST", f"{number[:-1]}.{number[-1]}{suffix}"
    )


def _included_files(context: BuildContext, arguments: dict[str, Any]) -> Iterator[object]:
    """What the sources could include: the project's own files, and folders named in the flags."""
    for checkout in context.checkouts:
        source = checkout.source
        for name, text in sorted(source.files.items()):
            if name != source.main and not name.endswith(".py"):
                yield name, text
    flags = [*(arguments.get("extra_cflags") or ()), *(arguments.get("extra_cuda_cflags") or ())]
    folders = [flag[2:].strip() for flag in flags if flag.startswith("-I") and flag[2:].strip()]
    for folder in (*folders, *(arguments.get("extra_include_paths") or ())):
        if not Path(folder).resolve().is_relative_to(context.scratch):
            for path in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
                yield path, path.stat().st_mtime_ns


def _load(
    build: Callable[..., Any], arguments: dict[str, Any], folder: Path, context: BuildContext
) -> Any:
    built, failed = folder / "built", folder / "failed"
    is_module = arguments.get("is_python_module", True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if built.exists():
            return _open_library(folder / built.read_text(), is_module)
        # A prebuild's failure is replayed once, to spare its own job a second slow build. It is
        # not kept longer, since the cause may be a fault of the machine that gets mended.
        if failed.exists() and not context.prebuilding:
            output = failed.read_text()
            failed.unlink()
            raise ExtensionBuildError(output)
        shutil.rmtree(folder, ignore_errors=True)  # whatever a killed build left
        folder.mkdir()
        try:
            extension = build(**arguments, build_directory=str(folder))
        except RuntimeError as error:
            if not str(error).startswith("Error building extension"):
                raise
            if context.prebuilding:
                failed.write_text(str(error))
            raise ExtensionBuildError(str(error)) from None
        finally:
            # Also when it built but would not load: building again cannot change that.
            if libraries := list(folder.glob("*.so")):
                (folder / "building").write_text(libraries[0].name)
                (folder / "building").rename(built)
        return extension


def _open_library(path: Path, is_module: bool) -> Any:
    if not is_module:
        torch.ops.load_library(path)
        return str(path)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
