"""All of an engine's devices: jobs are shared among them, and one that fails is set aside."""

import logging
import traceback
from collections import Counter

import anyio
from anyio.abc import TaskGroup

from .._languages import wants_prebuild
from .._models.failures import JobFailed, internal_error
from .._models.job import Entrant, Failure, Job, Machine, Outcome, Setup, Source
from .._models.results import Device
from .base import Executor, Observer
from .turns import Seat, Ticket, Turns

_log = logging.getLogger(__name__)

# A sick GPU gives any of these, but so do bad kernels. A run of them earns it a known good job.
_SUSPECT = ("unavailable", "internal_error", "bad_task", "runtime_error", "timeout")
_SUSPECTS_BEFORE_A_TEST = 3
_RETEST_S = 60
_KNOWN_GOOD = """\
import torch
CASES = [{"size": 1000}]
def make_inputs(size): return (torch.randn(size),)
def reference(x): return x * 2
def kernel_function(x): return x + x
"""


class Fleet:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks, self._turns = tasks, Turns()
        self._suspects = Counter[Seat]()  # jobs in a row
        self._typical_job_s = 1.0

    def add(self, executor: Executor) -> None:
        self._turns.seats.append(Seat(executor))
        self._turns.call_next()

    def retire(self, executor: Executor, cause: str) -> None:
        """It stays listed for a while, so that its loss can be seen."""
        for seat in (each for each in self._turns.seats if each.executor is executor):
            seat.is_gone = True
            self._set_aside(seat, cause)

    def devices(self) -> list[Device]:
        return [
            Device(
                name=seat.executor.name,
                model=seat.machine.device_name if seat.machine else None,
                jobs=len(seat.tickets),
                fault=seat.fault,
            )
            for seat in self._turns.seats
        ]

    def time_for_s(self, jobs: int) -> float:
        in_service = sum(not each.fault for each in self._turns.seats)
        return jobs * self._typical_job_s / max(1, in_service)

    async def machine(self) -> Machine | Failure:
        """Of the first device that works. It asks them all."""
        seats, found = list(self._turns.seats), dict[Seat, Machine | Failure]()

        async def ask(seat: Seat) -> None:
            try:
                found[seat] = seat.machine = await seat.executor.machine()
            except JobFailed as error:
                found[seat] = error.failure
                self._set_aside(seat, error.failure.summary)

        async with anyio.create_task_group() as questions:
            for seat in seats:
                questions.start_soon(ask, seat)
        return found[
            min(seats, key=lambda each: (isinstance(found[each], Failure), bool(each.fault)))
        ]

    async def execute(self, job: Job, observer: Observer, client: str) -> Outcome:
        """A job that its device fails is tried once more. Cancelling this ends its processes."""
        failed_on = None
        while True:
            ticket = _ticket(job, client, failed_on)
            self._turns.join(ticket)
            try:
                if not ticket.seat:
                    observer.begin("queued for the device")
                    await ticket.called.wait()
                seat = ticket.seat
                assert seat
                outcome, fault = await self._attempt(seat, job, observer)
                if fault:
                    self._set_aside(seat, fault.summary)
            finally:
                self._turns.leave(ticket)
            if not fault:
                return outcome
            if failed_on:
                return Outcome(failure=fault)
            observer.write(f"{seat.executor.name} failed, so it is tried again. {fault.summary}\n")
            failed_on = seat

    async def _attempt(
        self, seat: Seat, job: Job, observer: Observer
    ) -> tuple[Outcome, Failure | None]:
        """Its outcome, and any fault of the device's."""
        start = anyio.current_time()
        if len(self._turns.seats) > 1:
            observer.write(f"It runs on {seat.executor.name}.\n")
        try:
            outcome = await _run(seat, job, observer)
        except JobFailed as error:
            return Outcome(), error.failure
        self._typical_job_s += (anyio.current_time() - start - self._typical_job_s) / 8
        failure = _failure_of(outcome)
        if not (failure and failure.status in _SUSPECT):
            del self._suspects[seat]
            seat.fault = seat.fault if seat.is_gone else None
            return outcome, None
        self._suspects[seat] += 1
        # Ever more rarely, for an agent whose kernels all crash. A lone device has no stand-in.
        tests, rest = divmod(self._suspects[seat], _SUSPECTS_BEFORE_A_TEST)
        is_due = seat.fault or (not rest and tests.bit_count() == 1)
        if is_due and len(self._turns.seats) > 1:
            observer.begin("testing the device")
            return outcome, await _test(seat)
        return outcome, None

    def _set_aside(self, seat: Seat, fault: str) -> None:
        if not seat.fault:
            _log.warning("%s is set aside. %s", seat.executor.name, fault)
            self._tasks.start_soon(self._retest, seat)
        seat.fault = fault
        self._turns.call_next()

    async def _retest(self, seat: Seat) -> None:
        while seat.fault:
            await anyio.sleep(_RETEST_S)
            if seat.is_gone and len(self._turns.seats) > 1:
                self._turns.seats.remove(seat)
                del self._suspects[seat]
                self._turns.call_next()
                return
            if seat.fault and not await _test(seat):
                _log.warning("%s is back in service.", seat.executor.name)
                seat.fault = None
                self._turns.call_next()


class _Unobserved:
    def begin(self, phase: str) -> None:
        pass

    def write(self, output: str) -> None:
        pass


async def _run(seat: Seat, job: Job, observer: Observer) -> Outcome:
    try:
        outcome = await seat.executor.execute(job, observer)
    except JobFailed:
        raise
    except Exception as error:
        observer.write(traceback.format_exc())
        return Outcome(failure=internal_error(f"{type(error).__name__}: {error}"))
    seat.machine = outcome.machine
    return outcome


async def _test(seat: Seat) -> Failure | None:
    source = Source(main="task.py", files={"task.py": _KNOWN_GOOD})
    job = Job(
        setup=Setup(task=source, format="native", cases=[], dtype="task", arch="sm_90"),
        entrants=[Entrant(label="kernel", source=source)],
        tolerance=None,
        rtol=None,
        backward=None,
        seed=0,
        timeout_s=60,
        method=None,
    )
    seat.warm_task = None
    try:
        failure = _failure_of(await _run(seat, job, _Unobserved()))
    except JobFailed as error:
        return error.failure
    return failure and Failure(
        status="unavailable",
        summary=f"{seat.executor.name} failed a job that is known to be good: {failure.summary}",
        next_step="Send it again. `environment` lists the devices that are set aside.",
    )


def _failure_of(outcome: Outcome) -> Failure | None:
    """The job's, or else its first kernel's."""
    own = [each.failure for each in outcome.entrants[:1]]
    return outcome.failure or next(iter(own), None)


def _ticket(job: Job, client: str, failed_on: Seat | None) -> Ticket:
    return Ticket(
        client=client,
        task=hash(tuple(job.setup.task.files.items())),
        compiles=any(each.source and wants_prebuild(each.source) for each in job.entrants),
        model=job.search.device if job.search else None,
        failed_on=failed_on,
    )
