"""Every message between the scheduler, the zygote, the judge and the runners.

A runner's replies come from a process that has run the kernel's code. They are validated data
with bounded sizes, and nothing in them can mark a kernel as right, unless a package tests itself.
"""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from ..job import (
    Attribution,
    BuildNotes,
    Candidate,
    Ending,
    Failure,
    Job,
    Machine,
    MeasuredCeilings,
    Method,
    ModuleTime,
    Outcome,
    Recipe,
    Setup,
    Timing,
)
from ..results import Model, SkippedCase, TimerName
from ..shipping import Binding
from .channel import OneOf

# The part of a scratch folder that is kept for the next worker that gets the same sources.
KEPT_FOLDER = "kept"
MAX_REPLY_BYTES = 1 << 20
MAX_BUILD_BYTES = 16 << 20  # a project's worth of sources
# How long a new worker may take over its first answer, importing torch from a cold disk included.
START_LIMIT_S = 120

Microseconds = Annotated[float, Field(ge=0, le=1e12)]
Role = Literal["judge", "runner", "without_gpu", "tool_host"]
BufferName = Literal["inputs", "gradients", "outputs", "upcoming", "filler"]
Placement = Literal["start", "end", "unaligned end"]  # of a tensor, against unmapped memory
# Of an output to other inputs, from the least sign that the call computes it to the most.
Response = Literal["unchanged", "slower", "unclear", "changed"]


class Message(Model):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")


class Answer(Message):
    """Any of a runner's replies. It carries the notes on its builds whenever those have grown."""

    build_notes: BuildNotes | None = None


# Scheduler to zygote, and back.


class Spawn(Message):
    """Comes with three descriptors: the worker's channel, its line for builds, and its output."""

    worker: int
    role: Role


class Signal(Message):
    worker: int
    number: int


class Lend(Message):
    """Gives a worker the compilers' caches that the same sources left last time."""

    worker: int
    owner: str
    folder: str


class Lent(Message):
    """The worker has those caches now, if there were any."""

    worker: int


class Exited(Message):
    """The worker and all its descendants are gone."""

    worker: int
    ending: Ending


# Scheduler to any worker, and back.


class Ready(Message):
    """The first word of a judge or a runner, once it has warmed up."""

    machine: Machine


class MeasureCeilings(Message):
    """For a worker that has run nothing else."""


class Measured(Message):
    ceilings: MeasuredCeilings
    was_disturbed: bool


class Examine(Message):
    """From now on, take the messages of `orders`."""


class Prebuild(Message):
    setup: Setup
    candidate: Candidate
    calls: bool = False  # on tensors that hold nothing, after importing it


# A worker to the scheduler to a builder, and back.


class Build(Message):
    recipe: Recipe
    is_prebuild: bool = False


class Built(Message):
    """Comes with the library's descriptor."""

    notes: BuildNotes


class BuildFailed(Message):
    output: str
    sources: dict[str, str] = {}
    notes: BuildNotes = BuildNotes()


# Scheduler to judge, and back.


class Evaluate(Message):
    """Comes with the channel of each candidate's runner, in order."""

    job: Job
    time_left_s: list[float]
    fatal_trials: set[str] = set()  # added trials to leave out


class Progress(Message):
    phase: str
    added_trial: str | None = None  # the added trial to blame if the job ends in this phase


class Dismiss(Message):
    """Asks the scheduler to end a runner. It answers with `Exited`."""

    candidate: int


class Replace(Message):
    """Asks for a new runner in the place of one that has ended. The answer is `Replaced`."""

    candidate: int


class Replaced(Message):
    """Comes with the new runner's channel."""


class SuspendSpares(Message):
    """Asks the scheduler to keep workers that are warming up off the GPU, until `ShareDevice`."""


class TakeDevice(Message):
    """Asks that no other job use the device. `Granted` comes once all have paused or ended."""


class ShareDevice(Message):
    """Undoes `TakeDevice`. `Granted` comes once no other job is being timed."""

    keeps_others_paused: bool  # so that only spares go on


class Granted(Message):
    """The judge may go on."""


class OpenData(Message):
    """Asks for one of the task's binary files, which no worker may open by its path."""

    name: str


class Opened(Message):
    """Comes with the file's descriptor, unless it is refused."""

    refusal: str | None = None


class Finished(Message):
    """`Done` follows, once the judge has freed its tensors."""

    outcome: Outcome


