"""The judge's outer loop: take a job, report its outcome, and be clean for the next."""

import traceback
from functools import partial

import torch

from ..._build.base import BuildContext
from ..._contracts.failures import JobFailed, internal_error
from ..._contracts.job import Machine, Outcome
from ..._contracts.messages.channel import Channel
from ..._contracts.messages.protocol import Done, Evaluate, Finished
from ..._device.current import device
from ..._tasks.checkers import CheckerName, checker_of
from ..._tasks.sources.importing import Checkout, describe_error
from ..task.context import FIX_THE_TASK, open_data
from ..task.unloading import TASK_FOLDER, BeforeTask
from .by_package import ByPackage
from .by_reference import ByReference
from .candidate import RemoteCandidate
from .context import NO_ROOM, NO_ROOM_FOR_MODEL, JudgeContext
from .evaluator import Evaluator
from .models.profiler import Profiler
from .models.with_swaps import WithSwaps

# A job that follows this soon reuses the last one's memory. Handing it back and taking it again
# costs about 40 ms.
_NEXT_JOB_S = 0.1
_ROOMY_SHARE = 0.75
_EVALUATORS: dict[CheckerName, type[Evaluator]] = {"judge": ByReference, "package": ByPackage}


class Judge:
    def __init__(self, scheduler: Channel, builds: BuildContext, machine: Machine) -> None:
        self._scheduler, self._builds, self._machine = scheduler, builds, machine

    def evaluate(self, order: Evaluate) -> None:
        before = BeforeTask(self._builds.scratch)
        self._judge(order)
        is_reusable = before.restore()
        if not _is_roomy():
            device().free_cached_memory()
        self._scheduler.send(Done(is_roomy=_is_roomy(), is_reusable=is_reusable))
        if not self._scheduler.is_readable_within(_NEXT_JOB_S):
            device().free_cached_memory()

    def _judge(self, order: Evaluate) -> None:
        builds, setup = self._builds, order.job.setup
        task = Checkout(
            setup.task, builds.scratch / TASK_FOLDER, partial(open_data, self._scheduler)
        ).write()
        builds.begin(setup, task)
        context = JudgeContext(order.job, task, self._scheduler, order.fatal_trials)
        runners = enumerate(zip(self._scheduler.take_fds(), order.time_left_s, strict=True))
        candidates = [RemoteCandidate(context, index, *runner) for index, runner in runners]
        for candidate in candidates:
            candidate.rivals = candidates.copy
        self._scheduler.send(Finished(outcome=self._outcome(context, candidates)))
        for candidate in candidates:
            candidate.close()

    def _outcome(self, context: JudgeContext, candidates: list[RemoteCandidate]) -> Outcome:
        kind = _EVALUATORS[checker_of(context.job.setup.task).name]
        if is_model := context.job.setup.use != "task":
            kind = WithSwaps if candidates else Profiler
        if context.job.finds_covers:
            from .shipping import of_model, of_task  # they import torch.compile's tracer

            kind = of_model.ModelCoverFinder if is_model else of_task.TaskCoverFinder
        evaluator, failure = kind(context, candidates), None
        failed_allocations = device().failed_allocations()
        try:
            evaluator.run()
        except JobFailed as error:
            failure = error.failure
        except torch.OutOfMemoryError:
            traceback.print_exc()
            failure = NO_ROOM_FOR_MODEL if is_model else NO_ROOM
        except Exception as error:
            traceback.print_exc()
            failure = internal_error(f"{describe_error(error)}, while {context.phase}.")
        if failure:
            context.note_failure()
        if failure and is_model and failure.next_step == FIX_THE_TASK:
            failure.next_step = "Fix the model, or the `cases` and `dtype` given for it."
        outcome = Outcome(
            failure=failure,
            lacked_room=context.lacked_room
            or context.shared.lacked_room
            or device().failed_allocations() > failed_allocations,
            machine=self._machine,
            candidates=[each.outcome for each in candidates],
            warnings=context.warnings,
        )
        evaluator.complete(outcome)
        return outcome


def _is_roomy() -> bool:
    free_bytes, total_bytes = device().free_and_total_bytes()
    return free_bytes > _ROOMY_SHARE * total_bytes
