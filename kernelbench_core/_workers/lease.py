"""Taking turns on a device: first come, first served in this server, by a file lock across them."""

import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
import filelock

_POLL_S = 0.02
# Fixed, not TMPDIR: servers that different clients or users started must find the same file.
_SHARED_FOLDER = Path("/tmp")


class Lease:
    def __init__(self, gpu_uuid: str | None, cpu_lock: Path) -> None:
        path = _SHARED_FOLDER / f"kernelbench-{gpu_uuid}.lock" if gpu_uuid else cpu_lock
        self._file = filelock.FileLock(path, mode=0o666, thread_local=False)
        self._turn = anyio.Lock()

    @contextlib.asynccontextmanager
    async def held(self, on_wait: Callable[[str], None]) -> AsyncIterator[None]:
        if self._turn.locked():
            on_wait("queued for the device")
        async with self._turn:
            if not self._try_lock():
                on_wait("waiting for another server to finish with the device")
                while not self._try_lock():  # noqa: ASYNC110 (a file lock has no event to await)
                    await anyio.sleep(_POLL_S)
            try:
                yield
            finally:
                self._file.release()
                # Long enough for another server's poll to succeed, if we have a queue too.
                if self._turn.statistics().tasks_waiting:
                    await anyio.sleep(2 * _POLL_S)

    def _try_lock(self) -> bool:
        try:
            self._file.acquire(blocking=False)
        except filelock.Timeout:
            return False
        return True
