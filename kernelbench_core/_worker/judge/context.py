"""What every part of the judge shares during one job."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ..._contracts.job import Ending, Failure
from ..._contracts.messages import protocol as p
from ..._contracts.messages.channel import Channel
from ..._device.current import device
from ..task.context import TaskContext
from .buffers import SharedBuffers

_LARGE_SHARE = 1 / 128  # of the memory: checking holds some ten times the inputs
_CROWDED_SHARE = 0.25

NO_ROOM = Failure(
    status="unavailable",
    summary="The GPU has no room for this case's inputs, the answer and the kernel's output.",
    next_step="Pass smaller sizes in `cases`, or free the GPU of other processes.",
)
NO_ROOM_FOR_MODEL = Failure(
    status="unavailable",
    summary="The model does not fit in the GPU's memory at this size.",
    next_step="Pass a smaller batch or length in `cases`, or dtype='bf16', or use a config with "
    "fewer layers. test_model holds the weights three times, and once more in float64.",
)


@dataclass
class JudgeContext(TaskContext):
    scheduler: Channel
    fatal_trials: set[str]
    shared: SharedBuffers = field(default_factory=SharedBuffers)
    phase: str = "starting"
    lacked_room: bool = False  # a failure or a fallback may be down to another job's memory
    meanwhile: list[Callable[[], None]] = field(default_factory=list)  # for during the next call
    _is_large: bool = False

    def begin(self, phase: str, *, added_trial: str | None = None) -> None:
        """`phase` completes the sentence "It crashed while ...".

        If the judge fails in it, the job starts again without the added trial named `added_trial`.
        """
        self.phase = phase
        self.scheduler.send(p.Progress(phase=phase, added_trial=added_trial))

    @contextlib.contextmanager
    def device_to_itself(self) -> Iterator[None]:
        self._wait_for(p.TakeDevice())
        try:
            yield
        finally:
            self._wait_for(p.ShareDevice(keeps_others_paused=self._is_large))

    def suspend_spares(self) -> None:
        """For as long as it has the device to itself."""
        self.scheduler.send(p.SuspendSpares())

    def make_room_for(self, input_bytes: int) -> None:
        """Large cases would gain nothing from running side by side, and run out of memory."""
        if not self._is_large and input_bytes > _LARGE_SHARE * device().total_bytes():
            self._is_large = True
            self._wait_for(p.TakeDevice())

    def note_failure(self) -> None:
        """A launch or a library can fail for want of memory, and not say so."""
        with contextlib.suppress(RuntimeError):  # after a device assert
            free_bytes, total_bytes = device().free_and_total_bytes()
            self.lacked_room |= free_bytes < _CROWDED_SHARE * total_bytes

    def dismiss(self, candidate: int) -> Ending:
        """End a runner, and say how it ended once its GPU memory is free."""
        self.scheduler.send(p.Dismiss(candidate=candidate))
        return self.scheduler.receive(p.Exited).ending

    def replace(self, candidate: int) -> int:
        """End a runner, and return the descriptor of a new one's channel."""
        self.scheduler.send(p.Replace(candidate=candidate))
        self.scheduler.receive(p.Replaced)
        return self.scheduler.take_fds()[0]

    def _wait_for(self, request: p.TakeDevice | p.ShareDevice) -> None:
        self.scheduler.send(request)
        self.scheduler.receive(p.Granted)
