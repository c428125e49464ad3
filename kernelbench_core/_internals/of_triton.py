"""Triton's private parts: nearly all but its language. `_build.languages.triton` patches them."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import triton

from . import needed, optional

with needed("triton", triton.__version__):
    import triton.compiler.code_generator  # on first use otherwise, as is `triton.testing`
    import triton.testing
    from triton.backends import backends as backends
    from triton.backends.compiler import GPUTarget as GPUTarget
    from triton.compiler import CompiledKernel as CompiledKernel
    from triton.compiler.errors import CompilationError as CompilationError
    from triton.runtime import build, interpreter
    from triton.runtime.autotuner import Autotuner as Autotuner
    from triton.runtime.cache import FileCacheManager as FileCacheManager
    from triton.runtime.cache import triton_key as triton_key
    from triton.runtime.errors import InterpreterError as InterpreterError
    from triton.runtime.errors import OutOfResources as OutOfResources
    from triton.runtime.jit import JITFunction as JITFunction

    compile_c, platform_key = build._build, build.platform_key
    InterpretedFunction, patch_language = interpreter.InterpretedFunction, interpreter._patch_lang
    _patch_tensor, _convert_float = interpreter._patch_lang_tensor, interpreter._convert_float
    set_driver = triton.runtime.driver.set_active

    # Replacing one that is gone would raise nothing, and do nothing.
    _REPLACED = {
        Autotuner: "check_disk_cache prune_configs _bench",
        CompiledKernel: "launch_metadata",
        FileCacheManager: "get_group put_group put",
        JITFunction: "run",
        triton: "knobs.cache.manager_class",
    }
    if "nvidia" in backends:  # another vendor's build may leave it out
        _REPLACED[backends["nvidia"].compiler] = "make_cubin"
        _REPLACED[triton] += " knobs.nvidia.dump_ptxas_log"
    if "amd" in backends:
        _REPLACED[backends["amd"].compiler] = "make_amdgcn"
    for _owner, _names in _REPLACED.items():
        operator.attrgetter(*_names.split())(_owner)

CudaLauncher: Any = "nvidia" in backends and optional(
    "triton.backends.nvidia.driver:CudaLauncher", "building launchers while a job waits"
)


def compile_c_by(replacement: Callable[..., str]) -> None:
    build._build = replacement


def before_each_trial_of_an_autotuner(hook: Callable[[Autotuner, Any, Any], None]) -> None:
    """It gets the launch's arguments, by position and by name."""
    measure = Autotuner._bench

    def hook_and_measure(self: Autotuner, *args: Any, config: Any, **options: Any) -> Any:
        hook(self, args, options)
        return measure(self, *args, config=config, **options)

    Autotuner._bench = hook_and_measure


def mend_interpreter(patch_tensor: Callable[..., None], convert_float: Callable[..., Any]) -> None:
    """Each gets Triton's own as its first argument."""
    interpreter._patch_lang_tensor = functools.partial(patch_tensor, _patch_tensor)
    interpreter._convert_float = functools.partial(convert_float, _convert_float)
