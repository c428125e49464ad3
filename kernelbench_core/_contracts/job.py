"""A job and its outcome: all that an executor needs, and all that it finds out.

A job holds its sources as text, so only an executor needs the server's files, for binary data.
An outcome holds raw facts; statistics and wording come later, in `_verdicts`.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from .environment import Gpu
from .observations import Observed
from .requests import (
    DEFAULT_ARCH,
    MAX_SAMPLES,
    BuildChoice,
    BuiltInBaseline,
    CacheState,
    Dtype,
    ProfileTool,
    ToleranceName,
)
from .results import (
    Diagnostic,
    Headers,
    KernelResources,
    LibraryResult,
    Limit,
    Model,
    Notice,
    SkippedCase,
    Status,
    TimerName,
)
from .shipping import Coverage, Shipping
from .space import Configuration

NATIVE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".sycl")
LIBRARY_PREFIX = "library:"
MAX_KERNELS_NOTED = 64
MAX_BINDING_CHARS = 1000
_HOST_BOUND_BELOW = 0.7  # the share of a model's wall time in which its GPU is at work


def _require_inside(path: str) -> str:
    if {"", ".", ".."} & set(path.split("/")):
        raise ValueError("a file must lie inside its run's folder")
    return path


_RelativePath = Annotated[str, AfterValidator(_require_inside)]


class Solution(Model):
    """What a FlashInfer or SOL-ExecBench solution file says beside its sources."""

    name: str
    passes_destinations: bool
    build_flags: dict[str, list[str]] = {}  # by the names that torch's `load` has for them


class Block(Model):
    """The lines between a pair of EVOLVE markers in a package."""

    file: str
    lines: tuple[int, int]  # the first, and the one after the last
    sent_as: tuple[str, int] | None = None  # the file and line of the kernel that replaced them


class Source(Model):
    """A file and the project files that it uses, as they were on submission."""

    main: str
    files: dict[str, str]
    entry: str | None = None
    argument: str = ""  # the command-line argument that names it again
    data: dict[str, str] = {}  # the server's paths of binary files, which it opens on request
    solution: Solution | None = None
    blocks: list[Block] = []
    swaps: dict[str, "Source"] = {}  # a model's kernels, by the class that each stands in for

    @classmethod
    def of_swaps(cls, swaps: dict[str, "Source"]) -> "Source":
        """Its files are all of theirs, for what only searches a kernel's text."""
        files = {
            f"{name}/{file}": text
            for name, each in swaps.items()
            for file, text in each.files.items()
        }
        name, first = next(iter(swaps.items()))
        return cls(main=f"{name}/{first.main}", files=files, swaps=swaps)

    @property
    def text(self) -> str:
        return self.files[self.main]

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for two sources that are the same code, however each was named."""
        return self.main, self.entry, *sorted(self.files.items()), *sorted(self.data.items())

    @property
    def is_native(self) -> bool:
        return self.main.endswith(NATIVE_SUFFIXES) or any(
            each.is_native for each in self.swaps.values()
        )


class Candidate(Model):
    """Something to call on the task's inputs."""

    label: str
    kind: Literal["kernel"] | BuiltInBaseline = "kernel"
    source: Source | None = None
    library: str | None = None  # of the task's, in place of whichever is fastest
    is_baseline: bool = False
    changes_model: bool = False  # its entry point is given the model, and puts its swaps in itself

    @property
    def is_library(self) -> bool:
        """One of the task's, as a baseline or as a kernel."""
        argument = self.source and self.source.argument
        return self.kind == "library" or (argument or "").startswith(LIBRARY_PREFIX)

    @property
    def built_in_name(self) -> str:
        return LIBRARY_PREFIX + self.library if self.library else self.kind


class Setup(Model):
    """The part of a job that runners know too. It leaves out the seed of the inputs."""

    task: Source
    format: str
    cases: list[str]
    dtype: Dtype
    arch: str = DEFAULT_ARCH
    build: BuildChoice = "auto"
    as_origin: bool = False  # the task is set up as its format's own evaluator would
    keeps_code: bool = False  # build with line numbers and PTX, and hold on to what is built
    use: Literal["task", "inference", "training"] = "task"  # the last two are of a whole model
    projects: str = ""  # those on a remote client's import path, as a ZIP archive in base64


