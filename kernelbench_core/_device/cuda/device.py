"""The `Device` interface on an NVIDIA GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

import torch
from cuda.bindings import driver
from torch.autograd import profiler

from ..._contracts.environment import Gpu
from ..interface import Device, SharedBuffer
from . import attribution, buffers, ceilings, interference, l2_cache, timeline
from .do_bench import DoBenchTimer
from .driver import synchronize
from .events import EventTimer
from .gate import fence
from .memory import allocator_bytes, poison_cached_blocks
from .trace import TraceTimer, busy_between_marks

_LATE_CYCLES = 20_000_000  # about 10 ms, in which a call's first launch is made
_side_stream = functools.cache(torch.cuda.Stream)


class Cuda(Device):
    __slots__ = ()

    is_gpu = True
    TIMERS = {"trace": TraceTimer, "events": EventTimer, "do_bench": DoBenchTimer}
    MEASURES_WITH = {
        driver: "cuLaunchKernel cuMemcpyDtoD cuMemsetD8 cuCtxResetPersistingL2Cache",
        torch._C: "_cuda_synchronize _cuda_getDevice _cuda_getCurrentRawStream",
        torch.cuda: "synchronize current_stream memory_snapshot Event get_device_properties",
        torch.cuda.Event: "record elapsed_time",
        profiler: "profile",
        profiler.profile: "__enter__ __exit__",
    }

    is_started = staticmethod(torch.cuda.is_initialized)
    synchronize = staticmethod(synchronize)
    filler_bytes = staticmethod(l2_cache.filler_bytes)
    evict_cache = staticmethod(l2_cache.evict_l2)
    throttled_by = staticmethod(interference.throttled_by)
    is_busy = staticmethod(interference.is_busy)
    measure_ceilings = staticmethod(ceilings.measure_ceilings)
    attribution = staticmethod(attribution.taken)
    trace = staticmethod(timeline.trace)
    busy_between_marks = staticmethod(busy_between_marks)

    def describe(self) -> Gpu:
        properties = torch.cuda.get_device_properties(self.place)
        return Gpu(
            name=properties.name,
            arch=f"sm_{properties.major}{properties.minor}",
            memory_bytes=properties.total_memory,
            l2_bytes=properties.L2_cache_size,
            multiprocessors=properties.multi_processor_count,
        )

    def uuid(self) -> str:
        return str(torch.cuda.get_device_properties(self.place).uuid)

    def architectures(self) -> list[str]:
        devices = range(torch.cuda.device_count())
        return sorted({"{}.{}".format(*torch.cuda.get_device_capability(each)) for each in devices})

    def selected(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.place)

    def warm_up(self, *, timers: bool) -> None:
        l2_cache.warm_up_eviction()
        if not timers:
            interference.warm_up_probe()
            return
        with contextlib.suppress(RuntimeError):  # without CUPTI, jobs use events and say so
            timer = TraceTimer()
            timer.sample(lambda: None, gate_limit_us=1000)
            timer.end_sample()
            timer.stop()
        with self.attribution(list):
            pass

    def generators(self) -> list[torch.Generator]:
        return [torch.default_generator, *torch.cuda.default_generators[:1]]

    def allocate(self, size_bytes: int) -> SharedBuffer:
        return self.attach(*buffers.export(size_bytes, self.place))

    def attach(self, fd: int, size_bytes: int) -> SharedBuffer:
        return buffers.GpuBuffer(fd, size_bytes, self.place)

    def free_and_total_bytes(self) -> tuple[int, int]:
        return torch.cuda.mem_get_info()

    def total_bytes(self) -> int:
        """Without asking the driver, which may be busy with another process's context."""
        return int(torch.cuda.get_device_properties(self.place).total_memory)

    def failed_allocations(self) -> int:
        return int(torch.cuda.memory_stats_as_nested_dict().get("num_ooms", 0))

    def poisoned_memory(self) -> AbstractContextManager[None]:
        poison_cached_blocks(self.place)
        return contextlib.nullcontext()

    def memory_shares(self, shared_bytes: int) -> tuple[float, float]:
        free_bytes, total_bytes = self.free_and_total_bytes()
        own_bytes = allocator_bytes("reserved") + shared_bytes
        return own_bytes / total_bytes, 1 - (free_bytes + own_bytes) / total_bytes

    def free_cached_memory(self, if_over_share: float | None = None) -> None:
        if if_over_share is None or (
            allocator_bytes("reserved") - allocator_bytes("allocated")
            > if_over_share * self.total_bytes()
        ):
            torch.cuda.empty_cache()

    def watch_peak_memory(self) -> Callable[[], int]:
        torch.cuda.reset_peak_memory_stats()
        start_bytes = allocator_bytes("allocated")
        return lambda: max(0, allocator_bytes("allocated", "peak") - start_bytes)

    @contextlib.contextmanager
    def recording_allocations(self, file: str) -> Iterator[None]:
        torch.cuda.memory._record_memory_history()
        try:
            yield
            torch.cuda.memory._dump_snapshot(file)
        finally:
            torch.cuda.memory._record_memory_history(enabled=None)

    @contextlib.contextmanager
    def on_late_stream(self, inputs: Sequence[torch.Tensor]) -> Iterator[None]:
        values = [each.clone() for each in inputs]
        synchronize()
        with torch.cuda.stream(_side_stream()):
            for each in inputs:
                each.view(torch.uint8).zero_()
            synchronize()
            torch.cuda._sleep(_LATE_CYCLES)
            for each, value in zip(inputs, values, strict=True):
                each.copy_(value)
            yield
            synchronize()

    def switch_to_this_process(self) -> None:
        fence()
        synchronize()

    def settle(self) -> None:
        synchronize()
        driver.cuCtxResetPersistingL2Cache()
        synchronize()

    def marked(self, label: str) -> AbstractContextManager[object]:
        return torch.cuda.nvtx.range("{}", label)

    def profiled(self) -> AbstractContextManager[object]:
        return torch.cuda.profiler.profile()
