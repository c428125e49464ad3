"""Plain Python and PyTorch: what any exception that no compiler claims means."""

import ast
import contextlib
import re
import traceback

from ..._contracts.architectures import INTEL
from ..._contracts.errors import RequestError
from ..._contracts.job import Failure
from ..._contracts.results import Diagnostic
from ..._tasks.sources import data_files
from ..._tasks.sources.importing import Checkout
from ..._tasks.sources.syntax import parse
from ..base import build_error, where

# Packages that kernels and tasks rightly use. Any other missing module is more likely a mistake.
_OPTIONAL_PACKAGES = {
    "cuda.core": "cuda-core",
    "cuda.tile": "cuda-tile",
    "cudnn": "nvidia-cudnn-frontend",
    "cupy": "cupy-cuda13x",
    "cutlass": "nvidia-cutlass-dsl",
    "einops": "einops",
    "helion": "helion",
    "numba": "numba",
    "scipy": "scipy",
    "tilelang": "tilelang",
    "transformers": "transformers",
    "triton": "triton",
    "tvm_ffi": "apache-tvm-ffi",
}
_CUDA_BY_NAME = re.compile(r"cuda", re.IGNORECASE)
_CUDA_IN_MESSAGE = re.compile(r"cuda|nvidia driver|\bGPU\b", re.IGNORECASE)
_CUDA_IN_CODE = re.compile(r"""^[^#]*(\.is_cuda|\.cuda\b|["']cuda)""")
# A condition that names no device, and is more than a name or a call that may stand for one.
_OTHER_CONDITION = re.compile(r"(?!.*(device|cpu|cuda|gpu(?!_)|available)).*[.<>=%]", re.IGNORECASE)
_REFUSED = re.compile(r"Permission denied|Operation not permitted|File too large|name resolution")
_MISTAKES = (NameError, AttributeError, TypeError, ImportError, SyntaxError)
_OUT_OF_BOUNDS = (
    "A GPU thread read or wrote out of bounds. Check every load and store's mask, the strides, and "
    "32-bit overflow in offsets. Launches are asynchronous, so the fault may lie before the line "
    "shown."
)
_ADVICE = {
    "illegal memory access": _OUT_OF_BOUNDS,
    "global/shared address space": _OUT_OF_BOUNDS,
    "misaligned address": "A vector load or store is not aligned to its size. Check row "
    "lengths that are not a multiple of the vector width.",
    "illegal instruction": "The usual cause is a TMA copy that does not start at a multiple of 16 "
    "bytes: check each offset into a tensor descriptor's last dimension. A trap gives it too.",
    "device-side assert": "An assertion failed on the GPU. The log from get_run has its text.",
    "out of memory": "Allocate less: avoid temporaries the size of the input, and caches that "
    "grow with each call.",
}


def _wants_cuda(error: BaseException, checkout: Checkout, *, has_gpu: bool) -> bool:
    """The code's own check goes by what it tests, since its message may mention the GPU anyway."""
    diagnostic = checkout.diagnose(error)
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_own = files and checkout.name_of(files[-1])
    condition = _failed_condition(diagnostic, checkout) if is_own else ""
    if _CUDA_IN_CODE.search(condition or checkout.line_text(diagnostic)):
        return True
    in_message = _CUDA_BY_NAME if has_gpu else _CUDA_IN_MESSAGE
    return bool(in_message.search(diagnostic.message)) and not _OTHER_CONDITION.match(condition)


def _failed_condition(diagnostic: Diagnostic, checkout: Checkout) -> str:
    """Of the `assert` at that line, or of the `if` around its `raise`."""

    def is_there(statement: ast.stmt) -> bool:
        return statement.lineno <= (diagnostic.line or 0) <= (statement.end_lineno or 0)

    with contextlib.suppress(SyntaxError, RequestError, RecursionError):
        for node in ast.walk(parse(checkout.source.files.get(diagnostic.file or "", ""))):
            match node:
                case ast.Assert(test) if is_there(node):
                    return ast.unparse(test)
                case ast.If(test, body, orelse) if any(
                    isinstance(each, ast.Raise) and is_there(each) for each in body + orelse
                ):
                    return ast.unparse(test)
    return ""


def explain(
    error: BaseException, checkout: Checkout, *, loading: bool, has_gpu: bool, arch: str
) -> Failure:
    diagnostic = checkout.diagnose(error)
    if isinstance(error, ModuleNotFoundError) and error.name in _OPTIONAL_PACKAGES:
        return Failure(
            status="unavailable",
            summary=f"The package {error.name} is not installed on the server.",
            next_step=f"Do without it, or run `pip install {_OPTIONAL_PACKAGES[error.name]}` in "
            "the server's environment.",
            diagnostics=[diagnostic],
        )
    if isinstance(error, ImportError) and (error.name or "").startswith("kernelfoundry."):
        return Failure(
            status="unavailable",
            summary=f"That part of KernelFoundry is not served: {diagnostic.message}",
            next_step="Packages for CUDA and Triton work. OpenCL, CM, Vulkan and oneDNN do not.",
            diagnostics=[diagnostic],
        )
    if "not compiled with XPU" in diagnostic.message:
        return Failure(
            status="unavailable",
            summary=f"The code insists on an Intel GPU{where(diagnostic)}.",
            next_step="Take the device from the inputs (x.device), or use a machine with one.",
            diagnostics=[diagnostic],
        )
    lacks_cuda = (arch == INTEL or not has_gpu) and not isinstance(error, _MISTAKES)
    if lacks_cuda and _wants_cuda(error, checkout, has_gpu=has_gpu):
        at_hand = "'s GPU is Intel's" if has_gpu else " has no GPU"
        return Failure(
            status="unavailable",
            summary=f"The code insists on CUDA{where(diagnostic)}, and this machine{at_hand}.",
            next_step="Take the device from the inputs (x.device) and drop is_cuda checks, or "
            "use a machine with an NVIDIA GPU.",
            diagnostics=[diagnostic],
        )
    if _REFUSED.search(diagnostic.message):
        return Failure(
            status="build_error" if loading else "runtime_error",
            summary=f"The code was refused access{where(diagnostic)}: {diagnostic.message}",
            next_step="It has no network, writes only to its own folder (up to a limit), and "
            "reads only its sources and installed software. To let it read other folders, list "
            "them in the server's KERNELBENCH_READABLE.",
            diagnostics=[diagnostic],
        )
    if isinstance(error, FileNotFoundError) and str(error.filename).endswith(data_files.SUFFIXES):
        return Failure(
            status="build_error" if loading else "runtime_error",
            summary=f"The code found no data file{where(diagnostic)}: {diagnostic.message}",
            next_step="A file beside it comes along if a string names it in full, but not one that "
            "looks like credentials, nor a kernel's that holds text as well as numbers. List such "
            "a file in the server's KERNELBENCH_READABLE.",
            diagnostics=[diagnostic],
        )
    if loading:
        return build_error("Importing the file", [diagnostic])
    advice = (text for sign, text in _ADVICE.items() if sign in diagnostic.message)
    return Failure(
        status="runtime_error",
        summary=f"The code raised{where(diagnostic)}: {diagnostic.message}",
        next_step=next(advice, "Fix the error in `diagnostics`. get_run has the full traceback."),
        diagnostics=[diagnostic],
    )
