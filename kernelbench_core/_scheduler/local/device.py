"""One device with its lease and its workers, and a job's path through them."""

import contextlib
from collections.abc import AsyncIterator
from typing import Literal, cast

import anyio
from anyio.abc import TaskGroup, TaskStatus

from ..._contracts.job import Candidate, Job, Machine, Outcome
from ..._contracts.messages import protocol as p
from ..._contracts.messages.channel import WORKER_LOST
from ..._contracts.policy import Policy
from ..._contracts.settings import Settings
from ..._tasks.checkers import checker_of
from ..executor import Observer
from ..workers.pool import Pool, WorkerGroup, cannot_start, group_key
from ..workers.processes import EXIT_LIMIT_S, Worker
from .ceilings import KnownCeilings
from .lease import Hold, Lease
from .prebuilds import Prebuilds
from .sharing import Places, may_be_down_to_others
from .slots import Slot
from .supervision import Supervisor

# What, beside the job itself, may have caused its outcome.
_Doubt = Literal["other jobs", "a warm judge"] | None


class LocalDevice:
    def __init__(self, tasks: TaskGroup, policy: Policy, settings: Settings, slot: Slot) -> None:
        self._tasks, self._cpu_lock = tasks, policy.cache / f"cpu{slot.number}.lock"
        self._slot, self._jobs_at_once = slot, settings.jobs_at_once
        policy = policy.model_copy(update={"visible_gpu": slot.gpu})
        self.pool = Pool(tasks, policy, settings.idle_s, builds_prerequisites=slot.number == 0)
        self.prebuilds = Prebuilds(self.pool, slot.builds_at_once)
        self._ceilings = KnownCeilings(self.pool, policy.cache / "ceilings")
        self._places = Places()
        self._lease: Lease | None = None
        self._fatal_trials: dict[int, set[str]] = {}  # by task

    async def machine(self) -> Machine:
        machine = await self.pool.machine()
        count = self._jobs_at_once or self._slot.jobs_at_once(machine.gpu)
        machine.jobs_at_once = self.pool.jobs_at_once = count
        self._places.set_count(count)
        return machine

    @contextlib.asynccontextmanager
    async def leased(self, observer: Observer) -> AsyncIterator[None]:
        with self._places.claimed(None):
            async with (await self._find_lease()).held(observer.begin):
                yield

    async def evaluate(self, job: Job, observer: Observer) -> Outcome:
        outcome = await self._evaluate(job, observer)
        if lacking := checker_of(job.setup.task).lacking_baselines(job, outcome):
            widened = job.model_copy(update={"candidates": [*job.candidates, *lacking]})
            outcome = await self._evaluate(widened, observer)
            del outcome.candidates[len(job.candidates) :]
        return outcome

    async def _evaluate(self, job: Job, observer: Observer) -> Outcome:
        machine, lease = await self.pool.machine(), await self._find_lease()
        time_left_s = [job.timeout_s] * len(job.candidates)

        async def prebuild(index: int) -> None:
            time_left_s[index] -= await self.prebuilds.build(job, job.candidates[index], observer)

        async with anyio.create_task_group() as builds:
            for index in range(len(job.candidates)):
                builds.start_soon(prebuild, index)
        ceilings = await self._ceilings.of(machine, lease, observer) if job.method else None
        order = p.Evaluate(job=job, time_left_s=time_left_s)
        outcome = await self._start_until_beyond_doubt(lease, order, observer)
        outcome.ceilings = ceilings
        return outcome

    async def _find_lease(self) -> Lease:
        machine = await self.pool.machine()
        self._lease = self._lease or Lease(machine.gpu_uuid, self._cpu_lock)
        return self._lease

    async def _start_until_beyond_doubt(
        self, lease: Lease, order: p.Evaluate, observer: Observer
    ) -> Outcome:
        setup = order.job.setup
        task = hash((*setup.task.identity, setup.dtype, order.job.backward, order.job.tolerance))
        order.fatal_trials = order.fatal_trials | self._fatal_trials.get(task, set())
        doubts: set[_Doubt] = set()
        while True:
            may_share = self.pool.jobs_at_once > 1 and "other jobs" not in doubts
            outcome, doubt = await self._start(lease, order, observer, may_share)
            if doubt == "other jobs":
                observer.write("Other jobs may have disturbed it, so it starts again alone.\n")
            elif outcome.failure and outcome.fatal_trial:  # such as by a device assert
                order.fatal_trials.add(outcome.fatal_trial)
                if outcome.failure.status not in ("timeout", "unavailable"):  # those may not recur
                    self._fatal_trials.setdefault(task, set()).add(outcome.fatal_trial)
            elif not doubt:
                return outcome
            doubts.add(doubt)

    async def _start(
        self, lease: Lease, order: p.Evaluate, observer: Observer, may_share: bool
    ) -> tuple[Outcome, _Doubt]:
        """Until `_run` hands over, cancelling the caller cancels it. After, it finishes alone."""
        with self._places.claimed(group_key(order.job.setup)) as must_wait:
            arguments = lease, order, observer, may_share, must_wait
            return cast(tuple[Outcome, _Doubt], await self._tasks.start(self._run, *arguments))

    async def _run(
        self,
        lease: Lease,
        order: p.Evaluate,
        observer: Observer,
        may_share: bool,
        must_wait: bool,
        task_status: TaskStatus[tuple[Outcome, _Doubt]],
    ) -> None:
        """Hands over the outcome before tidying up."""
        job, pool, workers = order.job, self.pool, set[Worker]()

        def take_runner(candidate: Candidate) -> Worker:
            name = candidate.built_in_name
            runner = pool.take() if candidate.source else pool.baseline_of(group, name)
            workers.add(runner)
            return runner

        def with_caches(runner: Worker, candidate: Candidate) -> Worker:
            if candidate.source:
                runner.lend_caches(job.setup.task.files, candidate.source.files)
            return runner

        def new_runner(candidate: Candidate) -> Worker:
            return with_caches(take_runner(candidate), candidate)

        async with contextlib.AsyncExitStack() as turn:
            turn.enter_context(pool.in_use())
            try:
                async with contextlib.AsyncExitStack() as waiting:
                    if must_wait:
                        ahead = self.prebuilds.compiling_ahead(job, observer)
                        await waiting.enter_async_context(ahead)
                    place = self._places.held(group_key(job.setup), observer.begin)
                    await turn.enter_async_context(place)
                    workers.update((group := pool.take_group(job.setup)).workers)
                    runners = list(map(take_runner, job.candidates))
                    for worker in (each for each in workers if not each.machine):
                        pool.refill()  # otherwise later, since a fork holds up lending caches
                        await worker.warm()
                    held = lease.held(observer.begin, may_share=may_share)
                    hold = await turn.enter_async_context(held)
                runners = list(map(with_caches, runners, job.candidates))
                pool.refill()
                for worker in workers:
                    worker.log_to(observer.write)
                if all(each.machine for each in workers):
                    parts = group.judge, runners, new_runner, observer, pool, lease, hold
                    outcome = await Supervisor(order, *parts).run()
                else:
                    outcome = Outcome(failure=cannot_start(workers))
                _stop_listening(workers)
                lease.note_change()
                task_status.started((outcome, _doubt_about(job, outcome, group, hold)))
                if outcome.failure is None:
                    workers -= await self._tidy_up(group, workers - {*group.workers})
            finally:
                _stop_listening(workers)
                for worker in workers:
                    worker.kill()
                for worker in workers:
                    await worker.stop()
                pool.refill()
                pool.trim_cache_soon()

    async def _tidy_up(self, group: WorkerGroup, runners: set[Worker]) -> set[Worker]:
        """Returns the workers that need not have exited before the next job starts."""
        for runner in runners:
            runner.kill()
        if not (tidy := await _free_memory(group)):
            return set()
        self.pool.keep_warm(group)
        if not tidy.is_roomy:
            return {*group.workers}
        self.pool.discard(*runners)
        return {*group.workers, *runners}


def _doubt_about(job: Job, outcome: Outcome, group: WorkerGroup, hold: Hold) -> _Doubt:
    if may_be_down_to_others(job, outcome, hold):
        return "other jobs"
    # Some tasks cannot be loaded twice in a process. A failed job's group is replaced.
    is_bad_task = outcome.failure and outcome.failure.status == "bad_task"
    return "a warm judge" if is_bad_task and group.is_used else None


async def _free_memory(group: WorkerGroup) -> p.Done | None:
    """The judge's word, if all that remain of the group have let go of the job and its task."""
    group.baselines = {kind: each for kind, each in group.baselines.items() if each.alive}
    with anyio.move_on_after(EXIT_LIMIT_S), contextlib.suppress(*WORKER_LOST):
        for baseline in group.baselines.values():
            await baseline.channel.send_async(p.Release(everything=True))
        replies = [await each.channel.receive_async(p.REPLIES) for each in group.workers]
        done = [each for each in replies if isinstance(each, p.Done)]
        return done[0] if done == replies and done[0].is_reusable else None
    return None


def _stop_listening(workers: set[Worker]) -> None:
    for worker in workers:
        worker.log_to(None)