# Judge to runner.


class Load(Message):
    setup: Setup
    candidate: Candidate


class Prepare(Message):
    """Construct the candidate for one case."""

    case: int
    weights_seed: int
    on_host: bool
    library: str | None = None  # for the baseline of that kind, which is otherwise compiled


class PrepareSwap(Message):
    """In place of the model, have one swap's kernel answer one recorded call of its module."""

    case: int
    name: str
    replay: str


class VaryWeights(Message):
    """Construct the candidate again with its constant weights made random, and switch to that.

    The lists are the reference's constant tensors, each as its size and whether it is zero.
    """

    seed: int
    parameters: list[tuple[int, bool]]
    buffers: list[tuple[int, bool]]
    others: list[tuple[int, bool]]
    state: list[str]  # the names of the tensors that its calls change
    anywhere: bool = False  # in any tensor or part of one, not only in those of the same kind


class RestoreWeights(Message):
    """Undoes `VaryWeights`."""


class Attach(Message):
    """Comes with the descriptor of a shared buffer, which replaces any of the same name."""

    name: BufferName
    size_bytes: int


class Mirror(Message):
    """Bring a runner's copy of a mirrored buffer up to date, or the host's with the runner's."""

    name: BufferName
    size_bytes: int
    way: Literal["fetch", "publish"]


class Staged(Message):
    """A bundle that lies in a shared buffer."""

    layout: bytes
    skeletons: tuple[bytes, ...]
    unchanged_blocks: set[int]


class TimeSwaps(Message):
    """Make passes of the whole model, and say what those classes' calls take."""

    inputs: Staged
    tracked: list[int] | None
    names: list[str]
    passes: int
    on_device: bool


class DescribeBinding(Message):
    """Call the kernel, and say how its entry point got its arguments."""

    inputs: Staged
    positions: list[str]  # the source that stands for each input
    weights: dict[str, tuple[str, list[int]]]  # the reference's names and shapes, by dotted path


class AdoptWeights(Message):
    """The bundle holds two dicts: the reference's parameters, and its buffers."""

    weights: Staged
    by_name: bool = False  # then none is copied unless all have their names
    tensors: int = 0  # how many the reference holds in all
    afresh: bool = False  # into a new model, since calls may have packed the old weights


class CallOptions(Message):
    """How to make a call."""

    poison: bool = False  # fill free memory with NaN first
    red_zones: bool = False  # around what it allocates
    guard_pages: Placement | None = None  # against its inputs and what it allocates
    late_stream: bool = False
    reseeds: bool = True  # if not, random numbers go on from the last call, as in a program
    attribution: bool = False
    peak_memory: bool = False
    gate_limit_us: float = 0
    core: int | None = None  # the CPU core to move to
    stay_awake_s: float = 0  # how long to spin, not sleep, while waiting for the next order


class Call(Message):
    inputs: Staged
    seed: int
    options: CallOptions
    tracked: list[int] | None = None  # if `Backward` follows, the views that need gradients
    stored_outputs: dict[str, bool] = {}  # those that the reference stores, and if contiguously


class Turn(Message):
    """Untimed calls on old inputs, then timed ones, whose inputs lie end to end in `upcoming`."""

    old_inputs: Staged
    rehearsals: int
    calls: list[Call]
    size_bytes: int  # of each call's inputs
    evict_l2: bool  # before each, by reading the `filler` buffer


class Backward(Message):
    """Differentiate the last call. The bundle holds one dict: a gradient for each output."""

    gradients: Staged
    options: CallOptions


class Export(Message):
    """Copy the last call's outputs, where they are of the wanted kinds, to the outputs buffer."""

    layout: bytes
    names: list[str]
    changed_arguments: list[int]
    weight_prints: dict[str, str] = {}  # to find the parameter that each gradient belongs to
    state: dict[str, tuple[str, list[int]]] = {}  # a tensor's name and shape, by its slot's name


class StartTimer(Message):
    timer: TimerName


class StopTimer(Message):
    """It is answered with `Samples`."""


class Release(Message):
    """Free the last outputs and cached memory; with `everything`, the model and buffers too."""

    everything: bool


class TakeData(Message):
    """Comes with the descriptor of one of the task's binary files, before `Load`."""

    name: str


