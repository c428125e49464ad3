"""An engine's side of the service, with the calls of a `Scheduler`."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import anyio
import anyio.to_thread

from ..._contracts.environment import Device
from ..._contracts.failures import internal_error
from ..._contracts.job import Failure, Job, Machine, Outcome
from ..._contracts.messages.channel import BadMessage, Channel, ChannelClosed
from ..._contracts.policy import Policy
from ..._contracts.settings import Settings
from ..executor import Observer, Unobserved
from . import messages as m
from . import processes
from .address import Address, services_folder
from .identity import cluster_environment, service_environment, service_key

_MAX_SENDS = 3  # of one job, which may itself be what ends each service
_MAX_STARTS = 3
_BACKLOG_POLL_S = 0.05
_STATUS_LIMIT_S = 1  # it blocks the event loop
_CANCEL_LIMIT_S = 1.5  # an MCP client allows a server about 2 s to exit


class NoService(Exception):
    """None can be started, or the one that runs does not answer. It says why."""


class ServiceClient:
    """It holds no connection between calls, so a service may exit and be replaced at any time."""

    def __init__(self, settings: Settings, policy: Policy, ray: str | None = None) -> None:
        self._environment = service_environment(settings, policy) | cluster_environment(ray)
        key = service_key(self._environment, policy)
        self.address = Address(services_folder(policy.cache) / f"{key}.socket")
        self._starting = anyio.Lock()

    async def join(self, *, may_start: bool) -> bool:
        """Returns whether there is a service. The other calls need there to have been one."""
        if channel := await (self._connect() if may_start else self._connect_if_running()):
            channel.close()
        return bool(channel)

    async def execute(self, job: Job, observer: Observer, client: str) -> Outcome:
        request = m.Execute(job=_with_absolute_paths(job), client=f"{os.getpid()} {client}")
        answer = await self._ask(request, observer)
        if isinstance(answer, Failure):
            return Outcome(failure=answer)
        assert isinstance(answer, m.Finished)
        return answer.outcome.model_copy(update={"files": answer.files})

    async def machine(self, *, starts_all: bool = False) -> Machine | Failure:
        answer = await self._ask(m.Probe(starts_all=starts_all), Unobserved())
        assert not isinstance(answer, m.Finished)
        return answer.machine if isinstance(answer, m.Probed) else answer

    def devices(self) -> list[Device]:
        """With no service, they are as the next will find them."""
        if status := self.status():
            return status.devices
        names = (each.name for each in self._last.devices)
        return [Device(name=name, model=None, jobs=0, fault=None) for name in names]

    def time_for_s(self, jobs: int) -> float:
        return jobs * self._last.job_s

    def status(self) -> m.Status | None:
        with contextlib.suppress(OSError, ChannelClosed):
            if channel := self.address.connect():
                with contextlib.closing(channel):
                    return channel.receive(m.Status, time.monotonic() + _STATUS_LIMIT_S)
        return None

    async def _ask(self, request: m.Request, observer: Observer) -> m.Answer:
        cause = f"it ended {_MAX_SENDS} times before it could answer"
        try:
            for _ in range(_MAX_SENDS):
                with contextlib.closing(await self._connect()) as channel:
                    with contextlib.suppress(ChannelClosed):
                        return await _follow(channel, request, observer)
                    observer.write("The service was lost.\n")
        except BadMessage as error:
            return internal_error(f"the service sent {error}.")
        except NoService as error:
            cause = str(error)
        return Failure(
            status="unavailable",
            summary=f"The service cannot be used: {cause}.",
            next_step=f"Run `kernelbench-mcp stop`, and send it again. If it recurs, read "
            f"{self.address.log}, or set KERNELBENCH_IDLE_S=0 to do without a service.",
        )

    async def _connect(self) -> Channel:
        for _ in range(_MAX_STARTS):
            if channel := await self._connect_if_running():
                return channel
            # One thread at a time, or a batch's jobs would take them all to wait for the lock.
            async with self._starting:
                await anyio.to_thread.run_sync(self._start)
            if channel := await self._connect_if_running():
                return channel
        raise NoService(self._last_words() or "it ends as soon as it has started")

    async def _connect_if_running(self) -> Channel | None:
        try:
            with anyio.fail_after(processes.START_LIMIT_S):
                while True:
                    with contextlib.suppress(BlockingIOError):
                        return await self._greet()
                    await anyio.sleep(_BACKLOG_POLL_S)
        except ChannelClosed:  # it was just exiting
            return None
        except TimeoutError:
            raise NoService(f"it has not answered in {processes.START_LIMIT_S} s") from None
        except OSError as error:
            raise self._fault(error) from None

    async def _greet(self) -> Channel | None:
        if channel := self.address.connect():
            try:
                self._last = await channel.receive_async(m.Status)
            except BaseException:
                channel.close()
                raise
        return channel

    def _start(self) -> None:
        try:
            processes.start(self.address, self._environment)
        except (ChannelClosed, BlockingIOError):  # there is one after all, just exiting or busy
            pass
        except subprocess.TimeoutExpired:
            raise NoService(f"it has not started in {processes.START_LIMIT_S} s") from None
        except subprocess.CalledProcessError as error:
            if error.returncode > 0:  # otherwise it was killed, and is replaced like any other
                raise NoService(self._last_words()) from None
        except OSError as error:
            raise self._fault(error) from None

    def _fault(self, error: OSError) -> NoService:
        return NoService(f"{error.filename or self.address.path}: {error.strerror or error}")

    def _last_words(self) -> str:
        with contextlib.suppress(OSError):
            return self.address.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return ""


async def _follow(channel: Channel, request: m.Request, observer: Observer) -> m.Answer:
    try:
        await channel.send_async(request)
        while True:
            match await channel.receive_async(m.REPLIES):
                case m.Began(phase=phase):
                    observer.begin(phase)
                case m.Wrote(output=output):
                    observer.write(output)
                case answer:
                    return answer
    except anyio.get_cancelled_exc_class():
        await _hang_up(channel.socket)
        raise


async def _hang_up(connection: socket.socket) -> None:
    """That cancels the job. The service closes its end once the job's processes are gone."""
    with anyio.move_on_after(_CANCEL_LIMIT_S, shield=True), contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        while True:
            await anyio.wait_readable(connection)
            if not connection.recv(1 << 16):
                return


def _with_absolute_paths(job: Job) -> Job:
    """The service opens a task's binary files, and has no working folder."""
    task = job.setup.task
    data = {name: str(Path(path).absolute()) for name, path in task.data.items()}
    setup = job.setup.model_copy(update={"task": task.model_copy(update={"data": data})})
    return job.model_copy(update={"setup": setup})
