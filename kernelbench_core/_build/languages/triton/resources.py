"""Noting what each Triton kernel takes. Triton asks ptxas for it, and then drops the answer."""

import inspect
import re
import threading
from typing import Any

import triton

from ...._contracts.job import BuildNotes
from ...._contracts.results import KernelResources
from ...._device.gpu.resources import from_ptxas, short_name
from ...._internals.of_triton import CompiledKernel, backends
from ...base import BuildContext

_AMD_COUNT = re.compile(r"^[ -]+\.(vgpr_count|vgpr_spill_count): +(\d+)$", re.MULTILINE)
_REGISTER_BYTES = 4


def install(context: BuildContext) -> None:
    construct, lock = CompiledKernel.__init__, threading.Lock()

    def construct_and_note(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        kernels = from_ptxas(getattr(self.metadata, "ptxas_log", ""))
        if "amdgcn" in self.asm:
            kernels = [_from_amdgcn(self.name, self.asm["amdgcn"])]
        for kernel in kernels:
            kernel.shared_bytes = self.metadata.shared  # it is given at launch, so both miss it
        with lock:
            context.note(BuildNotes(kernels=kernels))

    CompiledKernel.__init__ = construct_and_note
    if nvidia := backends.get("nvidia"):  # another vendor's build of Triton may leave it out
        _keep_ptxas_log(nvidia.compiler)


def keep_code(context: BuildContext) -> None:
    """Hooks what Triton calls for every launch, or where nothing is launched, every compilation."""
    name = "launch_metadata" if context.has_gpu else "__init__"
    original = getattr(CompiledKernel, name)

    def call_and_keep(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        keep_code_of(context, self)
        return result

    setattr(CompiledKernel, name, call_and_keep)


def keep_code_of(context: BuildContext, compiled: Any) -> None:
    if "cubin" in compiled.asm:
        context.launched_cubins[compiled.asm["cubin"]] = compiled.asm["ptx"]


def _keep_ptxas_log(backend: Any) -> None:
    """Triton can only print it. Several threads may compile, so stdout is not redirected."""
    make_cubin, own = backend.make_cubin, threading.local()

    def print_or_keep(*texts: object, **options: Any) -> None:
        if (printed := getattr(own, "printed", None)) is None:
            print(*texts, **options)
        else:
            printed += texts

    def make_cubin_and_keep_log(self: Any, ptx: str, metadata: dict[str, Any], *rest: Any) -> Any:
        own.printed = printed = list[str]()
        try:
            cubin = make_cubin(self, ptx, metadata, *rest)
        finally:
            own.printed = None
        metadata["ptxas_log"] = "\n".join(printed)  # which is cached with the kernel
        return cubin

    triton.knobs.nvidia.dump_ptxas_log = True
    vars(inspect.getmodule(backend))["print"] = print_or_keep
    backend.make_cubin = make_cubin_and_keep_log


def _from_amdgcn(name: str, assembly: str) -> KernelResources:
    """Vector registers are a thread's own. Their count includes the accumulators."""
    counts = {key: int(value) for key, value in _AMD_COUNT.findall(assembly)}
    return KernelResources(
        name=short_name(name),
        registers=counts["vgpr_count"],
        shared_bytes=0,
        spill_bytes=counts["vgpr_spill_count"] * _REGISTER_BYTES,
    )
