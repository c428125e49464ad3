"""What an examiner needs of a candidate, whether a task's inputs or a package's tests call it."""

from collections.abc import Callable
from typing import BinaryIO, Protocol, TypeVar

from ...._build.base import BuildContext
from ...._contracts.failures import JobFailed
from ...._contracts.job import Failure, Job
from ...._contracts.messages.examination import NVTX_RANGE, CallOnce, Take
from ...._contracts.messages.protocol import Cause, Failed
from ...._device.current import device
from ...._device.interface import Call

T = TypeVar("T")

NextCall = Callable[[], Call]  # it does all that is not the candidate's own work


class RoughTimer(Protocol):
    def __call__(self, next_call: NextCall, *, on_host: bool = False) -> float: ...


class Halted(JobFailed):
    """A failure with a cause that the scheduler acts on."""

    def __init__(self, failure: Failure, cause: Cause | None) -> None:
        super().__init__(failure)
        self.cause = cause


class Subject(Protocol):
    def open(self, job: Job, open_data: Callable[[str], BinaryIO]) -> dict[str, bool]:
        """Returns whether each case is timed, of those that are known without a candidate."""

    def take(self, order: Take) -> dict[str, bool]:
        """Returns whether each case is timed."""

    def input_bytes(self, case: str) -> int: ...

    def call_once(self, order: CallOnce) -> None: ...

    def look_at(self, case: str, look: Callable[[NextCall], T]) -> list[T]:
        """What `look` makes of each call that the case times. There is at least one."""

    def time_us(self, case: str, timer: RoughTimer) -> float: ...

    def failed(self, error: BaseException, *, loading: bool) -> Failed: ...


def call_marked(context: BuildContext, next_call: NextCall, warmup: int) -> None:
    for _ in range(warmup):
        next_call()()
    call = next_call()
    if device().is_gpu:  # an autotuner's losers are not the kernel's code
        context.launched_cubins.clear()
    with device().marked(NVTX_RANGE):
        call()
        device().synchronize()
