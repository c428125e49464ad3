"""The engine's handles on the zygote and its workers."""

import codecs
import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from .channel import Channel, ChannelClosed
from .protocol import EXITS, Signal, Spawn

# Ending a process that is inside an endless GPU kernel takes about 0.1 s. If it takes this long
# the driver is stuck, and waiting longer would only stop the server too.
EXIT_LIMIT_S = 20
# An MCP client allows about 2 s between closing our stdin and sending signals.
_SHUTDOWN_LIMIT_S = 1.5
_KEPT_OUTPUT_CHARS = 2000
_ZYGOTE_LOST = -signal.SIGKILL  # what workers are sent when the zygote dies


class Output:
    """Drains a pipe, so that its writers never block, and remembers how it ended."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._fd, self.write_fd = os.pipe()
        os.set_blocking(self._fd, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._open = True
        self.listener: Callable[[str], None] | None = None
        self.tail = ""
        tasks.start_soon(self._drain)

    def read_pending(self) -> None:
        """Take what has been written so far. One read empties a pipe."""
        if not self._open:
            return
        try:
            data = os.read(self._fd, 1 << 20)
        except BlockingIOError:
            return
        self._open = bool(data)
        text = self._decoder.decode(data, final=not data)
        self.tail = (self.tail + text)[-_KEPT_OUTPUT_CHARS:]
        if self.listener and text:
            self.listener(text)

    @property
    def last_line(self) -> str:
        self.read_pending()
        return self.tail.strip().rpartition("\n")[2]

    async def _drain(self) -> None:
        try:
            while self._open:
                await anyio.wait_readable(self._fd)
                self.read_pending()
        finally:
            self._open = False
            os.close(self._fd)


class Worker:
    def __init__(self, number: int, zygote: "Zygote", channel: Channel, output: Output) -> None:
        self.number, self.channel, self.output = number, channel, output
        self.exit_code: int | None = None
        self._zygote = zygote
        self._exited = anyio.Event()

    @property
    def alive(self) -> bool:
        return self.exit_code is None

    def note_exit(self, code: int) -> None:
        self.exit_code = code
        self._exited.set()

    def send_signal(self, number: int) -> None:
        if self.alive:
            self._zygote.send(Signal(worker=self.number, number=number))

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    async def stop(self) -> int:
        """Kill the worker and wait until its memory is free, even if cancelled."""
        self.kill()
        with anyio.move_on_after(EXIT_LIMIT_S, shield=True):
            await self._exited.wait()
        self.output.read_pending()
        self.channel.close()
        return _ZYGOTE_LOST if self.exit_code is None else self.exit_code


class Zygote:
    """Orders can be sent at once: they wait in the socket while torch is imported."""

    def __init__(self, tasks: TaskGroup, cache: Path) -> None:
        self._tasks = tasks
        self._scratch = Path(tempfile.mkdtemp(prefix="kernelbench-")).resolve()
        self._workers: dict[int, Worker] = {}
        self._numbers = itertools.count()
        self._watching = anyio.CancelScope(shield=True)
        self.output = Output(tasks)
        self.alive = True
        ours, theirs = socket.socketpair()
        with theirs:
            module = f"{__package__}.zygote"
            self._process = subprocess.Popen(
                [sys.executable, "-Pum", module, str(theirs.fileno()), self._scratch, cache],
                stdin=subprocess.DEVNULL,
                stdout=self.output.write_fd,
                stderr=subprocess.STDOUT,
                env=_worker_environment(cache),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that it outlives a signal to our group, and cleans up
            )
        os.close(self.output.write_fd)
        self._channel = Channel(ours)
        tasks.start_soon(self._watch)

    def spawn(self, *, hide_gpu: bool = False) -> Worker:
        ours, theirs = socket.socketpair()
        worker = Worker(next(self._numbers), self, Channel(ours), Output(self._tasks))
        self._workers[worker.number] = worker
        with theirs:
            order = Spawn(worker=worker.number, hide_gpu=hide_gpu)
            self.send(order, theirs.fileno(), worker.output.write_fd)
        os.close(worker.output.write_fd)
        return worker

    def send(self, order: Spawn | Signal, *fds: int) -> None:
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
                exited = await self._channel.receive_async(EXITS)
                self._workers.pop(exited.worker).note_exit(exited.code)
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


def _worker_environment(cache: Path) -> dict[str, str]:
    # Clients pass on a minimal PATH. The build needs ninja from our environment, and compilers.
    path = [sysconfig.get_path("scripts"), os.environ.get("PATH", ""), "/usr/local/bin", os.defpath]
    environment = os.environ | {
        "PATH": os.pathsep.join(filter(None, path)),
        "TRITON_CACHE_DIR": str(cache / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
        "KINETO_LOG_LEVEL": "6",
        # Workers take turns. Threads that spin after their turn would slow the next one's sample.
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    environment.pop("TRITON_INTERPRET", None)
    environment.pop("CUDA_LAUNCH_BLOCKING", None)
    return environment
