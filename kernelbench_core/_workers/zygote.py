"""The process that imports torch once and forks every worker. Run with `python -m`.

It must stay fit to fork: no threads, no CUDA, no parallel CPU operation. In particular,
`torch.cuda.is_available()` and importing `torch.utils.cpp_extension` both spoil CUDA in children.

It is also what guarantees that nothing is orphaned. It adopts the descendants of dead workers and
kills them, and when the engine's socket closes, however the server ended, it kills everything.
"""

import contextlib
import ctypes
import gc
import os
import select
import shutil
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import NoReturn

import psutil

from . import worker
from .channel import Channel, ChannelClosed
from .protocol import ZYGOTE_ORDERS, Exited, Signal, Spawn

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl


class _Zygote:
    def __init__(self, engine: Channel, scratch: Path, cache: Path) -> None:
        self._engine, self._scratch, self._cache = engine, scratch, cache
        self._workers: dict[int, int] = {}  # process id to worker number
        self._wakeup, self._wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def serve(self) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            while True:
                ready, _, _ = select.select([self._engine.socket.fileno(), self._wakeup], [], [])
                if self._wakeup in ready:
                    os.read(self._wakeup, 4096)
                    self._reap()
                else:
                    self._obey(self._engine.receive(ZYGOTE_ORDERS))
        except ChannelClosed:
            pass
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self._workers.clear()
            self._kill_strays()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _obey(self, order: Spawn | Signal) -> None:
        if isinstance(order, Signal):
            for pid, number in self._workers.items():
                if number == order.worker:
                    os.kill(pid, order.number)
            return
        channel_fd, output_fd = self._engine.take_fds()
        if (pid := os.fork()) == 0:
            self._become_worker(order, channel_fd, output_fd)
        self._workers[pid] = order.worker
        os.close(channel_fd)
        os.close(output_fd)

    def _become_worker(self, order: Spawn, channel_fd: int, output_fd: int) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            os.setsid()
            _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
            # While a worker lives, its daemons stay its own and are not taken for strays.
            _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            os.dup2(output_fd, 1)
            os.dup2(output_fd, 2)
            self._engine.close()
            for fd in (output_fd, self._wakeup, self._wakeup_writer):
                os.close(fd)
            channel = Channel(socket.socket(fileno=channel_fd), takes_fds=True)
            scratch = self._scratch / str(order.worker)
            worker.main(channel, scratch, self._cache, hide_gpu=order.hide_gpu)
        except ChannelClosed:
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        exits = []
        for pid in list(self._workers):
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if reaped:
                code = os.waitstatus_to_exitcode(status)
                exits.append(Exited(worker=self._workers.pop(pid), code=code))
        if exits:
            self._kill_strays()
        for exited in exits:
            self._engine.send(exited)
            shutil.rmtree(self._scratch / str(exited.worker), ignore_errors=True)

    def _kill_strays(self) -> None:
        """Kill children that are not workers. Their own children then become ours, so repeat."""
        while strays := {child.pid for child in psutil.Process().children()} - {*self._workers}:
            for pid in strays:
                os.kill(pid, signal.SIGKILL)
            for pid in strays:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, 0)


def main() -> None:
    engine_fd, scratch, cache = sys.argv[1:]
    worker.preload()
    gc.freeze()  # keeps collections in workers short, and these pages shared
    engine = Channel(socket.socket(fileno=int(engine_fd)), takes_fds=True)
    _Zygote(engine, Path(scratch), Path(cache)).serve()
    os._exit(0)  # tearing torch down takes half a second and achieves nothing


if __name__ == "__main__":
    main()
