"""Device time from a CUPTI trace: a call's first to its last GPU activity, on any stream."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from torch._C._autograd import DeviceType
from torch.autograd import profiler

from ..._contracts.messages.protocol import Reading, Samples
from ..interface import Timer
from .gate import FENCE_KERNEL, GATE_KERNEL, fence, gate


class Activity(NamedTuple):
    launch_order: int
    name: str
    start_ns: int
    end_ns: int


class TraceTimer(Timer):
    def __init__(self) -> None:
        if profiler._is_profiler_enabled:
            raise RuntimeError("another profiler is running")
        # Not torch.profiler, whose first use imports dynamo and takes seconds.
        self._profile = profiler.profile(use_device="cuda", use_kineto=True, use_cpu=False)
        self._profile.__enter__()

    def sample(self, call: Callable[[], object], gate_limit_us: float) -> Reading:
        return gate().run_behind(call, gate_limit_us)

    def end_sample(self) -> None:
        fence()

    def stop(self) -> Samples:
        return split_into_samples(self.activities())

    def activities(self) -> list[Activity]:
        """It ends the trace."""
        self._profile.__exit__(None, None, None)
        results = self._profile.kineto_results
        return [
            Activity(event.correlation_id(), event.name(), event.start_ns(), event.end_ns())
            for event in (results.events() if results else [])
            if event.device_type() == DeviceType.CUDA and not event.is_user_annotation()
        ]


@contextlib.contextmanager
def busy_between_marks() -> Iterator[tuple[Callable[[], object], list[float]]]:
    timer, busy_us = TraceTimer(), list[float]()
    try:
        yield fence, busy_us
    finally:
        activities = timer.activities()
    for activity in sorted(activities):
        if activity.name == FENCE_KERNEL:
            busy_us.append(0)
        elif busy_us:
            busy_us[-1] += (activity.end_ns - activity.start_ns) / 1000


def split_into_samples(activities: Iterable[Activity]) -> Samples:
    """A sample is whatever was launched after a gate, up to the next gate or fence.

    Launch order decides, not start time: work on a side stream can start before its gate does.
    """
    calls: list[list[Activity]] = []
    current: list[Activity] = []
    for activity in sorted(activities):
        if activity.name == GATE_KERNEL:
            calls.append(current := [])
        elif activity.name == FENCE_KERNEL:
            current = []
        else:
            current.append(activity)
    return Samples(
        times_us=[_span_us(call) for call in calls],
        launches=[len(call) for call in calls],
    )


def _span_us(call: list[Activity]) -> float:
    if not call:
        return 0.0
    return (max(each.end_ns for each in call) - min(each.start_ns for each in call)) / 1000
