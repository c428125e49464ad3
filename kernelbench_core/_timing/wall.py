"""Synchronised wall time: what an eager caller waits for, launch and Python overhead included."""

import time
from collections.abc import Callable

from .._tensors.device import has_gpu, synchronize
from .._workers.protocol import Reading, Samples
from .base import Timer
from .gate import gate


class WallTimer(Timer):
    def __init__(self) -> None:
        self._times_us: list[float] = []

    def sample(self, call: Callable[[], None], gate_limit_us: float) -> Reading:
        if has_gpu():
            gate().fence()  # the GPU last served another process: switch back off the clock
            synchronize()
        start_ns = time.perf_counter_ns()
        call()
        host_us = (time.perf_counter_ns() - start_ns) / 1000
        synchronize()
        self._times_us.append((time.perf_counter_ns() - start_ns) / 1000)
        return Reading(wall_us=self._times_us[-1], host_us=host_us)

    def stop(self) -> Samples:
        return Samples(times_us=self._times_us)


class NoTimer(WallTimer):
    """Stands in for a timer that would not start: it makes the calls, and has no samples."""

    def stop(self) -> Samples:
        return Samples(times_us=[])
