"""Triton, which compiles at a kernel's first launch."""

import contextlib
import re
import sys
import traceback
from concurrent.futures import Executor
from pathlib import Path

from ...._contracts.job import Failure, Recipe
from ...._tasks.sources.importing import Checkout, describe_error
from ... import toolchain
from ...base import BuildContext, Built, Language, build_error

_NOT_ASSEMBLED = "the code could not be assembled or linked for AMD's GPU"
_CHECK_ASSEMBLY = "Check any inline assembly. The log from get_run has the assembler's error."
# Before Triton 3.9 only the linker complains, since it finds its input empty.
_ASSEMBLER_FAILED = re.compile("failed to link hsaco|AMD assembler rejected")
_COMPILER_FILE = re.compile(r"triton/(compiler/|backends/\w+/compiler\.py)")


def has_triton() -> bool:
    return toolchain.find_package("triton") is not None


def is_bare_kernel(value: object) -> bool:
    runtime = sys.modules.get("triton.runtime")
    return runtime is not None and isinstance(value, runtime.KernelInterface)


class Triton(Language):
    NAME = "triton"

    def toolchain_for(self, recipe: Recipe) -> object:
        return toolchain.find_cc()

    def can_compile_ahead(self, text: str) -> bool:
        return "triton.jit" in text

    def preload(self, background: Executor) -> None:
        from ...._internals import of_triton

        background.submit(of_triton.triton_key)  # 0.5 s
        background.submit(of_triton.platform_key)

    def install(self, context: BuildContext) -> None:
        from . import amd, autotuning, caches, resources

        caches.install(context, self.NAME)
        resources.install(context)
        amd.refuse_ptx()
        if context.has_gpu:
            autotuning.install()
        else:
            from . import without_gpu

            without_gpu.install(context)
            amd.show_rocm_torch(context)

    def expect(self, context: BuildContext, text: str) -> None:
        if context.keeps_code:
            from . import resources

            resources.keep_code(context)

    def warm_up(self) -> None:
        from . import warm_up

        # If Triton cannot build here, a Triton kernel's verdict will say why. Others still work.
        with contextlib.suppress(Exception):
            warm_up.compile_and_launch()

    def build(self, context: BuildContext, recipe: Recipe, folder: Path) -> Built:
        from . import caches

        return Built(caches.build(recipe, folder))

    def explain(self, error: BaseException, checkout: Checkout) -> Failure | None:
        from ...._internals.of_triton import CompilationError, OutOfResources

        if isinstance(error, CompilationError):
            # An error in a called function is wrapped once for each caller. The innermost one
            # that lies in the kernel's own text has the line, and the root cause has the message.
            chain: list[BaseException] = [error]
            while cause := chain[-1].__cause__:
                chain.append(cause)
            message = getattr(chain[-1], "error_message", None) or describe_error(chain[-1])
            located = [
                checkout.locate(each.src.split("\n"), each.node.lineno - 1, message)
                for each in chain
                if isinstance(each, CompilationError) and each.src and hasattr(each.node, "lineno")
            ]
            launch = checkout.diagnose(error).model_copy(update={"message": message})
            innermost = next((each for each in reversed(located) if each.line), launch)
            return build_error("Triton's compiler", [innermost])
        if isinstance(error, OutOfResources):
            advice = "Use smaller blocks, fewer stages or fewer warps."
            return build_error("Loading the Triton kernel", [checkout.diagnose(error)], advice)
        frames = traceback.walk_tb(error.__traceback__)
        files = [frame.f_code.co_filename for frame, _ in frames]
        if any(file.endswith("triton/runtime/build.py") for file in files):
            return Failure(
                status="unavailable",
                summary=f"Triton cannot build its launcher here: {describe_error(error)}",
                next_step="Install gcc and Python's headers; `kernelbench-mcp doctor` says how.",
            )
        if "Triton Error [" in str(error):  # loading is where an earlier launch's fault shows
            return None
        if any(map(_COMPILER_FILE.search, files)):
            diagnostic, advice = checkout.diagnose(error), ""
            if _ASSEMBLER_FAILED.search(str(error)):
                diagnostic.message, advice = _NOT_ASSEMBLED, _CHECK_ASSEMBLY
            return build_error("Triton's compiler", [diagnostic], advice)
        return None
