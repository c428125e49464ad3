"""How C-family sources with no Python file are built, by a worker or by a shipped package."""

import re
from dataclasses import dataclass
from typing import Any

from .._contracts.job import Source
from .._tasks.sources import native
from .._tasks.sources.c_syntax import without_comments

_BINDING = """
#include <torch/extension.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("{0}", torch::wrap_pybind_function({0})); }}
"""
_LIBRARIES = {  # each with the names of its functions
    "cuda": r"cu(Ctx|Device|Func|GetError|Launch|Mem|Module|Stream|TensorMap)\w+",
    "cublas": r"cublas[A-Z]\w+",
    "cublasLt": r"cublasLt\w+",
    "cudnn": r"cudnn[A-Z]\w+",
}
_BOUND_NAME = re.compile(r'\.def\s*\(\s*"(\w+)"')
CUTLASS_HEADERS = ("include", "tools/util/include")


@dataclass(frozen=True)
class NativePlan:
    name: str
    files: dict[str, str]  # with a binding, where they had none
    compiled: list[str]
    options: dict[str, Any]  # of `load`
    entry: str | None  # as far as the text tells
    ffi_exports: list[str]
    uses_cuda: bool
    uses_cutlass: bool


def plan_for(source: Source) -> NativePlan:
    text, files = "\n".join(map(without_comments, source.files.values())), dict(source.files)
    openmp = ["-fopenmp"] if re.search(r"#\s*pragma\s+omp\b|<omp\.h>", text) else []
    libraries = [f"-l{name}" for name, use in _LIBRARIES.items() if re.search(rf"\b{use}\(", text)]
    options: dict[str, Any] = {
        "extra_cflags": ["-O3", *openmp],
        "extra_cuda_cflags": ["-O3", *(f"-Xcompiler={each}" for each in openmp)],
        "extra_ldflags": [*openmp, *libraries],
    }
    for name, flags in (source.solution.build_flags if source.solution else {}).items():
        options[name] = [*options.get(name, ()), *flags]
    ffi_exports, named = native.TVM_FFI_EXPORT.findall(text), native.PYBIND_MODULE.search(text)
    entry = source.entry or customary(ffi_exports or _BOUND_NAME.findall(text))
    if not ffi_exports:
        options["with_cuda"] = native.includes_cuda(text) or None  # None goes by the suffixes
    if not (ffi_exports or named):  # at the end, so that every line keeps its number
        entry = source.entry or native.find_entry(source.text)
        files[source.main] += _BINDING.format(entry)
    return NativePlan(
        name=named[1] if named and named[1] != "TORCH_EXTENSION_NAME" else "kernel",
        files=files,
        compiled=native.compiled_files(source.files),
        options=options,
        entry=entry,
        ffi_exports=ffi_exports,
        uses_cuda=native.includes_cuda(text) or any(each.endswith(".cu") for each in files),
        uses_cutlass=bool(re.search(r"\b(cutlass|cute)/", text)),
    )


def customary(exported: list[str]) -> str | None:
    """The function with a customary name, or else the only one."""
    customary = [name for name in native.ENTRY_NAMES if name in exported]
    return customary[0] if customary else exported[0] if len({*exported}) == 1 else None