class Method(Model):
    """How to time."""

    timer: TimerName = "trace"
    cache: CacheState = "cold"
    budget_s: float  # for each candidate on each case
    min_samples: int = 10
    max_samples: int = 400
    min_tiny_samples: int = 64  # on the device, where chance is a few percent of each
    precision: float = 0  # the share within which a speedup is known well enough to stop early
    warmup: int = 1
    time_incorrect: bool = False

    @classmethod
    def of(
        cls,
        timer: TimerName,
        cache: CacheState,
        budget_s: float | None,
        samples: int | None,
        default_budget_s: float,
    ) -> "Method":
        method = cls(timer=timer, cache=cache, budget_s=budget_s or default_budget_s)
        if samples or budget_s:
            method.min_tiny_samples = 0
        if samples:
            method.min_samples = method.max_samples = samples
        elif budget_s:
            method.max_samples = MAX_SAMPLES
        return method

    def sample_count(self, sample_s: float, budget_share: float = 1) -> int:
        affordable = int(budget_share * self.budget_s / sample_s)
        return max(self.min_samples, min(self.max_samples, affordable))


class Scoring(Model):
    """How a competition folds the mean times of its cases into one."""

    mean: Literal["arithmetic", "geometric"]
    cases: list[str]


class PassUsage(Model):
    """What one pass of a model spends on each case of a task that was recorded from it."""

    device: str
    is_host_bound: bool
    shares: dict[str, float]  # of the pass's wall time


class Profiling(Model):
    tool: ProfileTool
    lists_code: bool


class Search(Model):
    """Variants of a job's kernel, of which the best is to take its place."""

    configurations: list[Configuration]  # in the order to try them in
    as_sent: Configuration
    budget_s: float
    device: str  # the model that it must run on
    subject: str  # with `space`, what its winner is remembered by
    space: str
    reused_from: str | None = None  # the run that found the only configuration


class Job(Model):
    setup: Setup
    candidates: list[Candidate]
    tolerance: ToleranceName | None = None
    rtol: float | None = None
    backward: bool | None  # None leaves it to the task
    seed: int
    timeout_s: float
    method: Method | None  # None checks only
    probes: Literal["none", "streams", "all"] = "none"  # for the limits of a kernel that passes
    scoring: Scoring | None = None
    usage: list[PassUsage] = []
    profiling: Profiling | None = None
    search: Search | None = None
    shipping: Shipping | None = None
    finds_covers: bool = False  # for a package's guards, after the probes


class Recipe(Model):
    """All that decides what a compiled library holds, but for the toolchain."""

    language: str
    arguments: dict[str, Any]
    files: dict[str, str]  # by their paths in a scratch folder
    modified_ns: dict[str, int] = {}  # of files elsewhere that the sources could include


class BuildNotes(Model):
    """What became known in building a library, or in making a candidate callable."""

    headers: Headers | None = None
    why_full: str = Field(default="", max_length=1000)  # if the light headers did not serve
    kernels: list[KernelResources] = Field(default=[], max_length=MAX_KERNELS_NOTED)
    binding: str | None = Field(default=None, max_length=MAX_BINDING_CHARS)

    def followed_by(self, later: "BuildNotes") -> "BuildNotes":
        new = [each for each in later.kernels if each not in self.kernels]
        return BuildNotes(
            headers="full" if self.headers == "full" else later.headers or self.headers,
            why_full=self.why_full or later.why_full,
            kernels=[*self.kernels, *new][-MAX_KERNELS_NOTED:],
            binding=later.binding or self.binding,
        )


class Confinement(Model):
    landlock_abi: int  # 0 where there is no Landlock
    seccomp: bool


class Machine(Model):
    """What a worker found when it started."""

    confinement: Confinement
    gpu: Gpu | None
    gpu_uuid: str | None
    python_version: str
    torch_version: str
    torch_cuda_version: str | None
    triton_version: str | None
    lacking_internals: dict[str, str] = {}  # private parts of those, and what is lost with each
    jobs_at_once: int = 1  # that its executor checks side by side

    @property
    def device_name(self) -> str:
        return self.gpu.name if self.gpu else "cpu"


class Ending(Model):
    """How a worker ended. A negative code is a signal."""

    code: int
    excess: str | None = None  # what it was killed for, like "running over 256 processes"


class Failure(Model):
    status: Status
    summary: str
    next_step: str
    diagnostics: list[Diagnostic] = []
    aspect: str | None = None  # of an output that is of the wrong kind, like "shape" or "dtype"


class Timing(Model):
    """One candidate's samples on one case. Candidates' lists pair up by position.

    With a backward pass, a sample is the sum of both passes.
    """

    timer: TimerName
    samples_us: list[float]
    wall_samples_us: list[float]
    backward_samples_us: list[float] = []
    host_us: float = 0
    launches: int | None = None
    peak_memory_bytes: int | None = None
    drift: float = 0  # where samples do not pair up: the log of how far the median moved


