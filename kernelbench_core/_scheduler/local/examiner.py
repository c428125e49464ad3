"""The scheduler's handle on one examiner. A fault of any kind comes out as `Stopped`."""

import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Self, TypeVar

import anyio

from ..._contracts.failures import (
    REPORTABLE,
    JobFailed,
    crashed,
    internal_error,
    no_benchmark,
    timed_out,
)
from ..._contracts.job import Candidate, Failure, Job
from ..._contracts.messages import examination
from ..._contracts.messages import protocol as p
from ..._contracts.messages.channel import WORKER_LOST, ChannelClosed
from ..executor import Observer
from ..workers.processes import Worker
from .data_files import send_data

R = TypeVar("R", bound=p.Message)
T = TypeVar("T")

_Order = examination.Order | examination.Install | examination.TryInstalled

_REPORTABLE = (*REPORTABLE, "bad_task", "incorrect")  # the last by a package's own assertion


class Stopped(JobFailed):
    def __init__(self, failure: Failure, cause: str | None = None) -> None:
        super().__init__(failure)
        self.cause = cause


async def on_cases(
    cases: Sequence[str], ask: Callable[[str], Awaitable[T]], *, until_first: bool = False
) -> list[T]:
    """Passes over a package's benchmarks that do not call the kernel, unless none does."""
    found: list[T] = []
    passed_over = []
    for case in cases:
        try:
            found.append(await ask(case))
        except Stopped as error:
            if error.cause != "no_call":
                raise
            passed_over.append(error)
        if found and until_first:
            break
    if not found:
        raise next(iter(passed_over), Stopped(no_benchmark()))
    return found


class Examiner:
    """Its worker is ended with the `async with` block."""

    def __init__(self, worker: Worker, job: Job, observer: Observer) -> None:
        self.worker, self._observer = worker, observer
        # It runs the kernel's code, so may not know the seed of the inputs that will judge that.
        self._job = job.model_copy(update={"candidates": [], "search": None, "seed": 0})
        self.tool_ended: examination.ToolEnded | None = None
        self._cases: dict[str, bool] = {}
        worker.log_to(observer.write)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def stop(self) -> None:
        await self.worker.stop()
        self.worker.log_to(None)

    async def open(self) -> dict[str, bool]:
        """Returns whether each of the task's cases is timed. A package's come from `take`."""
        await self.worker.warm()
        try:
            await self.worker.channel.send_async(p.Examine())
        except ChannelClosed:
            raise Stopped(internal_error("a worker did not start.")) from None
        limit_s = p.START_LIMIT_S + self._job.timeout_s
        opened = await self.ask(
            examination.Open(job=self._job), examination.Opened, "loading the task", limit_s
        )
        self._cases = opened.cases
        return opened.cases

    async def take(
        self, candidate: Candidate, caches: str = p.KEPT_FOLDER, variant: str | None = None
    ) -> dict[str, bool]:
        """Returns whether each case is timed."""
        order = examination.Take(candidate=candidate, caches=caches, variant=variant)
        taken = await self.ask(order, examination.Opened, f"importing {candidate.label}")
        return self._cases or taken.cases  # the former came before any kernel could speak

    def lend_caches_of(self, candidate: Candidate, folder: str = p.KEPT_FOLDER) -> None:
        """Those that a runner of the same sources would get, and will get next."""
        if candidate.source:
            self.worker.lend_caches(
                self._job.setup.task.files, candidate.source.files, folder=folder
            )

    async def ask(
        self, order: _Order, expected: type[R], phase: str, limit_s: float | None = None
    ) -> R:
        limit_s = limit_s or self._job.timeout_s
        try:
            with anyio.fail_after(limit_s):
                await self.worker.wait_for_caches()
                await self.worker.channel.send_async(order)
                reply = await self._receive()
        except TimeoutError:
            raise Stopped(timed_out(phase, limit_s)) from None
        except WORKER_LOST:
            raise Stopped(crashed(phase, await self.worker.stop())) from None
        if isinstance(reply, examination.ToolEnded):
            self.tool_ended = reply
        if isinstance(reply, expected):
            return reply
        if isinstance(reply, p.Failed) and reply.failure.status in _REPORTABLE:
            raise Stopped(reply.failure, reply.cause)
        summary = f"The kernel's process ended, or answered out of turn, while {phase}."
        next_step = "The log from get_run has its last output."
        raise Stopped(Failure(status="runtime_error", summary=summary, next_step=next_step))

    async def end_tool(self) -> examination.ToolEnded:
        """Have the tool's target exit, if it has not yet."""
        return self.tool_ended or await self.ask(
            examination.Leave(), examination.ToolEnded, "reporting"
        )

    def read_report(self, max_bytes: int) -> bytes | None:
        for fd in self.worker.channel.take_fds():
            with os.fdopen(fd, "rb") as file:
                if 0 < (size_bytes := os.fstat(fd).st_size) <= max_bytes:
                    return file.read(size_bytes)
        return None

    async def _receive(self) -> examination.Reply:
        while isinstance(
            reply := await self.worker.channel.receive_async(examination.REPLIES), p.OpenData
        ):
            await send_data(self.worker, self._job.setup.task, reply.name)
        return reply
