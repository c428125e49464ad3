"""The interface of an executor."""

from typing import Protocol

from .._models.job import Job, Machine, Outcome


class Observer(Protocol):
    """Follows one job as it runs."""

    def begin(self, phase: str) -> None: ...

    def write(self, output: str) -> None: ...


class Executor(Protocol):
    """One device. Both calls raise `JobFailed` if it cannot run jobs at all."""

    name: str
    host: str
    builds_at_once: int

    async def machine(self) -> Machine: ...

    async def execute(self, job: Job, observer: Observer) -> Outcome:
        """Run the job to its end. Cancelling this ends every process that the job started."""
