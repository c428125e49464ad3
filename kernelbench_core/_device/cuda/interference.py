"""Noticing that the GPU is not ours alone, or not at full speed. Nothing here changes a setting."""

import contextlib
import functools
from typing import Any

import pynvml
import torch

from . import driver

# Process lists are of no use in a container, and an idle tenant does no harm. So this reads the
# GPU's clock in a loop, and adds up the gaps in which another process had the GPU.
_PROBE = driver.Kernel("""
.visible .entry kernelbench_probe(.param .u64 lost_address, .param .u64 span_ns)
{
    .reg .pred %p;
    .reg .b64 %address, %before, %now, %deadline, %gap, %lost;
    ld.param.u64 %address, [lost_address];
    ld.param.u64 %deadline, [span_ns];
    mov.u64 %lost, 0;
    mov.u64 %before, %globaltimer;
    add.u64 %deadline, %deadline, %before;
READ:
    mov.u64 %now, %globaltimer;
    sub.u64 %gap, %now, %before;
    mov.u64 %before, %now;
    setp.gt.u64 %p, %gap, 100000;
    @%p add.u64 %lost, %lost, %gap;
    setp.lt.u64 %p, %now, %deadline;
    @%p bra READ;
    st.u64 [%address], %lost;
    ret;
}
""")
_PROBE_NS = 5_000_000  # longer than a time slice
_BUSY_SHARE = 0.25
_THROTTLES = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}


def is_busy(probes: int = 1) -> bool:
    return all(_loses_time() for _ in range(probes))


def warm_up_probe() -> None:
    _PROBE.load(torch.cuda.current_device())
    throttled_by()


def _loses_time() -> bool:
    lost_ns = torch.zeros((), dtype=torch.int64, device="cuda")
    _PROBE.launch(lost_ns.data_ptr(), _PROBE_NS)
    return int(lost_ns) > _BUSY_SHARE * _PROBE_NS


def throttled_by() -> str:
    with contextlib.suppress(pynvml.NVMLError):
        handle = _handle(torch.cuda.current_device())
        return describe_throttles(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle))
    return ""


def describe_throttles(reasons: int) -> str:
    return " and ".join(dict.fromkeys(text for bit, text in _THROTTLES.items() if reasons & bit))


@functools.cache
def _handle(device_index: int) -> Any:
    pynvml.nvmlInit()
    uuid = torch.cuda.get_device_properties(device_index).uuid
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
