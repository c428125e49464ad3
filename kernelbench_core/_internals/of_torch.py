"""torch's private parts. A shipped package cannot import this, so those it uses are only listed."""

import contextlib
import operator
import re
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch.autograd import profiler

from . import needed, optional

with needed("torch", torch.__version__):
    from torch._C._autograd import DeviceType, _KinetoEvent
    from torch._C._profiler import _ExperimentalConfig
    from torch.nn.modules.conv import _ConvNd
    from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
    from torch.utils._pytree import tree_leaves as tree_leaves
    from torch.utils._pytree import tree_map as tree_map

    Convolution: TypeAlias = _ConvNd
    ProfilerEvent: TypeAlias = _KinetoEvent
    demangle: Callable[[str], str] = torch._C._demangle
    without_modes = _disable_current_modes
    without_torch_functions = torch._C.DisableTorchFunction
    _without_dispatch = torch._C._DisableTorchDispatch
    _mode_counts = torch._C._len_torch_function_stack, torch._C._len_torch_dispatch_stack
    next_node_number: Callable[[], int] = torch._C._autograd._get_sequence_nr
    _keys_of = torch._C._dispatch_keys
    _below_python = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
    _ = profiler._is_profiler_enabled, TorchDispatchMode._should_skip_dynamo

    if torch.version.cuda:  # the public wrappers take longer than a launch
        cuda_device_index = torch._C._cuda_getDevice
        cuda_raw_stream = torch._C._cuda_getCurrentRawStream
        cuda_synchronize = torch._C._cuda_synchronize
        cuda_sleep: Callable[[int], None] = torch.cuda._sleep

    def _attribute(name: str, of_example: object) -> Callable[[Any], Any]:
        (read := operator.attrgetter(name))(of_example)
        return read

    _tensor, _module = torch.empty(0, device="cpu"), torch.nn.Module()
    identity_of_storage = _attribute("_cdata", _tensor.untyped_storage())
    version_of = _attribute("_version", _tensor)
    _is_view = _attribute("_is_view", _tensor)
    schema_of = _attribute("_schema", torch.ops.aten.neg.default)
    _node_number = _attribute("_sequence_nr", torch.autograd.graph.Node)
    # A module's own, with those that are None.
    parameters_of, buffers_of = _attribute("_parameters", _module), _attribute("_buffers", _module)
    unsaved_buffer_names_of = _attribute("_non_persistent_buffers_set", _module)
    _loader = _attribute("_load_from_state_dict", _module)
    _load_hooks = [
        _attribute(f"_load_state_dict_{each}_hooks", _module) for each in ("pre", "post")
    ]

# Newer releases read the first themselves, and no longer the second.
_extra_meta = getattr(_KinetoEvent, "extra_meta", None)
_metadata_json: Any = not _extra_meta and optional(
    "torch._C._autograd:_KinetoEvent.metadata_json", "the grids and registers of traced kernels"
)
_record_allocations, _dump_allocations = (
    optional(f"torch.cuda.memory:{name}", "memory_snapshot")
    for name in ("_record_memory_history", "_dump_snapshot")
)

_MEMBER = re.compile(r'"([\w ]+)":\s*(\d+|\[[\d, ]*\])')
compile_by_nvrtc = optional("torch.cuda._utils:_nvrtc_compile", "NVRTC's default of sm_90a")
scaled_mm = optional("torch:_scaled_mm", "the roofline of fp8 products")

for _name in (
    "torch._C:_AutoDispatchBelowAutograd",
    "torch._C:_are_functorch_transforms_active",
    "torch._C._autograd:_get_current_graph_task_keep_graph",
    "torch.autograd.forward_ad:_current_level",
    "torch.jit:is_tracing",
    "torch.nn.modules.module:_global_forward_hooks",
    "torch.nn.modules.module:_global_forward_pre_hooks",
    "torch.nn.utils.stateless:_reparametrize_module",
    "torch.nn:Module._replicate_for_data_parallel",
):
    optional(_name, "ship")

