"""Taking turns on a device: first come, first served in this server, by a file lock across them."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
import filelock

_POLL_S = 0.02
_COURTESY_S = 1  # the server that is next may have been suspended
# Fixed, not TMPDIR: servers that different clients or users started must find the same file.
_SHARED_FOLDER = Path("/tmp")


class Lease:
    def __init__(self, gpu_uuid: str | None, cpu_lock: Path) -> None:
        path = _SHARED_FOLDER / f"kernelbench-{gpu_uuid}.lock" if gpu_uuid else cpu_lock
        self._device, self._next_in_line = (
            filelock.FileLock(each, mode=0o666, thread_local=False)
            for each in (path, path.with_suffix(".next"))
        )
        self._turn = anyio.Lock()

    @property
    def queue_length(self) -> int:
        return self._turn.statistics().tasks_waiting

    @contextlib.asynccontextmanager
    async def held(self, on_wait: Callable[[str], None]) -> AsyncIterator[None]:
        if self._turn.locked():
            on_wait("queued for the device")
        async with self._turn:
            # A server that has just let go cannot take it again ahead of one that is waiting.
            try:
                with anyio.move_on_after(_COURTESY_S):
                    await _lock(self._next_in_line, on_wait)
                await _lock(self._device, on_wait)
            finally:
                self._next_in_line.release()
            try:
                yield
            finally:
                self._device.release()


async def _lock(file: filelock.BaseFileLock, on_wait: Callable[[str], None]) -> None:
    """A file lock has no event to await."""
    for attempt in itertools.count():
        with contextlib.suppress(filelock.Timeout):
            file.acquire(blocking=False)
            return
        if not attempt:
            on_wait("waiting for another server to finish with the device")
        await anyio.sleep(_POLL_S)
