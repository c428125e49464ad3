"""Loading a kernel when a call first needs it, so that the package imports on any machine."""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .guards import flatten

_PACKAGE = __name__.rsplit(".", 2)[0]
_FIRST_CALL = threading.RLock()  # it changes the environment


class Kernel:
    def __init__(self, module: str, entry: str, *, architecture: str = "") -> None:
        self._module, self._entry, self._architecture = module, entry, architecture
        self._function: Callable[..., Any] | None = None
        self._in_use = threading.RLock()
        self._last_streams: dict[int, torch.Stream] = {}  # by device

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._in_use:  # it was never checked from two threads, and may keep a workspace
            if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
                self._follow_last_call()
            if self._function:
                return self._function(*args, **kwargs)
            return self._first_call(args, kwargs)

    def build(self) -> ModuleType:
        """Import it ahead of its first call. That compiles any C++ or CUDA, and needs no GPU."""
        with _FIRST_CALL, _environment(self._build_settings()):
            return importlib.import_module(self._module, _PACKAGE)

    def _follow_last_call(self) -> None:
        """Calls on two streams would race for a workspace too."""
        stream = torch.accelerator.current_stream()
        last = self._last_streams.setdefault(stream.device_index, stream)
        if last != stream:
            stream.wait_stream(last)
            self._last_streams[stream.device_index] = stream

    def _first_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        module = self.build()
        with _FIRST_CALL, _environment(self._build_settings()):  # it may build only when called
            function = self._callable(functools.reduce(getattr, self._entry.split("."), module))
            result = function(*args, **kwargs)
        self._function = function
        return result

    def _callable(self, entry: Any) -> Callable[..., Any]:
        is_autograd = isinstance(entry, type) and issubclass(entry, torch.autograd.Function)
        function: Callable[..., Any] = entry.apply if is_autograd else entry
        return function

    def _build_settings(self) -> dict[str, str]:
        """torch keys a build by the extension's name alone, which many kernels share."""
        cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "torch_extensions")
        versions = "py{}.{}-torch{}".format(*sys.version_info[:2], torch.__version__)
        folder = Path(os.getenv("TORCH_EXTENSIONS_DIR") or cache, versions, _PACKAGE + self._module)
        settings = {"TORCH_EXTENSIONS_DIR": str(folder)}
        if self._architecture:
            names = "TORCH_CUDA_ARCH_LIST", "TVM_FFI_CUDA_ARCH_LIST"
            settings |= dict.fromkeys(names, self._architecture)
        return settings


class ModuleKernel(Kernel):
    """A class of module. It is called with its inputs and its weights, as `Stateless` is."""

    def __init__(
        self,
        module: str,
        entry: str,
        *,
        constructor_args: Callable[[], Sequence[Any]] = tuple,
        dtype: torch.dtype | None = None,
        architecture: str = "",
    ) -> None:
        super().__init__(module, entry, architecture=architecture)
        self._constructor_args, self._dtype = constructor_args, dtype

    def _callable(self, entry: Any) -> Callable[..., Any]:
        @functools.cache
        def built_on(device: torch.device) -> Stateless:
            gpus = [device] if device.type == "cuda" else []
            with torch.random.fork_rng(gpus), torch.inference_mode(False), device:
                module = entry(*self._constructor_args()) if isinstance(entry, type) else entry
                if isinstance(module, torch.nn.Module):
                    module.to(device, self._dtype)
            return Stateless(module)

        def call(inputs: Sequence[Any], weights: dict[str, torch.Tensor]) -> Any:
            first = next(filter(torch.is_tensor, flatten([inputs, weights])))
            return built_on(first.device)(inputs, weights)

        return call


class Stateless:
    """A module that is given its weights, by their dotted paths, with each call."""

    def __init__(self, module: Any) -> None:
        self._module, self._in_use = module, threading.RLock()

    @classmethod
    def of(cls, kind: type, constructor_args: Callable[[], Sequence[Any]]) -> "Stateless":
        """Its own weights are never used, so they are dropped, and draw on no caller's seed."""
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.device("cpu"):
            return cls(kind(*constructor_args()).to("meta"))

    def __call__(self, inputs: Sequence[Any], weights: dict[str, torch.Tensor]) -> Any:
        if not weights:
            return self._module(*inputs)
        with contextlib.nullcontext() if torch.compiler.is_compiling() else self._in_use:
            return torch.func.functional_call(
                self._module, weights, tuple(inputs), tie_weights=False
            )


@contextlib.contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