class RunTests(Message):
    """A package's benchmarks if there is a `method`, and otherwise all its other tests."""

    method: Method | None = None
    asks_responses: bool = False  # of the benchmarks' calls, in place of timing them
    template_arguments: str | None = None
    seed: int


# Runner to judge.


class Done(Answer):
    is_roomy: bool = False  # from a judge: most of the device's memory is free
    is_reusable: bool = False  # the judge's task, or the runner's libraries, left nothing behind


# `no_call`: a package's benchmark did not call the kernel, though another may.
Cause = Literal["out_of_memory", "case_too_large", "compiler", "red_zones", "no_call"]


class Failed(Answer):
    failure: Failure
    cause: Cause | None = None


class Prepared(Answer):
    has_placeholders: bool


class Adopted(Answer):
    copied: list[str]
    unmatched: list[str]
    renamed: bool = False
    has_more_tensors: bool = False  # than the reference, which may be worked out from its weights


class Bound(Answer):
    binding: Binding | None
    why_not: str = Field(default="", max_length=1000)
    reuses_output: bool


class SwapTimes(Answer):
    by_name: dict[str, ModuleTime]


class Varied(Answer):
    built: bool
    is_held_alike: bool  # as parameters and buffers, just as the reference holds them
    has_stand_ins: bool  # constants that cannot be told from the weights in some other form


class Tampered(Answer):
    name: str = Field(max_length=200)


class Reading(Answer):
    wall_us: Microseconds
    host_us: Microseconds = 0
    peak_memory_bytes: int | None = Field(default=None, ge=0, le=1 << 50)
    outlasted_gate: bool = False
    interpreted: bool = False
    attribution: Attribution | None = None
    stray_write: str | None = Field(default=None, max_length=300)


class Readings(Answer):
    readings: list[Reading]


class TimerStarted(Answer):
    works: bool


class Samples(Answer):
    times_us: list[Microseconds]
    launches: list[Annotated[int, Field(ge=0, le=1 << 32)]] = []


class OutputKind(Message):
    type: str = "Tensor"
    dtype: str = ""
    shape: list[int] = []
    device: str = ""


class Exported(Answer):
    outputs: dict[str, OutputKind]
    gradients: dict[str, OutputKind] = {}
    unpaired_gradient_elements: int = 0  # of parameters that match none of the reference's
    weights_renamed: bool = False
    changed_after_return: bool = False
    state: dict[str, Literal["named", "guessed"]] = {}  # how each was found, if it was


class Tested(Answer):
    """A package judges its own kernel, so this alone is taken on trust."""

    failure: Failure | None = None
    passed: list[str]
    skipped: list[SkippedCase]
    may_choose_tests: bool  # the kernel had been imported when they were collected
    timings: dict[str, Timing]
    responses: dict[str, dict[str, Response]]  # by benchmark and output
    interpreted: bool
    log: str


RunnerOrder = (
    Load
    | Prepare
    | PrepareSwap
    | TimeSwaps
    | DescribeBinding
    | VaryWeights
    | RestoreWeights
    | Attach
    | Mirror
    | AdoptWeights
    | Call
    | Turn
    | Backward
    | Export
    | StartTimer
    | StopTimer
    | Release
    | TakeData
    | RunTests
)
ZygoteOrder = Spawn | Signal | Lend
ZygoteEvent = Lent | Exited
Order = MeasureCeilings | Examine | Prebuild | Build | Evaluate | RunnerOrder
BuildReply = Built | BuildFailed | Failed
Reply = (
    Done
    | Failed
    | Prepared
    | Adopted
    | Varied
    | SwapTimes
    | Bound
    | Tampered
    | Reading
    | Readings
    | TimerStarted
    | Samples
    | Exported
    | Tested
)
JudgeEvent = (
    Progress | Dismiss | Replace | TakeDevice | SuspendSpares | ShareDevice | OpenData | Finished
)

ZYGOTE_ORDERS: OneOf[ZygoteOrder] = OneOf(ZygoteOrder)
ZYGOTE_EVENTS: OneOf[ZygoteEvent] = OneOf(ZygoteEvent)
BUILD_REPLIES: OneOf[BuildReply] = OneOf(BuildReply)
ORDERS: OneOf[Order] = OneOf(Order)
REPLIES: OneOf[Reply] = OneOf(Reply)
JUDGE_EVENTS: OneOf[JudgeEvent] = OneOf(JudgeEvent)
