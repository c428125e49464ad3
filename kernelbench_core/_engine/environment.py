"""What this machine has, what it lacks, and the fix for each."""

import os
import shutil
import sysconfig
from pathlib import Path

from .._languages import toolchain
from .._models.job import Failure, Machine
from .._models.results import Check, Environment
from .._version import __version__


def describe_environment(machine: Machine | Failure, cache: Path) -> Environment:
    """Runs compilers to ask their versions, so call it off the event loop."""
    if isinstance(machine, Failure):
        fix = "Install this package again with its dependencies, or free the GPU's memory."
        checks = [_check("workers", None, machine.summary, fix, required=True)]
        gpu, summary = None, f"No kernel can be judged. {machine.summary}"
    else:
        versions = (
            f"Python {machine.python_version}, torch {machine.torch_version}, "
            f"Triton {machine.triton_version}"
        )
        checks = [_check("workers", versions, required=True), _gpu(machine)]
        gpu = machine.gpu
        summary = (
            f"Kernels are checked and timed on {gpu.name} ({gpu.arch})."
            if gpu
            else "There is no GPU. PyTorch and C++ kernels are checked and timed on the CPU, "
            "Triton kernels are compiled and checked in the interpreter, and CUDA is only compiled."
        )
    checks += [*_compilers(machine.torch_cuda_version if isinstance(machine, Machine) else None)]
    writable = str(cache) if os.access(cache, os.W_OK) else None
    fix = "Set KERNELBENCH_HOME to a folder that you can write to."
    checks.append(_check("cache", writable, f"{cache} is read-only", fix, required=True))
    return Environment(summary=summary, version=__version__, gpu=gpu, checks=checks)


def _check(
    name: str, found: str | None, missing: str = "", fix: str = "", *, required: bool = False
) -> Check:
    ok = found is not None
    return Check(
        name=name, ok=ok, required=required, detail=found or missing, fix=None if ok else fix
    )


def _gpu(machine: Machine) -> Check:
    if gpu := machine.gpu:
        return _check("gpu", f"{gpu.name}, {gpu.arch}, {gpu.memory_bytes / 2**30:.0f} GiB")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if machine.torch_cuda_version is None:
        cause, fix = "this torch has no CUDA support", "Install a CUDA build of torch."
    elif not toolchain.has_nvidia_driver():
        cause = "no NVIDIA driver"
        fix = "Use a machine with an NVIDIA GPU and driver. In Docker, pass --gpus all."
    elif visible is not None:
        cause, fix = f"CUDA_VISIBLE_DEVICES is {visible!r}", "Unset it, or name a GPU that exists."
    else:
        cause = "there is a driver, but torch cannot use it"
        fix = (
            f"Check that nvidia-smi reports CUDA {machine.torch_cuda_version} or later, and that "
            "the client passes on LD_LIBRARY_PATH if libcuda needs it."
        )
    return _check("gpu", None, cause, fix)


def _compilers(torch_cuda_version: str | None) -> list[Check]:
    def version(compiler: toolchain.Compiler | None) -> str | None:
        return f"{compiler.version} ({compiler.path})" if compiler else None

    nvcc, nvcc_missing = toolchain.find_nvcc(), "not found; CUDA kernels need it"
    if (
        nvcc
        and torch_cuda_version
        and nvcc.version.split(".")[0] != torch_cuda_version.split(".")[0]
    ):
        nvcc_missing = f"{nvcc.version}, but torch is built for {torch_cuda_version}"
        nvcc = None
    headers = Path(sysconfig.get_path("include"))
    ninja = shutil.which("ninja", path=sysconfig.get_path("scripts")) or shutil.which("ninja")
    return [
        _check(
            "cc", version(toolchain.find_cc()), "not found; Triton needs it", toolchain.INSTALL_CXX
        ),
        _check(
            "python headers",
            str(headers) if (headers / "Python.h").exists() else None,
            "not found; Triton and load_inline need them",
            "Install them (Debian and Ubuntu: `apt install python3-dev`).",
        ),
        _check(
            "c++",
            version(toolchain.find_cxx()),
            "not found; load_inline needs it",
            toolchain.INSTALL_CXX,
        ),
        _check("ninja", ninja, "not found; load_inline needs it", "Run `pip install ninja`."),
        _check("nvcc", version(nvcc), nvcc_missing, toolchain.INSTALL_NVCC),
    ]