DYNAMO = "torch._dynamo"  # which takes seconds to import

# What kernels may not replace, since torch's own public functions call them.
MEASURES_WITH: dict[object, str] = {
    torch._C: "_cuda_synchronize _cuda_getDevice _cuda_getCurrentRawStream "
    "_accelerator_synchronizeDevice"
}


class EagerDispatchMode(TorchDispatchMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it


@contextlib.contextmanager
def without_hooks() -> Iterator[None]:
    """A mode that a kernel left active could do its work within any operator of ours."""
    with without_torch_functions(), _without_dispatch():
        yield


def count_modes() -> list[int]:
    """Of each kind that are active. A default device is one."""
    return [count() for count in _mode_counts]


def keys_below_python(tensor: torch.Tensor) -> Any:
    return _keys_of(tensor) & _below_python


def is_view(tensor: torch.Tensor) -> bool:
    return bool(_is_view(tensor)())


def number_of_node(node: Any) -> int:
    """Autograd numbers its nodes as it makes them."""
    return int(_node_number(node)())


def has_own_loading(module: torch.nn.Module) -> bool:
    methods = type(module).load_state_dict, _loader(type(module))
    is_overridden = any(not each.__module__.startswith("torch.") for each in methods)
    return is_overridden or any(hooks(module) for hooks in _load_hooks)


def has_imported_inductor() -> bool:
    return "torch._inductor.compile_fx" in sys.modules


def has_captured_calls() -> bool:
    """Whether torch.compile has. Ask only once Inductor is imported."""
    return bool(sys.modules["torch._dynamo.utils"].counters["stats"]["calls_captured"])


def replace_dynamo_with_nothing() -> None:
    nothing: Any = SimpleNamespace(disable=lambda function, *_, **__: function)
    sys.modules[DYNAMO] = vars(torch)["_dynamo"] = nothing


def replace_nvrtc(replacement: Callable[..., Any]) -> None:
    vars(sys.modules["torch.cuda._utils"])["_nvrtc_compile"] = replacement


def only_plan_builds(builder: ModuleType) -> None:
    """`cpp_extension` then stops at its ninja file. Importing it would count the GPUs."""
    for name in ("_run_ninja_build", "_import_module_from_library"):
        with needed("torch", torch.__version__):
            getattr(builder, name)
        setattr(builder, name, lambda *_, **__: None)


# Kineto.


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


def profile(kind: str, *, with_host: bool) -> profiler.profile:
    """Not torch.profiler, whose first use imports dynamo and takes seconds."""
    wants_metadata = with_host and (_extra_meta or _metadata_json)
    config = _ExperimentalConfig(expose_kineto_event_metadata=True) if wants_metadata else None
    return profiler.profile(
        use_device=kind, use_kineto=True, use_cpu=with_host, experimental_config=config
    )


def events_of(ended: profiler.profile) -> list[ProfilerEvent]:
    """Raw, since making torch's tree of them would take longer than the trace did."""
    return ended.kineto_results.events() if ended.kineto_results else []


def is_on_host(event: ProfilerEvent) -> bool:
    return event.device_type() == DeviceType.CPU


def metadata_of(event: ProfilerEvent) -> dict[str, str]:
    """Its numbers and lists of numbers, each as JSON."""
    if _extra_meta:
        return dict(_extra_meta(event))
    return dict(_MEMBER.findall(_metadata_json(event))) if _metadata_json else {}


@contextlib.contextmanager
def recording_cuda_allocations(file: str) -> Iterator[None]:
    if not (_record_allocations and _dump_allocations):
        raise ValueError("This torch cannot record allocations. Leave memory_snapshot out.")
    _record_allocations()
    try:
        yield
        _dump_allocations(file)
    finally:
        _record_allocations(enabled=None)
