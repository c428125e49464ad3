"""Every message between the scheduler and an examiner, or the host of a tool that runs one."""

from typing import Annotated, Literal

from pydantic import Field

from ..job import Candidate, Job
from ..observations import Trace
from .channel import OneOf
from .protocol import KEPT_FOLDER, Done, Failed, Message, OpenData

NVTX_RANGE = "kernelbench"
TOOL_LOG, TOOL_REPORT = "tool.log", "report.ncu-rep"  # in the host's scratch folder
MAX_LISTING_CHARS = 4 << 20
MAX_MESSAGE_CHARS = 500
PACKAGE_TESTS = "tests"  # all but its benchmarks, as one case that is not timed

_Time = Annotated[float, Field(gt=0, le=1e12)]


class Open(Message):
    """Load the job's task. Its candidates and its seed are not the real job's."""

    job: Job


class Opened(Message):
    """Answers `Take` too. A package has no cases until then, as its tests may import its kernel."""

    cases: dict[str, bool]  # whether each is timed


class Weigh(Message):
    cases: list[str]


class Weighed(Message):
    room_for: int = Field(ge=0)  # how many more examiners like this one


class Take(Message):
    """Load a candidate, in place of any other."""

    candidate: Candidate
    caches: str = KEPT_FOLDER
    variant: str | None = None  # a package's template in place of all, or a task's library


class CallOnce(Message):
    """In an NVTX range, after `warmup` calls outside it."""

    case: str
    warmup: int = 0
    singles_out: bool = True  # or else a benchmark that times by hand need only run


class TraceCall(Message):
    case: str


class Traced(Message):
    trace: Trace


class Screen(Message):
    """Time it roughly. A few samples do where they are over `losing_us`."""

    case: str
    losing_us: float | None


class Screened(Message):
    time_us: _Time


class ListCode(Message):
    """That of the last call."""


class Listed(Message):
    ptx: str
    sass: str


class Install(Message):
    """For a host: a package that is to be shipped."""

    name: str
    files: dict[str, bytes]
    compiles: Literal["c++", "cuda"] | None
    projects: str  # as in its job's setup


class TryInstalled(Message):
    """Run its tests."""


class PackageTest(Message):
    name: str = Field(max_length=100)
    outcome: Literal["passed", "skipped", "failed"]
    message: str = Field(default="", max_length=MAX_MESSAGE_CHARS)


class Tried(Message):
    tests: list[PackageTest] = Field(min_length=1)


class Leave(Message):
    """Exit, so that a tool around this process makes its report."""


class RunTool(Message):
    command: list[str]  # the target's is added to it
    environment: dict[str, str] = {}
    tabulate: list[str] = []  # a command that prints the tool's report


class ToolEnded(Message):
    """Comes with the descriptor of the tool's report, if it made one."""

    log: str
    table: str


Work = Open | Weigh | Take | CallOnce | TraceCall | Screen | ListCode
Order = Work | Leave
HostOrder = RunTool | Install
Reply = Done | Failed | Opened | Weighed | Traced | Screened | Listed | Tried | OpenData | ToolEnded

ORDERS: OneOf[Order] = OneOf(Order)
HOST_ORDERS: OneOf[HostOrder] = OneOf(HostOrder)
REPLIES: OneOf[Reply] = OneOf(Reply)
