"""Workers started ahead of need, and the judges of the last tasks kept warm."""

import contextlib
import math
import signal
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from ..._build.cache import Cache
from ..._contracts.failures import JobFailed
from ..._contracts.job import Failure, Machine, Setup
from ..._contracts.messages.channel import WORKER_LOST
from ..._contracts.messages.protocol import START_LIMIT_S, Ready, Role
from ..._contracts.policy import Policy
from ..._tasks.sources import import_path
from .builds import SharedBuilds
from .processes import Worker, Zygote

# Each worker's CUDA context holds about 0.6 GB. A new task needs a judge and two runners.
_SPARE_RUNNERS = 2
# A worker takes longer to warm up than most jobs run, so as many more warm up as were taken lately,
# or as jobs are waiting for.
_LATELY_S = 2
_EXTRA_SPARES_FOR_EACH_PLACE = 2
_QUIET_S = 5  # after which only the usual spares and the last task's group stay
_MIN_IDLE_S = 1  # or one command's steps would each start workers


@dataclass(eq=False)
class WorkerGroup:
    """The workers that have run nothing but one task's own code, so can serve it again."""

    setup: Setup
    judge: Worker
    baselines: dict[str, Worker] = field(default_factory=dict)  # by name, once a job times them
    is_used: bool = False
    projects: Sequence[object] = ()  # the versions of the files that its workers can import

    @property
    def workers(self) -> list[Worker]:
        return [self.judge, *self.baselines.values()]

    def can_serve(self, setup: Setup, projects: Sequence[object]) -> bool:
        is_current = group_key(self.setup) == group_key(setup) and self.projects == projects
        return is_current and all(each.alive for each in self.workers)


def group_key(setup: Setup) -> tuple[object, ...]:
    """With the sizes, since what a task's code leaves in a library may be for those."""
    return setup.task.identity, *setup.cases, setup.dtype


