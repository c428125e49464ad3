"""One device with its lease and its workers, and supervising the judge of a job there."""

import contextlib
import signal
from collections.abc import AsyncIterator, Callable, Iterator
from typing import cast

import anyio
from anyio.abc import TaskGroup, TaskStatus

from ..._contracts.failures import STAY_WITHIN_LIMITS, describe_exit, internal_error
from ..._contracts.job import Candidate, Ending, Failure, Job, Outcome
from ..._contracts.messages import protocol as p
from ..._contracts.messages.channel import WORKER_LOST
from ..._contracts.policy import Policy
from ..._contracts.results import Status
from ..._tasks.checkers import checker_of
from ..executor import Observer
from ..workers.pool import Pool, WorkerGroup
from ..workers.processes import EXIT_LIMIT_S, Worker
from .ceilings import KnownCeilings
from .data_files import send_data
from .lease import Lease
from .prebuilds import Prebuilds
from .slots import Slot

# The judge enforces each candidate's limit. The scheduler's deadline is for a task that hangs the
# judge: it gives each phase a little longer than all the candidates together could use.
_DEADLINE_GRACE_S = 3


class LocalDevice:
    def __init__(self, tasks: TaskGroup, policy: Policy, idle_s: float, slot: Slot) -> None:
        self._tasks, self._cpu_lock = tasks, policy.cache / f"cpu{slot.number}.lock"
        policy = policy.model_copy(update={"visible_gpu": slot.gpu})
        self.pool = Pool(tasks, policy, idle_s, builds_prerequisites=slot.number == 0)
        self.prebuilds = Prebuilds(self.pool, slot.builds_at_once)
        self._ceilings = KnownCeilings(self.pool, policy.cache / "ceilings")
        self._lease: Lease | None = None
        self._fatal_trials: dict[int, set[str]] = {}  # by task
        self._claims = 0  # on the lease, but for a job that is only tidying up

    @contextlib.asynccontextmanager
    async def leased(self, observer: Observer) -> AsyncIterator[None]:
        with self._counted():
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
        outcome, was_warm = await self._start_until_survived(lease, order, observer)
        if was_warm and outcome.failure and outcome.failure.status == "bad_task":
            # Some tasks cannot be loaded twice in a process. A failed job's group is replaced.
            outcome, _ = await self._start_until_survived(lease, order, observer)
        outcome.ceilings = ceilings
        return outcome

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        self._claims += 1
        try:
            yield
        finally:
            self._claims -= 1

    async def _find_lease(self) -> Lease:
        machine = await self.pool.machine()
        self._lease = self._lease or Lease(machine.gpu_uuid, self._cpu_lock)
        return self._lease

    async def _start_until_survived(
        self, lease: Lease, order: p.Evaluate, observer: Observer
    ) -> tuple[Outcome, bool]:
        """Start again without any added trial that ends the judge, as a device assert does."""
        setup = order.job.setup
        task = hash((*setup.task.identity, setup.dtype, order.job.backward, order.job.tolerance))
        order.fatal_trials = order.fatal_trials | self._fatal_trials.get(task, set())
        while True:
            outcome, was_warm = await self._start(lease, order, observer)
            if not (outcome.failure and outcome.fatal_trial):
                return outcome, was_warm
            order.fatal_trials.add(outcome.fatal_trial)
            if outcome.failure.status not in ("timeout", "unavailable"):  # those may not recur
                self._fatal_trials.setdefault(task, set()).add(outcome.fatal_trial)

    async def _start(
        self, lease: Lease, order: p.Evaluate, observer: Observer
    ) -> tuple[Outcome, bool]:
        """Until `_run` hands over, cancelling the caller cancels it. After, it finishes alone."""
        with self._counted():
            handed = await self._tasks.start(self._run, lease, order, observer)
        return cast(tuple[Outcome, bool], handed)

    async def _run(
        self,
        lease: Lease,
        order: p.Evaluate,
        observer: Observer,
        task_status: TaskStatus[tuple[Outcome, bool]],
    ) -> None:
        """Hands over the outcome, and whether its group was warm, before tidying up."""
        async with contextlib.AsyncExitStack() as turn:
            if self._claims > 1:
                async with self.prebuilds.compiling_ahead(order.job, observer):
                    await turn.enter_async_context(lease.held(observer.begin))
            else:
                await turn.enter_async_context(lease.held(observer.begin))
            group = self.pool.take_group(order.job.setup)
            workers = {*group.workers}

            def new_runner(candidate: Candidate) -> Worker:
                workers.add(runner := self._runner_for(candidate, group))
                return runner

            try:
                runners = list(map(new_runner, order.job.candidates))
                self.pool.refill(group, queued_jobs=lease.queue_length)
                for worker in workers:
                    worker.log_to(observer.write)
                outcome = await _supervise(
                    order, group.judge, runners, new_runner, observer, self.pool
                )
                _stop_listening(workers)
                task_status.started((outcome, group.is_used))
                for worker in workers - {*group.workers}:
                    worker.kill()
                if outcome.failure is None and (tidy := await _free_memory(group)):
                    self.pool.keep_warm(group)
                    workers -= {*group.workers}
                    if tidy.is_roomy:  # so the next job need not wait for the runners to exit
                        self.pool.discard(*workers)
                        workers.clear()
            finally:
                _stop_listening(workers)
                for worker in workers:
                    worker.kill()
                for worker in workers:
                    await worker.stop()
                self.pool.refill(queued_jobs=lease.queue_length)

    def _runner_for(self, candidate: Candidate, group: WorkerGroup) -> Worker:
        if candidate.source is None:
            return self.pool.baseline_of(group, candidate.kind)
        runner = self.pool.take()
        runner.lend_caches(group.setup.task.files, candidate.source.files)
        return runner


