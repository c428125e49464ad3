"""Which waiting job goes to which device, and when."""

import functools
import itertools
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import anyio

from .._contracts.job import Failure, Machine
from .executor import Executor

# A second judge for a task costs two more contexts, so it is worth it only if jobs pile up.
JOBS_FOR_EACH_JUDGE = 2

_MAX_TIMES_PASSED = 8
# Each is one more job that a newcomer waits for, and two give a compiler about a second.
_MAX_COMPILING_AHEAD = 3

Compiling = Literal["never", "while it waits", "first"]


@dataclass(eq=False)
class DeviceQueue:
    """A device, as the queue sees it."""

    executor: Executor
    machine: Machine | None = None  # once its workers have started
    start: anyio.Event | None = None  # once they have been asked to
    suspicion: int = 0
    fault: Failure | None = None  # why it is set aside
    watch: anyio.CancelScope | None = None  # of its retests, while it is
    is_gone: bool = False
    warm_task: int | None = None
    jobs: list["QueuedJob"] = field(default_factory=list)
    last_turn: int = -1

    def has_room_for(self, compiles: Compiling) -> bool:
        """Each kind of job has places of its own, so that a long build holds no other up."""
        builds, at_once = self.executor.builds_at_once, self.jobs_at_once
        places = {
            "never": at_once,
            "while it waits": at_once + min(builds, max(at_once, _MAX_COMPILING_AHEAD)),
            "first": at_once + builds,
        }
        return sum(each.needs.compiles == compiles for each in self.jobs) < places[compiles]

    @property
    def jobs_at_once(self) -> int:
        return self.machine.jobs_at_once if self.machine else 1

    def cost_of(self, task: int) -> int:
        """A warm judge is best. Side by side, another task's first beats one task's second."""
        here = sum(each.task == task for each in self.jobs) if self.jobs_at_once > 1 else 0
        return 2 if here >= JOBS_FOR_EACH_JUDGE else 0 if here or task == self.warm_task else 1


class Needs(NamedTuple):
    compiles: Compiling = "never"
    model: str | None = None  # of device, if it must have one
    failed_on: DeviceQueue | None = None


@dataclass(eq=False)
class QueuedJob:
    client: str
    task: int
    needs: Needs
    device: DeviceQueue | None = None
    times_passed: int = 0
    called: anyio.Event = field(default_factory=anyio.Event)


class JobQueue:
    """Clients take turns. A client's own jobs go in order, but for those whose task is warm."""

    def __init__(self) -> None:
        self.devices: list[DeviceQueue] = []
        self._waiting: list[QueuedJob] = []
        self._last_turns: dict[str, int] = {}  # of the clients that have jobs
        self._turns = itertools.count()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def join(self, queued: QueuedJob) -> None:
        # At the back, or clients that send one job at a time could shut out one that sends many.
        self._last_turns.setdefault(queued.client, next(self._turns))
        self._waiting.insert(0 if queued.needs.failed_on else len(self._waiting), queued)
        self.call_next()

    def leave(self, queued: QueuedJob) -> None:
        (queued.device.jobs if queued.device else self._waiting).remove(queued)
        if not any(
            each.client == queued.client
            for each in itertools.chain(self._waiting, *(device.jobs for device in self.devices))
        ):
            self._last_turns.pop(queued.client, None)
        self.call_next()

    def call_next(self) -> None:
        while pair := self._next():
            queued, device = pair
            self._waiting.remove(queued)
            device.jobs.append(queued)
            device.last_turn = self._last_turns[queued.client] = next(self._turns)
            queued.device, device.warm_task = device, queued.task
            queued.called.set()

    def _next(self) -> tuple[QueuedJob, DeviceQueue] | None:
        open_to = functools.cache(self._open_to)
        pairs = [(queued, device) for queued in self._waiting for device in open_to(queued.needs)]
        if not pairs:
            return None
        client = min((each.client for each, _ in pairs), key=self._last_turns.__getitem__)
        pairs = [each for each in pairs if each[0].client == client]
        chosen = oldest = pairs[0][0]
        if oldest.times_passed < _MAX_TIMES_PASSED * pairs[0][1].jobs_at_once:
            chosen, _ = min(pairs, key=lambda each: each[1].cost_of(each[0].task))
        oldest.times_passed += chosen is not oldest
        devices = [device for queued, device in pairs if queued is chosen]
        return chosen, min(
            devices,
            key=lambda each: (len(each.jobs), each.cost_of(chosen.task), each.last_turn),
        )

    def _open_to(self, needs: Needs) -> list[DeviceQueue]:
        """No wish may leave a job with nowhere to go: it is then told what is wrong there."""
        devices = [each for each in self.devices if not each.fault] or self.devices
        if failed := needs.failed_on:  # its neighbours may have gone with it
            devices = [each for each in devices if each is not failed] or devices
            devices = [
                each for each in devices if each.executor.host != failed.executor.host
            ] or devices
        can_grow = needs.compiles == "while it waits" and not all(each.machine for each in devices)
        started = {each: each.machine.device_name for each in devices if each.machine}
        devices = (
            [each for each in started if started[each] == needs.model] or [*started] or devices
        )
        if can_grow and sum(not each.fault for each in self.devices) > 1:  # a place is for good
            return [each for each in devices if not each.jobs]
        return [each for each in devices if each.has_room_for(needs.compiles)]
