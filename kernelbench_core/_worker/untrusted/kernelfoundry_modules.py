"""The `kernelfoundry` imports of a package, served inside its runner and nowhere else."""

import platform
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from ... import packages, testing, timing
from ..._device.current import device
from ...packages._building import Compiler, TestBase, get_nvidia_compute_capabilities

_VERSION = "0.5.0"  # the one whose names these are


class CustomTest(TestBase):
    """The base class's older name."""


def install() -> None:
    performance = {
        "measure_runtime": timing.measure_runtime,
        "measure_runtime_torch": timing.measure_runtime_torch,
        "detect_profiler": packages.detect_profiler,
        "profiler_session": packages.profiler_session,
    }
    system = {
        "get_nvidia_compute_capabilities": get_nvidia_compute_capabilities,
        "get_nvidia_gpu_name": _gpu_name,
        "discover_intel_gpus": list,  # a worker can open none
        "get_worker_info": lambda: {"hostname": platform.node(), "gpu_name": _gpu_name()},
    }
    here = Path(__file__).parent
    _add("", TestBase=TestBase, __version__=_VERSION, PACKAGE_ROOT=here, CONFIG_DIR=here)
    _add(".test_base", TestBase=TestBase)
    _add(".custom_test", TestBase=TestBase, CustomTest=CustomTest)
    _add(".conftest", **_public_names(packages))
    _add(".testing", **_public_names(testing))
    _add(".compiler", TorchCompiler=Compiler, IcpxCompiler=Compiler)
    _add(".eval_pipeline")
    for utilities in (".utils", ".eval_pipeline.utils"):
        _add(utilities)
        _add(f"{utilities}.performance", **performance)
        _add(f"{utilities}.sysinfo", **system)


def _add(path: str, **names: Any) -> None:
    name = f"kernelfoundry{path}"
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(names, __path__=[])
    parent, _, own_name = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own_name, module)


def _public_names(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def _gpu_name() -> str | None:
    return gpu.name if (gpu := device().describe()) else None
