"""Running jobs on this machine's first visible GPU, or on its CPU."""

from anyio.abc import TaskGroup

from .._confinement.policy import Policy
from .._models.failures import JobFailed
from .._models.job import Job, Machine, Outcome
from .base import Observer
from .profiling import profile
from .station import Station
from .tuning import tune


class LocalExecutor:
    def __init__(self, tasks: TaskGroup, policy: Policy, idle_s: float) -> None:
        self._station = Station(tasks, policy, idle_s)

    async def machine(self) -> Machine:
        return await self._station.pool.machine()

    async def execute(self, job: Job, observer: Observer) -> Outcome:
        observer.begin("starting")
        try:
            machine = await self.machine()
        except JobFailed as error:
            return Outcome(failure=error.failure)
        if machine.gpu:
            setup = job.setup.model_copy(update={"arch": machine.gpu.arch})
            job = job.model_copy(update={"setup": setup})
        if job.search:
            outcome = await tune(self._station, job, job.search, observer)
        elif job.profiling:
            outcome = await profile(self._station, job, job.profiling, observer)
        else:
            outcome = await self._station.evaluate(job, observer)
        outcome.machine = machine
        return outcome

    def close(self) -> None:
        self._station.pool.close()
