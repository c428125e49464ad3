"""The interface of an executor."""

from typing import Protocol

from .._models.job import Job, Machine, Outcome


class Observer(Protocol):
    """Follows one job as it runs."""

    def begin(self, phase: str) -> None: ...

    def write(self, output: str) -> None: ...


class Executor(Protocol):
    async def machine(self) -> Machine:
        """Where jobs run. Raises `JobFailed` if they cannot run at all."""

    async def execute(self, job: Job, observer: Observer) -> Outcome:
        """Run the job to its end. Cancelling this ends every process that the job started."""
