"""Taking turns on a device: first come, first served in this server, by a file lock across them.

Jobs that share it are checked side by side. One that is to be timed takes it to itself, as soon as
all the others have paused or ended.
"""

import contextlib
import fcntl
import itertools
import os
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import anyio

QUEUED = "queued for the device"

_POLL_S = 0.02
_COURTESY_S = 1  # the server that is next may have been suspended
# Fixed, not TMPDIR: servers that different clients or users started must find the same file.
_SHARED_FOLDER = Path("/tmp")


@dataclass(eq=False)
class Hold:
    """One job's."""

    may_share: bool
    was_shared: bool = False  # so that others held some of the memory
    contended_s: float = 0  # in which another was at work too
    is_paused: bool = False


class Lease:
    def __init__(self, gpu_uuid: str | None, cpu_lock: Path) -> None:
        path = _SHARED_FOLDER / f"kernelbench-{gpu_uuid}.lock" if gpu_uuid else cpu_lock
        self._device, self._next_in_line = path, path.with_suffix(".next")
        self._entrance, self._file_lock = anyio.Lock(), contextlib.ExitStack()
        self._holds: set[Hold] = set()
        self._takers: list[Hold] = []  # the first has the device, once the others have paused
        self._changed, self._changed_at = anyio.Event(), 0.0

    @contextlib.asynccontextmanager
    async def held(
        self, on_wait: Callable[[str], None], *, may_share: bool = False
    ) -> AsyncIterator[Hold]:
        hold = Hold(may_share)
        if self._entrance.locked() or not self._admits(hold):
            on_wait(QUEUED)
        async with self._entrance:
            await self._until(lambda: self._admits(hold))
            if not self._holds:
                await self._lock_file(on_wait)
            self.note_change()
            self._holds.add(hold)
            for each in self._holds:
                each.was_shared |= len(self._holds) > 1
        try:
            yield hold
        finally:
            self.note_change()
            self._holds.remove(hold)
            self._takers = [each for each in self._takers if each is not hold]
            if not self._holds:
                self._file_lock.close()

    async def take(self, hold: Hold) -> None:
        """Returns once no other job is at work. None will be, until `share`."""
        if hold not in self._takers:
            self._takers.append(hold)
        await self._pause(
            hold, lambda: self._takers[0] is hold and all(each.is_paused for each in self._holds)
        )

    async def share(self, hold: Hold) -> None:
        self._takers.remove(hold)
        await self._pause(hold, lambda: not self._takers)

    def note_change(self) -> None:
        """Just before it is made. It brings each `contended_s` up to date."""
        now, at_work = anyio.current_time(), [each for each in self._holds if not each.is_paused]
        for each in at_work if len(at_work) > 1 else ():
            each.contended_s += now - self._changed_at
        self._changed.set()
        self._changed, self._changed_at = anyio.Event(), now

    async def _pause(self, hold: Hold, may_go_on: Callable[[], bool]) -> None:
        self.note_change()
        hold.is_paused = True
        await self._until(may_go_on)
        self.note_change()
        hold.is_paused = False

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _admits(self, hold: Hold) -> bool:
        if not self._holds:
            return True
        if self._takers or not all(each.may_share for each in (hold, *self._holds)):
            return False
        with _opened(self._next_in_line) as next_in_line:  # or another server would wait for ever
            return _try_to_lock(next_in_line)

    async def _lock_file(self, on_wait: Callable[[str], None]) -> None:
        with contextlib.ExitStack() as stack:
            device = stack.enter_context(_opened(self._device))
            # A server that has just let go cannot take it again ahead of one that is waiting.
            with _opened(self._next_in_line) as next_in_line:
                with anyio.move_on_after(_COURTESY_S):
                    await _lock(next_in_line, on_wait)
                await _lock(device, on_wait)
            self._file_lock = stack.pop_all()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    """It is created apart, since Linux refuses O_CREAT on another user's file in /tmp."""
    with contextlib.suppress(FileExistsError), path.open("xb") as new:
        os.fchmod(new.fileno(), 0o666)
    access = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY  # only NFS needs to write
    fd = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield fd
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)  # a process that is being started may hold a copy
        os.close(fd)


def _try_to_lock(fd: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


async def _lock(fd: int, on_wait: Callable[[str], None]) -> None:
    """A file lock has no event to await."""
    for attempt in itertools.count():
        if _try_to_lock(fd):
            return
        if not attempt:
            on_wait("waiting for another server to finish with the device")
        await anyio.sleep(_POLL_S)
