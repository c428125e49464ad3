"""Triton in a worker with no GPU: each launch is compiled for `arch`, then interpreted.

The interpreter alone accepts code that the compiler refuses, and Triton's own switch selects one
or the other for a whole process. So this replaces the launch with one that does both.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch

from ...._device.discovery import has_nvidia_driver
from ...._internals import of_triton
from ...._internals.of_triton import Autotuner, GPUTarget, InterpreterError, JITFunction
from ...base import BuildContext, CaseTooLarge, Unavailable
from .resources import keep_code_of
from .targets import require_room, target_for

# The interpreter takes 1 to 3 ms for a program, whatever its block size, and as long again for
# each turn of a loop in it.
MAX_PROGRAMS = 2048
MAX_TENSOR_ELEMENTS = 1 << 20

_FLOATS = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}
_USE_A_GPU = "It compiled, so the syntax and types are right. Check it on a machine with a GPU"


class _StandInDriver:
    """As much of a GPU driver as compiling needs."""

    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self.is_choosing = False  # an autotuner has yet to find a configuration that would load
        self.is_trying = False  # one of them, whose launch is not to be interpreted

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_current_target(self) -> GPUTarget:
        return target_for(self._context.arch)

    def get_benchmarker(self) -> Callable[..., list[float]]:
        """Every configuration ties, so the autotuner takes the first that would load."""

        def tie(launch: Callable[[], object], **_: Any) -> list[float]:
            if self._context.compiles_only:
                launch()
            elif self.is_choosing:
                with mock.patch.object(self, "is_trying", True):
                    launch()
                self.is_choosing = False
            return [0.0, 0.0, 0.0]

        return tie

    def __getattr__(self, name: str) -> Any:
        raise Unavailable(
            f"The kernel asks Triton's driver for `{name}`, and this machine has no GPU.",
            "Check it on a machine with a GPU.",
        )


def install(context: BuildContext) -> None:
    driver = _StandInDriver(context)
    compile_or_launch, prune = JITFunction.run, Autotuner.prune_configs
    interpreted = functools.cache(of_triton.InterpretedFunction)

    def run(self: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        compiled = compile_or_launch(self, *args, grid=grid, warmup=True, **kwargs)
        if context.compiles_only:
            _build_launcher(compiled)
        if context.keeps_code:  # it may have been compiled before the call that is listed
            keep_code_of(context, compiled)
        if warmup or context.compiles_only:
            return compiled
        require_room(compiled, context.arch)
        if driver.is_trying:
            return compiled
        defaults = {each.name: each.default for each in self.params if each.has_default}
        arguments = defaults | dict(zip(self.arg_names, args, strict=False)) | kwargs
        grid = tuple(map(operator.index, grid(arguments) if callable(grid) else grid))
        _refuse_what_cannot_be_interpreted(compiled.asm.get("ttir"), grid, arguments)
        context.interpreted = True
        try:
            interpreted(self.fn).run(*args, grid=grid, warmup=False, **kwargs)
        except InterpreterError as error:
            raise Unavailable(
                f"Triton's interpreter cannot run {self.fn.__name__}: {str(error)[:300]}",
                f"{_USE_A_GPU}. The interpreter lacks libdevice and inline assembly, among others.",
            ) from error
        return compiled

    def prune_and_choose(self: Autotuner, *args: Any) -> Any:
        driver.is_choosing = True
        return prune(self, *args)

    def call_from_kernel(self: JITFunction, *args: Any, **kwargs: Any) -> Any:
        # The interpreter's own version leaves `triton.language` patched, which breaks compiling.
        patches = of_triton.patch_language(self.fn)
        try:
            return interpreted(self.fn).rewrite()(*args, **kwargs)
        finally:
            patches.restore()

    def patch_tensor(original: Callable[..., None], tensor: type, patches: Any) -> None:
        # Triton 3.6 calls int() on a one-element array for loop bounds, which NumPy 2.4 refuses.
        original(tensor, patches)
        patches.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    of_triton.mend_interpreter(patch_tensor, _convert_float)
    of_triton.set_driver(driver)
    Autotuner.prune_configs = prune_and_choose
    # A tie must not be saved as a result, for a worker with a GPU to find.
    Autotuner.check_disk_cache = lambda self, key, configurations, measure: measure()
    JITFunction.run = run
    JITFunction.__call__ = call_from_kernel


def _convert_float(
    otherwise: Callable[..., Any], values: np.ndarray, source: Any, target: Any, rounding: Any
) -> Any:
    """As a GPU converts 8-bit floats. The interpreter drops a carry, and does not saturate."""
    if not (source.is_fp8() or target.is_fp8()):
        return otherwise(values, source, target, rounding)
    if not _FLOATS.keys() >= {source.name, target.name}:
        raise Unavailable(
            f"Triton's interpreter cannot convert {source.name} to {target.name}.", f"{_USE_A_GPU}."
        )
    raw = torch.from_numpy(np.array(values).reshape(-1).view(np.uint8))
    exact, dtype = raw.view(_FLOATS[source.name]).double(), _FLOATS[target.name]
    if target.is_fp8():
        exact = exact.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
    converted = exact.to(dtype)
    if target.is_fp8() and getattr(rounding, "name", None) == "RTZ":
        converted.view(torch.uint8).sub_((converted.double().abs() > exact.abs()).byte())
        converted.view(torch.uint8)[converted.isnan() & ~exact.isnan()] = 0  # fnuz's -0 is NaN
    return converted.view(torch.uint8).numpy().view(f"u{dtype.itemsize}").reshape(values.shape)


def _build_launcher(compiled: Any) -> None:
    """Triton 3.6 has one for each signature, which takes longer to build than most kernels."""
    if has_nvidia_driver():
        with contextlib.suppress(Exception, Unavailable):
            of_triton.CudaLauncher(compiled.src, compiled.metadata)


def _refuse_what_cannot_be_interpreted(
    ir: str | None, grid: tuple[int, ...], arguments: dict[str, Any]
) -> None:
    if ir is None:  # Gluon starts from the next stage
        raise Unavailable(
            "The kernel is in Gluon, which Triton's interpreter cannot run.", f"{_USE_A_GPU}."
        )
    if "bf16>" in ir or ": bf16" in ir:
        raise Unavailable(
            "The kernel uses bfloat16, which Triton's interpreter computes wrongly.",
            f"{_USE_A_GPU}, or here with dtype='fp16' or 'fp32'.",
        )
    sizes = [value.numel() for value in arguments.values() if isinstance(value, torch.Tensor)]
    if math.prod(grid) > MAX_PROGRAMS or max(sizes, default=0) > MAX_TENSOR_ELEMENTS:
        raise CaseTooLarge(
            f"too large for Triton's interpreter (limits: {MAX_PROGRAMS:,} programs, "
            f"{MAX_TENSOR_ELEMENTS:,} elements in a tensor)",
            "Pass smaller sizes in `cases`, or use a machine with a GPU.",
        )
