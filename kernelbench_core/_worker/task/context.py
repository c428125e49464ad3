"""What running a task's own code takes, and blaming the task for what goes wrong in it."""

import contextlib
import hashlib
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

import torch

from ..._build import languages
from ..._build.base import CaseTooLarge, where
from ..._contracts.failures import JobFailed
from ..._contracts.job import Failure, Job, warn_once
from ..._contracts.messages.channel import Channel
from ..._contracts.messages.protocol import OpenData, Opened
from ..._contracts.results import Notice, WarningCode
from ..._device.current import device
from ..._tasks.sources.importing import Checkout

FIX_THE_TASK = "Fix the task, or the `cases` and `dtype` given for it. The kernel was not judged."


@dataclass
class TaskContext:
    job: Job
    task: Checkout
    warnings: list[Notice] = field(default_factory=list, kw_only=True)

    def warn(self, code: WarningCode, message: str) -> None:
        self.note(Notice(code=code, message=message))

    def note(self, notice: Notice) -> None:
        warn_once(self.warnings, notice)

    def seed_for(self, *purpose: object) -> int:
        """Hashed, so that the seeds a runner is told do not reveal those of the inputs."""
        digest = hashlib.sha256(repr((self.job.seed, *purpose)).encode()).digest()
        return int.from_bytes(digest[:4])

    @contextlib.contextmanager
    def blaming_task(self, part: str) -> Iterator[None]:
        """Around the task's own code: whatever it raises is not the kernel's fault."""
        try:
            yield
        except (torch.OutOfMemoryError, CaseTooLarge, JobFailed):
            raise
        except BaseException as error:
            traceback.print_exception(error)
            failure = languages.explain(error, self.task, loading=False, has_gpu=device().is_gpu)
            if failure.status == "unavailable":
                raise JobFailed(failure) from None
            first = failure.diagnostics[0]
            bad = bad_task(f"{part} failed{where(first)}: {first.message}")
            bad.failure.diagnostics = failure.diagnostics
            raise bad from None


def bad_task(summary: str) -> JobFailed:
    return JobFailed(Failure(status="bad_task", summary=summary, next_step=FIX_THE_TASK))


def open_data(scheduler: Channel, name: str) -> BinaryIO:
    scheduler.send(OpenData(name=name))
    if refusal := scheduler.receive(Opened).refusal:
        raise JobFailed(
            Failure(
                status="bad_task",
                summary=f"The server cannot read the task's file {name}: {refusal}.",
                next_step="Put it back, readable, and send the request again.",
            )
        )
    return os.fdopen(scheduler.take_fds()[0], "rb")
