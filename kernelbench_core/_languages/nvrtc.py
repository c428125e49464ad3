"""CUDA that NVRTC compiles at run time, through CuPy or cuda.core."""

import contextlib
import importlib

from .._building import toolchain
from .._building.base import Language, build_error
from .._building.compiler_errors import diagnose
from .._models.job import Failure
from .._sources.importing import Checkout


class Nvrtc(Language):
    NAME = "nvrtc"

    def preload(self) -> None:
        """Importing either takes longer than compiling a kernel, and neither starts CUDA."""
        for package in ("cupy", "cuda.core") if toolchain.has_nvidia_driver() else ():
            with contextlib.suppress(Exception):  # a kernel that imports it will be told why
                importlib.import_module(package)

    def explain(self, error: BaseException, checkout: Checkout) -> Failure | None:
        if type(error).__name__ not in ("CompileException", "NVRTCError"):
            return None
        diagnostics = diagnose(str(error), checkout, getattr(error, "source", ""))
        return build_error("NVRTC", diagnostics or [checkout.diagnose(error)])
