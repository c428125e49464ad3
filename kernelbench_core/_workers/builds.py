"""The cache of compiled libraries that all workers share, and that none of them can write to.

A worker that needs a library sends its recipe. A builder, which has run nothing else, compiles
it, and the engine files the result under a digest of the recipe. So a hostile recipe can spoil
only the library that is asked for by that same recipe.
"""

import contextlib
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import anyio
import anyio.to_thread

from .. import _languages
from .._models.failures import describe_exit
from .._models.job import Failure, Recipe
from . import protocol as p
from .channel import BadMessage, Channel, ChannelClosed
from .processes import Worker

_MAX_KEPT_FAILURES = 32


class SharedBuilds:
    def __init__(self, folder: Path, spawn_builder: Callable[[], Worker]) -> None:
        self._folder, self._spawn_builder = folder, spawn_builder
        self._locks = weakref.WeakValueDictionary[str, anyio.Lock]()
        self._failures: dict[str, p.BuildReply] = {}

    async def serve(self, worker: Worker, requests: Channel) -> None:
        """Answer one worker until it exits, which also ends any build that it was waiting for."""
        with contextlib.closing(requests):
            async with anyio.create_task_group() as answering:
                answering.start_soon(self._answer, requests)
                await worker.exited.wait()
                answering.cancel_scope.cancel()

    async def _answer(self, requests: Channel) -> None:
        with contextlib.suppress(ChannelClosed, BadMessage), contextlib.closing(requests):
            while True:
                request = await requests.receive_async(p.BUILD_REQUESTS)
                with contextlib.ExitStack() as files:
                    reply: p.BuildReply
                    fds = []
                    try:
                        found = await self._library(request)
                        if isinstance(found, Path):
                            reply, fds = p.Built(), [files.enter_context(found.open("rb")).fileno()]
                        else:
                            reply = found
                    except OSError as error:
                        reply = _no_cache(error)
                    await requests.send_async(reply, fds)

    async def _library(self, request: p.Build) -> Path | p.BuildReply:
        key = await anyio.to_thread.run_sync(_key, request.recipe)
        library = self._folder / f"{key}.so"
        async with self._locks.setdefault(key, anyio.Lock()):
            if library.exists():
                return library
            # A prebuild's failure is replayed once, to spare its own job a second slow build. It
            # is not kept longer, since the cause may be a fault of the machine that gets mended.
            if not request.is_prebuild and key in self._failures:
                return self._failures.pop(key)
            reply = await self._build(request, library)
            if request.is_prebuild and isinstance(reply, p.BuildFailed):
                self._failures[key] = reply
                for oldest in list(self._failures)[:-_MAX_KEPT_FAILURES]:
                    del self._failures[oldest]
            return library if isinstance(reply, p.Built) else reply

    async def _build(self, request: p.Build, library: Path) -> p.BuildReply:
        builder = self._spawn_builder()
        try:
            await builder.channel.send_async(request)
            reply = await builder.channel.receive_async(p.BUILD_REPLIES)
            if isinstance(reply, p.Built):
                await anyio.to_thread.run_sync(_store, builder.channel.take_fds()[0], library)
            return reply
        except (ChannelClosed, BadMessage):
            ending = describe_exit(await builder.stop())
            return p.BuildFailed(output=f"error: the compiler {ending}", sources={})
        finally:
            await builder.stop()


def _no_cache(error: OSError) -> p.Failed:
    return p.Failed(
        failure=Failure(
            status="unavailable",
            summary=f"The server cannot keep a build: {error}.",
            next_step="Free some space, or set KERNELBENCH_HOME to another folder.",
        )
    )


def _key(recipe: Recipe) -> str:
    packages = [spec.origin for spec in map(find_spec, ("torch", "triton")) if spec and spec.origin]
    installed = [(path, Path(path).stat().st_mtime_ns) for path in packages]
    parts = (recipe.model_dump_json(), _languages.toolchain_for(recipe), installed, sys.version)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _store(fd: int, library: Path) -> None:
    """By a rename, so that a killed server leaves no half of a library."""
    with os.fdopen(fd, "rb") as built:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError("the compiler's output is not a file")
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as aside:
            with (Path(aside) / library.name).open("wb") as copy:
                shutil.copyfileobj(built, copy)
            (Path(aside) / library.name).rename(library)
