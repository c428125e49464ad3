"""The scheduler's handles on the zygote and its workers."""

import contextlib
import hashlib
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from ..._contracts.job import Ending, Machine
from ..._contracts.messages.channel import Channel, ChannelClosed
from ..._contracts.messages.protocol import (
    KEPT_FOLDER,
    MAX_BUILD_BYTES,
    ZYGOTE_EVENTS,
    Exited,
    Lend,
    Lent,
    Role,
    Signal,
    Spawn,
    ZygoteOrder,
)
from ..._contracts.policy import Policy, describe_size, worker_environment
from .output import Output

# Ending a process that is inside an endless GPU kernel takes about 0.1 s. If it takes this long
# the driver is stuck, and waiting longer would only stop the server too.
EXIT_LIMIT_S = 20
# An MCP client allows about 2 s between closing our stdin and sending signals.
_SHUTDOWN_LIMIT_S = 1.5
_ZYGOTE = "kernelbench_core._worker.zygote"  # started, and never imported: it loads torch
_ZYGOTE_LOST = Ending(code=-signal.SIGKILL)  # what workers are sent when the zygote dies


class Worker:
    def __init__(self, number: int, zygote: "Zygote", channel: Channel, tasks: TaskGroup) -> None:
        self.number, self.channel = number, channel
        self.output = Output(tasks, self._count_output)
        self.exited = anyio.Event()
        self.warming_up: anyio.Event | None = None  # set once it is ready, or never will be
        self.machine: Machine | None = None  # what it found, if it became ready
        self._zygote = zygote
        self._ending = _ZYGOTE_LOST
        self._output_bytes = 0
        self._excess: str | None = None
        self._lent: anyio.Event | None = None

    @property
    def alive(self) -> bool:
        return not self.exited.is_set()

    async def warm(self) -> None:
        """Nobody else may use its channel before."""
        if self.warming_up:
            await self.warming_up.wait()

    def note_exit(self, ending: Ending) -> None:
        self._ending = Ending(code=ending.code, excess=ending.excess or self._excess)
        self.exited.set()
        self.note_lent()

    def note_lent(self) -> None:
        if self._lent:
            self._lent.set()

    def log_to(self, listener: Callable[[str], None] | None) -> None:
        """Marks the start or the end of a job, each of which has its own allowance of output."""
        self.output.send_to(listener)
        self._output_bytes = 0

    def lend_caches(self, *sources: object, folder: str = KEPT_FOLDER) -> None:
        """`sources` must cover all the code that this worker is to run."""
        owner = hashlib.sha256(repr(sources).encode()).hexdigest()[:32]
        self._lent = anyio.Event()
        self._zygote.send(Lend(worker=self.number, owner=owner, folder=folder))

    async def wait_for_caches(self) -> None:
        """The zygote may be busy forking, and a worker that went ahead would compile again."""
        if self._lent and self.alive:
            await self._lent.wait()

    def send_signal(self, number: int) -> None:
        if self.alive:
            self._zygote.send(Signal(worker=self.number, number=number))

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    async def stop(self) -> Ending:
        """Kill the worker and wait until its memory is free, even if cancelled."""
        self.kill()
        with anyio.move_on_after(EXIT_LIMIT_S, shield=True):
            await self.exited.wait()
            await self.warm()
        self.output.read_pending()
        self.channel.close()
        return self._ending

    def _count_output(self, size_bytes: int) -> None:
        self._output_bytes += size_bytes
        limit_bytes = self._zygote.policy.max_output_bytes
        if self._output_bytes > limit_bytes and not self._excess:
            self._excess = f"printing over {describe_size(limit_bytes)}"
            self.kill()


class Zygote:
    """Orders can be sent at once: they wait in the socket while torch is imported."""

    def __init__(self, tasks: TaskGroup, policy: Policy) -> None:
        self._tasks, self.policy = tasks, policy
        # Beside the caches, so that lending one is a rename.
        self._scratch = policy.cache / "scratch" / secrets.token_hex(4)
        self._workers: dict[int, Worker] = {}
        self._numbers = itertools.count()
        self._watching = anyio.CancelScope(shield=True)
        self.output = Output(tasks)
        self.alive = True
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), str(self._scratch), policy.model_dump_json()]
            self._process = subprocess.Popen(
                [sys.executable, "-Pum", _ZYGOTE, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self.output.write_fd,
                stderr=subprocess.STDOUT,
                env=worker_environment(policy),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that it outlives a signal to our group, and cleans up
            )
        os.close(self.output.write_fd)
        self._channel = Channel(ours)
        tasks.start_soon(self._watch)

    def spawn(self, role: Role) -> tuple[Worker, Channel]:
        """The worker, and the line on which it asks for builds."""
        (ours, theirs), (our_builds, their_builds) = socket.socketpair(), socket.socketpair()
        channel = Channel(ours, max_message_bytes=MAX_BUILD_BYTES, takes_fds=True)
        worker = Worker(next(self._numbers), self, channel, self._tasks)
        self._workers[worker.number] = worker
        with theirs, their_builds:
            order = Spawn(worker=worker.number, role=role)
            self.send(order, theirs.fileno(), their_builds.fileno(), worker.output.write_fd)
        os.close(worker.output.write_fd)
        return worker, Channel(our_builds, max_message_bytes=MAX_BUILD_BYTES)

    def send(self, order: ZygoteOrder, *fds: int) -> None:
        with contextlib.suppress(ChannelClosed):  # `_watch` reports the loss to every worker
            self._channel.send(order, fds)

    def close(self) -> None:
        """Have the zygote kill every worker and exit. The task group waits for that."""
        if self.alive:
            self._channel.socket.shutdown(socket.SHUT_WR)
            self._process.terminate()  # ends it at once if it is still importing
            self._watching.deadline = anyio.current_time() + _SHUTDOWN_LIMIT_S

    async def _watch(self) -> None:
        # Shielded, since shielded waits for workers to exit depend on it.
        with self._watching, contextlib.suppress(ChannelClosed):
            while True:
                match await self._channel.receive_async(ZYGOTE_EVENTS):
                    case Lent(worker=number):
                        self._workers[number].note_lent()
                    case Exited(worker=number, ending=ending):
                        self._workers.pop(number).note_exit(ending)
        self.alive = False
        self._channel.close()
        for worker in self._workers.values():
            worker.note_exit(_ZYGOTE_LOST)
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._clean_up)

    def _clean_up(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SHUTDOWN_LIMIT_S)
        shutil.rmtree(self._scratch, ignore_errors=True)
