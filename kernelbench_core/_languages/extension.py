"""CUDA and C++ through `torch.utils.cpp_extension.load_inline`."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._models.job import Failure, Recipe
from .._models.results import Diagnostic
from .._sources.importing import Checkout
from . import toolchain
from .base import BuildContext, Language, build_error

_MAX_DIAGNOSTICS = 5
# gcc and clang write `file:line:column: error: text`; nvcc writes `file(line): error: text`.
_ERROR_LINE = re.compile(
    r"^(?P<file>/.+?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\)): "
    r"(?:fatal |catastrophic )?error[^:]*: (?P<text>.+)$",
    re.MULTILINE,
)
_UNPLACED_ERROR = re.compile(r"^.*(?:error|fatal|cannot find|undefined reference).*$", re.MULTILINE)


class ExtensionBuildError(RuntimeError):
    """Holds the compiler's output. Like torch's own error, a kernel's fallback may catch it."""


def uses_cuda(arguments: Mapping[str, Any]) -> bool:
    return bool(arguments.get("cuda_sources") or arguments.get("with_cuda"))


class TorchExtension(Language):
    NAME = "extension"

    def toolchain_for(self, recipe: Recipe) -> object:
        return toolchain.find_cxx(), uses_cuda(recipe.arguments) and toolchain.find_nvcc()

    def wants_prebuild(self, text: str) -> bool:
        return "load_inline" in text

    def install(self, context: BuildContext) -> None:
        # On import, the builder complains of a missing GPU. The verdict says that better.
        logging.disable(logging.WARNING)
        from . import extension_build

        logging.disable(logging.NOTSET)
        extension_build.install(context)

    def build(self, recipe: Recipe, folder: Path) -> Path:
        from . import extension_build

        return extension_build.build(recipe, folder)

    def explain(self, error: BaseException, checkout: Checkout) -> Failure | None:
        if isinstance(error, ExtensionBuildError):
            diagnostics = _diagnostics(str(error), checkout) or [checkout.diagnose(error)]
            return build_error("Compiling the extension", diagnostics)
        if isinstance(error, ImportError) and "undefined symbol" in str(error):
            symbol = str(error).partition("undefined symbol")[2]
            diagnostic = checkout.diagnose(error)
            diagnostic.message = f"undefined symbol{symbol[:300]}"
            advice = "Make each declaration in cpp_sources match its definition exactly."
            return build_error("Loading the extension", [diagnostic], advice)
        return None


def _diagnostics(output: str, checkout: Checkout) -> list[Diagnostic]:
    found: list[Diagnostic] = []
    for match in _ERROR_LINE.finditer(output):
        file, line = Path(match["file"]), int(match["line"] or match["nvcc_line"])
        lines = file.read_text(errors="replace").split("\n") if file.is_file() else []
        diagnostic = checkout.locate(lines, line - 1, match["text"])
        if diagnostic.line is None:
            diagnostic.message = f"{file.name}, line {line}: {diagnostic.message}"
        if diagnostic not in found:
            found.append(diagnostic)
        if len(found) == _MAX_DIAGNOSTICS:
            break
    # The linker and nvcc's driver name no line. Skip ninja's echoes of the commands themselves.
    unplaced = [line for line in _UNPLACED_ERROR.findall(output) if " -o " not in line]
    return found or [Diagnostic(message=line[:500]) for line in unplaced[:_MAX_DIAGNOSTICS]]