async def _supervise(
    order: p.Evaluate,
    judge: Worker,
    runners: list[Worker],
    new_runner: Callable[[Candidate], Worker],
    observer: Observer,
    pool: Pool,
) -> Outcome:
    job, phase = order.job, "starting"
    added_trial: str | None = None
    timing_s = job.method.budget_s * len(job.candidates) if job.method else 0
    limit_s = (job.timeout_s + timing_s) * len(job.candidates) + _DEADLINE_GRACE_S
    try:
        with anyio.fail_after(p.START_LIMIT_S) as deadline:
            for worker in (judge, *runners):
                await worker.wait_for_caches()
            fds = [runner.channel.socket.fileno() for runner in runners]
            await judge.channel.send_async(order, fds)
            while True:
                match await judge.channel.receive_async(p.JUDGE_EVENTS):
                    case p.Progress(phase=phase, added_trial=added_trial):
                        deadline.deadline = anyio.current_time() + limit_s
                        observer.begin(phase)
                    case p.Dismiss(candidate=candidate):
                        ending = await runners[candidate].stop()
                        await judge.channel.send_async(p.Exited(worker=candidate, ending=ending))
                    case p.Replace(candidate=candidate):
                        await runners[candidate].stop()
                        runners[candidate] = runner = new_runner(job.candidates[candidate])
                        runner.log_to(observer.write)
                        await runner.wait_for_caches()
                        deadline.deadline += p.START_LIMIT_S
                        await judge.channel.send_async(
                            p.Replaced(), [runner.channel.socket.fileno()]
                        )
                    case p.SuspendSpares(suspended=suspended):
                        pool.suspend_spares(suspended=suspended)
                    case p.OpenData(name=name):
                        await send_data(judge, job.setup.task, name)
                    case p.Finished(outcome=outcome):
                        outcome.fatal_trial = added_trial
                        return outcome
    except TimeoutError:
        if phase == "starting":
            return Outcome(failure=internal_error("the judge did not start."))
        return Outcome(
            failure=Failure(
                status="timeout",
                summary=f"The task's own code had not finished after {limit_s:g} s while {phase}.",
                next_step="Look for an endless loop in the task. If it is only slow, raise "
                "timeout_s or pass smaller `cases`. The kernel was not judged.",
            ),
            fatal_trial=added_trial,
        )
    except WORKER_LOST:
        return Outcome(failure=_judge_lost(await judge.stop(), phase), fatal_trial=added_trial)
    finally:
        pool.suspend_spares(suspended=False)


def _judge_lost(ending: Ending, phase: str) -> Failure:
    what = f"The process that runs the task's own code {describe_exit(ending)} while {phase}."
    if ending.excess:
        status: Status = "unavailable" if "memory" in ending.excess else "bad_task"
        return Failure(status=status, summary=what, next_step=STAY_WITHIN_LIMITS)
    if phase == "starting" or ending.code == -signal.SIGKILL:
        return Failure(
            status="unavailable",
            summary=what,
            next_step="The machine may be out of memory. Send it again, or with smaller `cases`.",
        )
    next_step = "Fix the task. The log from get_run has its last output."
    return Failure(status="bad_task", summary=what, next_step=next_step)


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