class Pool:
    def __init__(
        self, tasks: TaskGroup, policy: Policy, idle_s: float, *, builds_prerequisites: bool
    ) -> None:
        self.jobs_at_once = 1
        self._builds_prerequisites = builds_prerequisites
        self._tasks, self._policy, self._idle_s = tasks, policy, max(_MIN_IDLE_S, idle_s)
        self._zygote = Zygote(tasks, policy)
        self._cache = Cache(tasks, policy.cache, policy.max_cache_bytes)
        self._builds = SharedBuilds(tasks, self._cache, self.spawn_without_gpu)
        self._spares: dict[Role, deque[Worker]] = {"runner": deque(), "judge": deque()}
        self._warming_up: dict[Worker, anyio.CancelScope] = {}
        self._taken_at = deque[float](maxlen=64)
        self._warm: list[WorkerGroup] = []  # the last used comes last
        self._users, self._idling = 0, anyio.CancelScope()
        self._machine: Machine | None = None
        self._probing = anyio.Lock()
        self._is_closed = self._is_suspended = False
        self._projects = import_path.reach().versions
        with self.in_use():
            self.refill()

    async def machine(self) -> Machine:
        """What workers find when they start. Raises `JobFailed` if they cannot start."""
        with self.in_use():
            async with self._probing:
                if self._machine is None:
                    self._machine = await self._probe()
                    # Without a GPU, it would disturb the timing of CPU kernels.
                    if self._machine.gpu and self._builds_prerequisites:
                        self._builds.build_prerequisites()
                return self._machine

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Once it has not been for `idle_s`, all its workers end, and hold none of the GPU."""
        self._users += 1
        self._idling.cancel()
        try:
            yield
        finally:
            self._users -= 1
            if not (self._users or self._is_closed):
                self._idling = anyio.CancelScope()
                self._tasks.start_soon(self._idle, self._idling)

    async def follow_projects(self) -> None:
        """Replace the workers that started before a project on the import path was edited."""
        versions = (await anyio.to_thread.run_sync(import_path.reach)).versions
        if versions != self._projects:
            async with self._probing:
                self._trim(runners=0, judges=0)
                self._projects = versions

    def start_over(self) -> None:
        """Workers look for their GPU only as they start, and it may have come back."""
        self._trim(runners=0, judges=0)
        self._machine = None

    def spawn_without_gpu(self) -> Worker:
        return self._spawn("without_gpu")

    def spawn_tool_host(self) -> Worker:
        return self._spawn("tool_host")

    def take_group(self, setup: Setup) -> WorkerGroup:
        for group in reversed(self._warm):
            if group.can_serve(setup, self._projects):
                self._warm.remove(group)
                return group
        self._trim_groups(self.jobs_at_once - 1)
        group = WorkerGroup(setup, self.take("judge"), projects=self._projects)
        group.judge.lend_caches(setup.task.files, "judge")
        return group

    def baseline_of(self, group: WorkerGroup, name: str) -> Worker:
        if name not in group.baselines or not group.baselines[name].alive:
            group.baselines[name] = self.take()
            group.baselines[name].lend_caches(group.setup.task.files, name)
        return group.baselines[name]

    def keep_warm(self, group: WorkerGroup) -> None:
        group.is_used = True
        self._warm.append(group)
        self._trim_groups(self.jobs_at_once)

    def take(self, role: Role = "runner") -> Worker:
        """A worker that has run nothing. It may still be warming up."""
        self._keep_spares(role, 1)
        if role == "runner":
            self._taken_at.append(anyio.current_time())
        return self._spares[role].popleft()

    def stock(self, runners: int) -> None:
        """Have this many warm up for jobs that are about to need them."""
        with contextlib.suppress(OSError):  # out of descriptors, say: the job will report it
            self._keep_spares("runner", runners)
            self._keep_spares("judge", 1)

    def refill(self) -> None:
        if self._is_closed:
            return
        since = anyio.current_time() - _LATELY_S
        lately = sum(each > since for each in self._taken_at)
        is_slow_to_start = bool(self._machine and self._machine.gpu)
        most = _SPARE_RUNNERS + _EXTRA_SPARES_FOR_EACH_PLACE * self.jobs_at_once * is_slow_to_start
        self.stock(max(self._usual_runners, min(most, 1 + max(lately, self._users))))

    def suspend_spares(self, *, suspended: bool) -> None:
        """Suspend or resume the workers that are warming up, which takes time slices of the GPU."""
        if suspended != self._is_suspended:
            self._is_suspended = suspended
            for worker in self._warming_up:
                self._follow_suspension(worker)

    def discard(self, *workers: Worker) -> None:
        for worker in workers:
            self._tasks.start_soon(worker.stop)

    def trim_cache_soon(self) -> None:
        self._cache.trim_soon()

    def close(self) -> None:
        self._is_closed = True
        self._zygote.close()
        groups = (each.workers for each in self._warm)
        for workers in (*self._spares.values(), *groups):
            for worker in set(workers) - self._warming_up.keys():
                worker.channel.close()

    @property
    def _usual_runners(self) -> int:
        """The first job may need one more, to measure the ceilings."""
        return _SPARE_RUNNERS + (self._machine is None)

    def _spawn(self, role: Role) -> Worker:
        worker, build_requests = self._live_zygote().spawn(role)
        self._tasks.start_soon(self._builds.serve, worker, build_requests)
        return worker

    def _live_zygote(self) -> Zygote:
        if not self._zygote.alive and not self._is_closed:
            self._zygote = Zygote(self._tasks, self._policy)
        return self._zygote

    def _keep_spares(self, role: Role, count: int) -> None:
        self.discard(*(each for each in self._spares[role] if not each.alive))
        self._spares[role] = spares = deque(each for each in self._spares[role] if each.alive)
        while len(spares) < count:
            spares.append(worker := self._spawn(role))
            worker.warming_up = anyio.Event()
            deadline = anyio.current_time() + START_LIMIT_S
            self._warming_up[worker] = anyio.CancelScope(deadline=deadline)
            if self._is_suspended:
                self._follow_suspension(worker)
            self._tasks.start_soon(self._await_ready, worker, worker.warming_up)

    async def _await_ready(self, worker: Worker, done: anyio.Event) -> None:
        try:
            with self._warming_up[worker], contextlib.suppress(*WORKER_LOST):
                worker.machine = (await worker.channel.receive_async(Ready)).machine
        finally:
            del self._warming_up[worker]
            done.set()
            if not worker.machine:
                worker.kill()
                worker.channel.close()
            elif self._is_suspended:  # its word was already on the way
                worker.send_signal(signal.SIGCONT)

    def _follow_suspension(self, worker: Worker) -> None:
        worker.send_signal(signal.SIGSTOP if self._is_suspended else signal.SIGCONT)
        limit_s = math.inf if self._is_suspended else START_LIMIT_S
        self._warming_up[worker].deadline = anyio.current_time() + limit_s

    def _trim(self, *, runners: int, judges: int) -> None:
        for spares, count in ((self._spares["runner"], runners), (self._spares["judge"], judges)):
            while len(spares) > count:
                self.discard(spares.pop())

    def _trim_groups(self, count: int) -> None:
        while len(self._warm) > count:
            self.discard(*self._warm.pop(0).workers)

    async def _idle(self, scope: anyio.CancelScope) -> None:
        with scope:
            await anyio.sleep(quiet_s := min(_QUIET_S, self._idle_s))
            self._trim(runners=self._usual_runners, judges=1)
            self._trim_groups(1)
            await anyio.sleep(self._idle_s - quiet_s)
            self._trim(runners=0, judges=0)
            self._trim_groups(0)

    async def _probe(self) -> Machine:
        self._keep_spares("runner", 1)
        worker = self._spares["runner"][0]
        await worker.warm()
        if worker.machine:
            return worker.machine
        await worker.stop()
        raise JobFailed(cannot_start([worker], self._zygote.output.last_error))


def cannot_start(workers: Iterable[Worker], other_cause: str = "") -> Failure:
    causes = (each.output.last_error for each in workers if not each.machine)
    return Failure(
        status="unavailable",
        summary=f"Worker processes cannot start: {next(causes) or other_cause or 'no answer'}",
        next_step="If a package is missing, install this one again with its dependencies. If the "
        "GPU's memory is full, free some: each worker needs about 0.6 GB.",
    )
