"""What every part of the judge shares during one job."""

from dataclasses import dataclass, field

from ..._contracts.job import Ending, Failure
from ..._contracts.messages.channel import Channel
from ..._contracts.messages.protocol import Dismiss, Exited, Progress, Replace, Replaced
from ..task.context import TaskContext
from .buffers import SharedBuffers

NO_ROOM = Failure(
    status="unavailable",
    summary="The GPU has no room for this case's inputs, the answer and the kernel's output.",
    next_step="Pass smaller sizes in `cases`, or free the GPU of other processes.",
)


@dataclass
class JudgeContext(TaskContext):
    scheduler: Channel
    fatal_trials: set[str]
    shared: SharedBuffers = field(default_factory=SharedBuffers)
    phase: str = "starting"

    def begin(self, phase: str, *, added_trial: str | None = None) -> None:
        """`phase` completes the sentence "It crashed while ...".

        If the judge fails in it, the job starts again without the added trial named `added_trial`.
        """
        self.phase = phase
        self.scheduler.send(Progress(phase=phase, added_trial=added_trial))

    def dismiss(self, candidate: int) -> Ending:
        """End a runner, and say how it ended once its GPU memory is free."""
        self.scheduler.send(Dismiss(candidate=candidate))
        return self.scheduler.receive(Exited).ending

    def replace(self, candidate: int) -> int:
        """End a runner, and return the descriptor of a new one's channel."""
        self.scheduler.send(Replace(candidate=candidate))
        self.scheduler.receive(Replaced)
        return self.scheduler.take_fds()[0]
