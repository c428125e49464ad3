"""Which jobs are checked side by side, and which outcomes cannot be trusted afterwards."""

import contextlib
import math
import re
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator

import anyio

from ..._contracts.job import Failure, Job, Outcome
from ..queue import JOBS_FOR_EACH_JUDGE
from .lease import QUEUED, Hold

_HARMLESS_SHARE_OF_LIMIT = 0.05
_OF_MEMORY = re.compile(r"out.of.memory|alloc\w*.fail|bad_alloc|MemoryError|SIGKILL", re.IGNORECASE)


class Places:
    """Only a job that has one holds workers."""

    def __init__(self) -> None:
        self._all = anyio.CapacityLimiter(1)
        self._by_task = weakref.WeakValueDictionary[Hashable, anyio.CapacityLimiter]()
        self._claims = Counter[Hashable]()  # but for those of jobs that are only tidying up

    def set_count(self, count: int) -> None:
        self._all.total_tokens = count

    @contextlib.contextmanager
    def claimed(self, task: Hashable) -> Iterator[bool]:
        """Gives whether it will have to wait."""
        self._claims[task] += 1
        try:
            yield self._claims[task] > 1 or self._claims.total() > self._all.total_tokens
        finally:
            self._claims -= Counter([task])

    @contextlib.asynccontextmanager
    async def held(self, task: Hashable, on_wait: Callable[[str], None]) -> AsyncIterator[None]:
        judges = self._by_task.setdefault(task, anyio.CapacityLimiter(1))
        is_alone = self._all.total_tokens == 1  # then jobs go strictly in order
        wanted = math.ceil(self._claims[task] / JOBS_FOR_EACH_JUDGE)
        judges.total_tokens = math.inf if is_alone else wanted
        if min(judges.available_tokens, self._all.available_tokens) <= 0:
            on_wait(QUEUED)
        async with judges, self._all:
            yield


def may_be_down_to_others(job: Job, outcome: Outcome, hold: Hold) -> bool:
    """Jobs share only memory and time. A fault that owes nothing to either stands."""

    def is_doubtful(failure: Failure) -> bool:
        if failure.status == "timeout":
            return hold.contended_s > _HARMLESS_SHARE_OF_LIMIT * job.timeout_s
        is_ours = failure.status in ("unavailable", "internal_error")
        return is_ours or bool(_OF_MEMORY.search(failure.summary))

    failures = filter(None, (outcome.failure, *(each.failure for each in outcome.candidates)))
    return hold.was_shared and (
        outcome.lacked_room
        or any(map(is_doubtful, failures))
        or any(each.code == "gpu_shared" for each in outcome.warnings)
    )