class Work(Model):
    """What one call must do, at the least."""

    flops: float | None = None
    bytes_moved: float | None = None
    precision: str | None = None  # of most of the arithmetic; None if no ceiling applies to it
    has_backward: bool = False  # otherwise the counts are of the forward pass alone


class MeasuredCeilings(Model):
    """What a GPU was measured to do at best. The lists pair up by position."""

    copy_bytes: list[int]  # read plus written, rising
    cold_copy_us: list[float]
    warm_copy_us: list[float]
    tflop_per_s: dict[str, float]  # by precision


class Attribution(Model):
    """Whose code a call ran. Times are sums over its GPU activities, and 0 without a trace."""

    own_us: float = Field(default=0, ge=0, le=1e12)
    library_us: float = Field(default=0, ge=0, le=1e12)
    traced: bool = False
    may_have_own_code: bool = False
    failed_build: str = Field(default="", max_length=1000)
    own_kernels: list[KernelResources] = Field(default=[], max_length=MAX_KERNELS_NOTED)


class ModuleTime(Model):
    """All the calls of one class in a pass."""

    calls: int = Field(ge=0, le=1 << 40)
    time_us: float = Field(ge=0, le=1e15)


class ModuleWork(Model):
    """Like calls of one class, without their children."""

    name: str
    time_us: float
    calls: int
    work: Work  # of one of them


def waits_for_host(device_us: float, wall_us: float) -> bool:
    return device_us < _HOST_BOUND_BELOW * wall_us


class ModelPass(Model):
    """One case of a model. Without a GPU, its busy time is the host's."""

    case: str
    wall_us: float
    busy_us: float
    own: dict[str, ModuleTime]  # by class
    with_children_us: dict[str, float]
    work: list[ModuleWork]


class CaseOutcome(Model):
    name: str
    dtype: str | None = None  # of its floating inputs
    work: Work = Work()
    max_abs_error: float | None = None
    max_relative_error: float | None = None
    non_finite: Literal["NaN", "Infinity"] | None = None  # in an output that was wrong
    relative_rms_error: float | None = None
    timing: Timing | None = None
    swapped: dict[str, ModuleTime] = {}  # with their children, in a model


class CandidateOutcome(Model):
    failure: Failure | None = None
    is_timed_anyway: bool = False  # it is wrong, and the job asks for its times
    interpreted: bool = False
    built: BuildNotes = BuildNotes()
    attributions: list[Attribution] = []
    cases: list[CaseOutcome] = []
    skipped: list[SkippedCase] = []
    untimeable: list[str] = []  # timed cases on which a remembered result would look fast
    libraries: list[LibraryResult] = []
    tests_passed: int = 0  # of a package
    test_log: str = ""
    needs_reference: bool = False  # a package's verdict stands only beside its reference's
    warnings: list[Notice] = []
    limits: list[Limit] = []

    def library_on(self, case: str | None) -> str | None:
        return next((each.name for each in self.libraries if each.used and each.case == case), None)


class Attempt(Model):
    """What became of one configuration."""

    configuration: Configuration
    screened_us: float | None = None
    is_checked: bool = False
    failure: Failure | None = None


class Searched(Model):
    attempts: list[Attempt]
    winner: Configuration | None = None
    candidates: list[Candidate] = []  # of the winner's own measurement, in place of the job's


class Shipped(Model):
    """What became of a package. Its outcome is of the dtype that failed, or of the first."""

    dtype: Dtype
    guards: list[str] = []  # in words
    slower_cases: list[str] = []  # which are left to the reference
    other_dtypes: dict[Dtype, "Outcome"] = {}


class Outcome(Model):
    """`failure` ends the whole job. Otherwise `candidates` matches the job's, in order."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    failure: Failure | None = None
    fatal_trial: str | None = None  # an added trial that the reference did not survive
    lacked_room: bool = False  # memory ran out at some point, or was short at a failure
    machine: Machine | None = None
    ceilings: MeasuredCeilings | None = None
    tolerance: str | None = None
    candidates: list[CandidateOutcome] = []
    warnings: list[Notice] = []
    observed: Observed = Observed()
    searched: Searched | None = None
    passes: list[ModelPass] = []
    coverage: Coverage | None = None
    shipped: Shipped | None = None
    files: dict[_RelativePath, bytes] = {}  # to keep with the run


def warn_once(warnings: list[Notice], notice: Notice) -> None:
    if all(earlier.code != notice.code for earlier in warnings):
        warnings.append(notice)
