"""What runs on a Ray node: the same executor as on one machine, behind calls that return soon.

Jobs are tasks of its own, not Ray's, whose cancelling would interrupt their tidying up.
"""

import asyncio
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import anyio
import anyio.to_thread

from ..._contracts.failures import JobFailed
from ..._contracts.job import Failure, Job, Machine, Outcome
from ..._contracts.settings import Settings
from ..._version import __version__
from ..executor import execute_safely
from ..local.executor import LocalExecutor
from ..local.slots import Slot

_MAX_UNSENT_CHARS = 1 << 20

Event = tuple[Literal["begin", "write"], str]


@dataclass
class _RemoteJob:
    """One job on this node. It is the job's observer."""

    data: set[str]
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    events: list[Event] = field(default_factory=list)
    unsent_chars: int = 0
    has_started: bool = False
    ending: Outcome | Failure | None = None  # a failure is the device's
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def begin(self, phase: str) -> None:
        self.events.append(("begin", phase))
        self.has_news.set()

    def write(self, output: str) -> None:
        if self.unsent_chars < _MAX_UNSENT_CHARS:
            self.unsent_chars += len(output)
            self.events.append(("write", output))
            self.has_news.set()


class Actor:
    def __init__(self, slot: Slot) -> None:
        self._slot, self._jobs = slot, dict[str, _RemoteJob]()
        self._life: asyncio.Task[None] | None = None
        self._is_ready, self._is_closing = asyncio.Event(), asyncio.Event()

    async def open(self, version: str) -> tuple[Machine, int] | Failure:
        """With how many builds it can run at once."""
        if version != __version__:
            summary = f"The node has kernelbench-mcp {__version__}, and the server {version}."
            return Failure(status="unavailable", summary=summary, next_step="Install the same.")
        if not self._life:
            self._life = asyncio.create_task(self._live(Settings.read()))
            self._life.add_done_callback(lambda _: self._is_ready.set())
        await self._is_ready.wait()
        if self._life.done():
            self._life.result()  # raises what kept it from starting
        try:
            return await self._executor.machine(), self._executor.builds_at_once
        except JobFailed as error:
            return error.failure

    async def close(self) -> None:
        self._is_closing.set()
        if self._life:
            await self._life

    async def admit(self, name: str, data: dict[str, int]) -> list[str]:
        """Of a job's data files, by key and size, those that must be sent. Others' are dropped."""
        self._jobs[name] = _RemoteJob({*data})
        needed = {key for remote in self._jobs.values() for key in remote.data}
        return await anyio.to_thread.run_sync(self._sort_out, data, needed)

    async def put(self, key: str, offset: int, chunk: bytes) -> None:
        async with await anyio.open_file(self._data / key, "ab" if offset else "wb") as file:
            await file.write(chunk)

    async def start(self, name: str, job: Job) -> None:
        """Its task's `data` holds keys in place of paths."""
        task, remote = job.setup.task, self._jobs[name]
        task.data = {file: str(self._data / key) for file, key in task.data.items()}
        remote.has_started = True
        self._tasks.start_soon(self._run, job, remote)

    async def follow(self, name: str) -> tuple[list[Event], Outcome | Failure | None]:
        remote = self._jobs[name]
        await remote.has_news.wait()
        if remote.ending is None:
            remote.has_news.clear()
        events, remote.events, remote.unsent_chars = remote.events, [], 0
        return events, remote.ending

    async def dismiss(self, name: str) -> None:
        """Returns once none of the job's processes is left."""
        if remote := self._jobs.get(name):
            remote.scope.cancel()
            while remote.has_started and remote.ending is None:
                await self.follow(name)
            del self._jobs[name]

    async def _live(self, settings: Settings) -> None:
        policy = settings.make_policy()
        with tempfile.TemporaryDirectory(dir=policy.cache / "scratch") as data:
            async with anyio.create_task_group() as self._tasks:
                self._data = Path(data)
                self._executor = LocalExecutor(self._tasks, policy, settings, self._slot)
                self._is_ready.set()
                await self._is_closing.wait()
                self._executor.close()
                self._tasks.cancel_scope.cancel()

    async def _run(self, job: Job, remote: _RemoteJob) -> None:
        ending: Outcome | Failure = Outcome()
        try:
            with remote.scope:
                ending = await execute_safely(self._executor, job, remote)
        except JobFailed as error:
            ending = error.failure
        finally:
            remote.ending = ending
            remote.has_news.set()

    def _sort_out(self, data: dict[str, int], needed: set[str]) -> list[str]:
        sizes = {path.name: path.stat().st_size for path in self._data.iterdir()}
        for key in sizes.keys() - needed:
            (self._data / key).unlink()
        return [key for key, size_bytes in data.items() if sizes.get(key) != size_bytes]
