"""Answering a job's judge, and holding it to its deadlines."""

import contextlib
import math
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from ..._contracts.failures import STAY_WITHIN_LIMITS, describe_exit, internal_error
from ..._contracts.job import Candidate, Ending, Failure, Outcome
from ..._contracts.messages import protocol as p
from ..._contracts.messages.channel import WORKER_LOST
from ..._contracts.results import Status
from ..executor import Observer
from ..workers.pool import Pool
from ..workers.processes import Worker
from .data_files import send_data
from .lease import Hold, Lease

# The judge enforces each candidate's limit. The scheduler's deadline is for a task that hangs the
# judge: it gives each phase a little longer than all the candidates together could use.
_DEADLINE_GRACE_S = 3


@dataclass
class Supervisor:
    order: p.Evaluate
    judge: Worker
    runners: list[Worker]
    new_runner: Callable[[Candidate], Worker]
    observer: Observer
    pool: Pool
    lease: Lease
    hold: Hold

    async def run(self) -> Outcome:
        job, self._progress = self.order.job, p.Progress(phase="starting")
        timing_s = job.method.budget_s * len(job.candidates) if job.method else 0
        self._limit_s = (job.timeout_s + timing_s) * max(1, len(job.candidates)) + _DEADLINE_GRACE_S
        self._suspension = contextlib.ExitStack()
        try:
            with self._suspension, anyio.fail_after(p.START_LIMIT_S) as self._deadline:
                outcome = await self._follow_judge()
        except TimeoutError:
            outcome = Outcome(failure=_judge_late(self._limit_s, self._progress.phase))
        except WORKER_LOST:
            outcome = Outcome(failure=_judge_lost(await self.judge.stop(), self._progress.phase))
        outcome.fatal_trial = self._progress.added_trial
        return outcome

    async def _follow_judge(self) -> Outcome:
        judge, runners = self.judge.channel, self.runners
        for worker in (self.judge, *runners):
            await worker.wait_for_caches()
        await judge.send_async(self.order, [each.channel.socket.fileno() for each in runners])
        while True:
            match await judge.receive_async(p.JUDGE_EVENTS):
                case p.Progress() as progress:
                    self._progress = progress
                    self._deadline.deadline = anyio.current_time() + self._limit_s
                    self.observer.begin(progress.phase)
                case p.Dismiss(candidate=candidate):
                    ending = await runners[candidate].stop()
                    await judge.send_async(p.Exited(worker=candidate, ending=ending))
                case p.Replace(candidate=candidate):
                    await self._off_the_clock(self._replace(candidate))
                    fds = [runners[candidate].channel.socket.fileno()]
                    await judge.send_async(p.Replaced(), fds)
                case p.TakeDevice():
                    await self._off_the_clock(self.lease.take(self.hold))
                    await judge.send_async(p.Granted())
                case p.SuspendSpares():
                    self.pool.suspend_spares(suspended=True)
                    self._suspension.callback(self.pool.suspend_spares, suspended=False)
                case p.ShareDevice(keeps_others_paused=keeps_others_paused):
                    self._suspension.close()
                    if not keeps_others_paused:
                        await self._off_the_clock(self.lease.share(self.hold))
                    await judge.send_async(p.Granted())
                case p.OpenData(name=name):
                    await send_data(self.judge, self.order.job.setup.task, name)
                case p.Finished(outcome=outcome):
                    return outcome

    async def _replace(self, candidate: int) -> None:
        await self.runners[candidate].stop()
        self.runners[candidate] = runner = self.new_runner(self.order.job.candidates[candidate])
        runner.log_to(self.observer.write)
        await runner.warm()
        await runner.wait_for_caches()

    async def _off_the_clock(self, wait: Awaitable[None]) -> None:
        self._deadline.deadline = math.inf
        await wait
        self._deadline.deadline = anyio.current_time() + self._limit_s


def _judge_late(limit_s: float, phase: str) -> Failure:
    if phase == "starting":
        return internal_error("the judge did not start.")
    return Failure(
        status="timeout",
        summary=f"The task's own code had not finished after {limit_s:g} s while {phase}.",
        next_step="Look for an endless loop in the task. If it is only slow, raise "
        "timeout_s or pass smaller `cases`. The kernel was not judged.",
    )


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
