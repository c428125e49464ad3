"""Sharing jobs among all the devices, and setting aside one that fails."""

import logging

import anyio
from anyio.abc import TaskGroup

from .._build.languages import can_compile_ahead, wants_prebuild
from .._contracts.environment import Device
from .._contracts.failures import JobFailed, internal_error
from .._contracts.job import Failure, Job, Machine, Outcome
from . import health
from .executor import Executor, Observer, execute_safely
from .queue import Compiling, DeviceQueue, JobQueue, Needs, QueuedJob

_log = logging.getLogger(__name__)

_RETEST_S = 60
_STRAGGLER_LIMIT_S = 20


class Scheduler:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks, self._queue = tasks, JobQueue()
        self._typical_job_s = 1.0

    def add(self, executor: Executor, *, start: bool) -> None:
        """Otherwise it starts once a job would have to wait without it."""
        self._queue.devices.append(device := DeviceQueue(executor))
        if start:
            self._start(device)
        self._queue.call_next()

    def retire(self, executor: Executor, cause: Failure) -> None:
        """It stays listed for a while, so that its loss can be seen."""
        for device in (each for each in self._queue.devices if each.executor is executor):
            device.is_gone = True
            self._set_aside(device, cause)

    def devices(self) -> list[Device]:
        return [
            Device(
                name=device.executor.name,
                model=device.machine.device_name if device.machine else None,
                jobs=len(device.jobs),
                fault=device.fault.summary if device.fault else None,
            )
            for device in self._queue.devices
        ]

    def time_for_s(self, jobs: int) -> float:
        in_service = sum(not each.fault for each in self._queue.devices)
        return jobs * self._typical_job_s / max(1, in_service)

    async def machine(self, *, starts_all: bool = False) -> Machine | Failure:
        """Of the first device that works."""
        devices = sorted(self._queue.devices, key=lambda each: (bool(each.fault), not each.machine))
        starts = {each: self._start(each) for each in devices if starts_all}
        for device in devices:
            if not device.machine:
                await (starts.get(device) or self._start(device)).wait()
            if device.machine:
                with anyio.move_on_after(_STRAGGLER_LIMIT_S):
                    for start in starts.values():
                        await start.wait()
                return device.machine
        return devices[0].fault or internal_error("no device answered.")

    async def execute(self, job: Job, observer: Observer, client: str) -> Outcome:
        """A job that its device fails is tried once more. Cancelling this ends its processes."""
        failed_on = None
        while True:
            self._queue.join(queued := _queued_job(job, client, failed_on))
            try:
                if not queued.device or len(queued.device.jobs) > 1:
                    self._start_another()
                if not queued.device:
                    observer.begin("queued for the device")
                    await queued.called.wait()
                device = queued.device
                assert device
                outcome, fault = await self._attempt(device, job, observer)
                if fault:
                    self._set_aside(device, fault)
            finally:
                self._queue.leave(queued)
                self._start_more_if_needed()
            if not fault:
                return outcome
            if failed_on:
                return Outcome(failure=fault)
            observer.write(
                f"{device.executor.name} failed, so it is tried again. {fault.summary}\n"
            )
            failed_on = device

    async def _attempt(
        self, device: DeviceQueue, job: Job, observer: Observer
    ) -> tuple[Outcome, Failure | None]:
        """Its outcome, and any fault of the device's."""
        start, is_alone = anyio.current_time(), len(self._queue.devices) == 1
        if not is_alone:
            observer.write(f"It runs on {device.executor.name}.\n")
        try:
            outcome = await execute_safely(device.executor, job, observer)
        except JobFailed as error:
            return Outcome(), error.failure
        share_s = (anyio.current_time() - start) / len(device.jobs)
        self._typical_job_s += (share_s - self._typical_job_s) / 8
        device.machine = outcome.machine or device.machine
        is_due = health.is_test_due(device, outcome)
        if (is_due or device.fault) and not is_alone:  # a lone device has no stand-in
            observer.begin("testing the device")
            if fault := await health.test(device):
                return outcome, fault
        self._restore(device)
        return outcome, None

    def _start_more_if_needed(self) -> None:
        if self._queue.has_waiting:
            self._start_another()

    def _start_another(self) -> None:
        """One that is at its first job is asked too, since it may have room for more."""
        for device in self._queue.devices:
            if not (device.machine or device.fault or device.start):
                self._start(device)
                if not device.jobs:
                    return

    def _start(self, device: DeviceQueue) -> anyio.Event:
        """The event is set once it has answered. One that cannot start may be asked again."""

        async def ask(answered: anyio.Event) -> None:
            try:
                device.machine = await device.executor.machine()
            except Exception as error:  # such as a full disk, which must not end the engine
                fault = error.failure if isinstance(error, JobFailed) else None
                device.start = None
                self._set_aside(device, fault or internal_error(f"{type(error).__name__}: {error}"))
            answered.set()
            self._queue.call_next()
            self._start_more_if_needed()

        if not device.start:
            device.start = anyio.Event()
            self._tasks.start_soon(ask, device.start)
        return device.start

    def _set_aside(self, device: DeviceQueue, fault: Failure) -> None:
        if not device.fault:
            _log.warning("%s is set aside. %s", device.executor.name, fault.summary)
            device.watch = anyio.CancelScope()
            self._tasks.start_soon(self._retest, device, device.watch)
        device.fault = fault
        self._queue.call_next()

    def _restore(self, device: DeviceQueue) -> None:
        if device.watch and not device.is_gone:
            _log.warning("%s is back in service.", device.executor.name)
            device.watch.cancel()
            device.fault = device.watch = None
            self._queue.call_next()

    async def _retest(self, device: DeviceQueue, watch: anyio.CancelScope) -> None:
        with watch:
            while True:
                await anyio.sleep(_RETEST_S)
                if device.is_gone and len(self._queue.devices) > 1:
                    self._queue.devices.remove(device)
                    self._queue.call_next()
                    return
                if not (device.is_gone or await health.test(device)):
                    self._restore(device)


def _queued_job(job: Job, client: str, failed_on: DeviceQueue | None) -> QueuedJob:
    sources = [each.source for each in job.candidates if each.source]
    compiles: Compiling = "never"
    if any(map(wants_prebuild, sources)):
        compiles = "first"
    elif any(map(can_compile_ahead, sources)) and not (job.search or job.profiling):
        compiles = "while it waits"
    needs = Needs(compiles, job.search.device if job.search else None, failed_on)
    return QueuedJob(client, hash(frozenset(job.setup.task.files.items())), needs)
