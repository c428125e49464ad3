"""Compiling for a job with the GPU hidden, so that the device is not held for it.

It only fills caches. Whatever goes wrong here goes wrong again in the real run, which reports it.
"""

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator

import anyio

from ..._build import languages
from ..._contracts.job import Candidate, Job
from ..._contracts.messages import protocol as p
from ..._contracts.messages.channel import WORKER_LOST
from ..executor import Observer
from ..workers.pool import Pool

# Few enough that their products are still in the cache.
_MAX_REMEMBERED = 64


class Prebuilds:
    def __init__(self, pool: Pool, at_once: int) -> None:
        self._pool, self._places = pool, anyio.CapacityLimiter(at_once)
        self._places_ahead = anyio.CapacityLimiter(at_once)
        self._finished = deque[int](maxlen=_MAX_REMEMBERED)

    async def build(self, job: Job, candidate: Candidate, observer: Observer) -> float:
        """What the candidate builds as it is imported. Returns the seconds that it took."""
        if not candidate.source or not languages.wants_prebuild(candidate.source):
            return 0.0
        how = job.setup.arch, job.setup.build, job.setup.keeps_code, candidate.kind
        what = hash((*how, candidate.source.model_dump_json(exclude={"argument"})))
        if what in self._finished:
            return 0.0
        async with self._places:
            observer.begin(f"compiling {candidate.label}")
            start = time.monotonic()
            if await self._run(job, p.Prebuild(setup=job.setup, candidate=candidate)):
                self._finished.append(what)
            return time.monotonic() - start

    @contextlib.asynccontextmanager
    async def compiling_ahead(self, job: Job, observer: Observer) -> AsyncIterator[None]:
        """Its launches, for as long as the block lasts. What is finished by then is kept."""

        async def compile_launches(candidate: Candidate) -> None:
            async with self._places_ahead:
                if await self._run(
                    job, p.Prebuild(setup=job.setup, candidate=candidate, calls=True)
                ):
                    observer.write(f"While it waited, {candidate.label} was compiled ahead.\n")

        async with anyio.create_task_group() as compilers:
            # A baseline's cache is most likely full, and the job ahead may be about to need it.
            for candidate in (each for each in job.candidates if not each.is_baseline):
                if candidate.source and languages.can_compile_ahead(candidate.source):
                    compilers.start_soon(compile_launches, candidate)
            yield
            compilers.cancel_scope.cancel()

    async def _run(self, job: Job, order: p.Prebuild) -> bool:
        worker = self._pool.spawn_without_gpu()
        try:
            if order.calls and order.candidate.source:
                worker.lend_caches(job.setup.task.files, order.candidate.source.files)
            with anyio.move_on_after(job.timeout_s), contextlib.suppress(*WORKER_LOST):
                await worker.wait_for_caches()
                await worker.channel.send_async(order)
                return isinstance(await worker.channel.receive_async(p.REPLIES), p.Done)
            return False
        finally:
            await worker.stop()
