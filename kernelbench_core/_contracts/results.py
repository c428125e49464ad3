"""What the calls that judge and time return. These fields are the public contract.

`make docs` writes the reference from the docstrings here. A field's docstring also covers the
fields just above it that have none. Unlike a class's, it is not sent to MCP clients.
"""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Status = Literal[
    "passed",
    "incorrect",
    "build_error",
    "runtime_error",
    "timeout",
    "rejected",
    "bad_task",
    "unavailable",
    "internal_error",
    "cancelled",
    "running",
]
"""
passed: The kernel was right on every trial.
incorrect: A wrong value, shape, dtype, device, structure or state, a missing gradient, an
    overwritten input, or a write beyond a tensor.
build_error: It did not import, compile or load. The summary says which.
runtime_error: It raised, crashed, made an illegal access, or went over a limit of the sandbox.
timeout: The time limit ran out. The summary names the phase.
rejected: Its process interfered with the measurement, or went on working after the call. From
    `ship`: it passed its task, but no package could be trusted with it.
bad_task: The task's own code failed, or its answer is constant, NaN or noise.
unavailable: This machine cannot judge it, as when a compiler is missing or the disk is full.
internal_error: The server is at fault.
cancelled: The run was stopped, or its server died.
running: The run outlasted `wait_s`. Call `get_run` with its `run_id`.
"""
WarningCode = Literal[
    "baseline_failed",
    "extreme_inputs",
    "fixed_inputs",
    "full_build",
    "gpu_shared",
    "host_bound",
    "in_place",
    "inputs_on_host",
    "loose_tolerance",
    "no_custom_kernel",
    "no_float64",
    "no_gpu",
    "no_library",
    "noisy",
    "not_recorded",
    "not_stored",
    "not_timed",
    "random_reference",
    "reduced_precision",
    "serial_wgmma",
    "stateful_reference",
    "throttled",
    "timer_fallback",
    "too_fast",
    "trial_skipped",
    "truncated",
    "weak_task",
    "weights_copied",
    "weights_unmatched",
]
"""
baseline_failed: A baseline was wrong, did not run or outlasted `timeout_s`, so there is no speedup
    over it. Nothing else changes.
extreme_inputs: The kernel is finite but wrong on inputs 1,024 times the task's, where the reference
    has no threshold to reach.
fixed_inputs: The task draws the same inputs every time, or the timer is `do_bench`. Where nothing
    in them can be varied, or a package's kernel is fast only on old ones, the case has no time.
full_build: An extension needed torch's real headers, which are slow. The message says what for.
gpu_shared: Another process was at work on the GPU. After timing, a 5 ms kernel notices if it is
    switched out, so only that moment is seen.
host_bound: The kernel is faster on the device, but not with host overhead; or, in `benchmark`,
    slower to launch than to run; or a model's GPU mostly waits for its Python.
in_place: The reference changes an input that is not in `INPLACE`, or a kernel overwrote its first.
inputs_on_host: The generator failed on the GPU, so inputs were drawn on the CPU.
loose_tolerance: The task's tolerance or `check` accepts a decoy for an output, so `guarded` was
    applied to that output as well.
no_custom_kernel: PyTorch, `torch.compile` or a library did all of the work. The message quotes any
    failed build that the kernel caught. Without a GPU, it means that no Triton code ran and no
    extension was loaded.
no_float64: The reference's rounding noise was estimated, not measured.
no_gpu: The kernel ran on the CPU or in Triton's interpreter.
no_library: The task names no library that is installed and right, so `torch.compile` stood in for
    the baseline `library`.
noisy: The times' interquartile range is over 5% of their median, and over the 0.2 us that a quiet
    GPU scatters.
not_recorded: Some calls of a module could not be made into a task, so its hotspot lacks them or has
    no `task`.
not_stored: The run store could not be written.
not_timed: No timed case could run on this machine, or had inputs that can vary.
random_reference: The reference draws random numbers.
reduced_precision: The kernel passed, with an RMS error over 100 times the reference's own noise.
serial_wgmma: ptxas made a kernel wait for each of Hopper's asynchronous products. The message says
    why.
stateful_reference: The reference's answer changes between calls, so timed outputs were not checked.
    If its state lies outside its module, most added trials were left out too.
throttled: Power or heat held the GPU's clock down, by NVML's reasons, which are read every 50 ms of
    timing.
timer_fallback: Events or wall time stood in for the timer that was asked for.
too_fast: The time needs 1.5 times the GPU's measured bandwidth (beyond what L2 holds) or the rate
    of its fastest precision.
trial_skipped: An added trial had no room, other weights could not be tried, a probe or the race
    check ran out of time, a package's template variant failed, or a swap's call could not be
    copied.
truncated: The result was cut to fit. The message gives the `log_offset` of the whole, as JSON.
weak_task: The answer barely depends on the task's own draws.
weights_copied: The kernel drew other weights than the reference, so those were copied in.
weights_unmatched: The kernel has no weights with the shape or values of the reference's.
"""
LimitCode = Literal[
    "alignment",
    "default_stream",
    "extreme_inputs",
    "ignored_label",
    "large_mean",
    "nan",
    "negative_infinity",
    "scalar_arguments",
    "sizes",
    "state",
    "stray_read",
    "strides",
]
"""
alignment: It needs inputs that start where an allocation does.
default_stream: It launches on another stream than the caller's, and does not wait for that.
extreme_inputs: The warning of that name, which only `ship` counts as a limit.
ignored_label: It misses an integer that the reference treats apart, such as the label -100.
large_mean: It loses precision where the inputs' mean is far larger than their spread.
nan: A NaN in an input does not reach the outputs that depend on it as it does in the reference.
negative_infinity: It is wrong on a row that starts with a run of -inf, as a mask leaves.
scalar_arguments: It is right only for the task's value of an argument that is a single number.
sizes: It is wrong, or raises, at a size that the reference takes.
state: It does not update what the reference does, such as running statistics.
stray_read: It reads beyond a tensor, and crashes if that memory is not mapped.
strides: It is wrong, or raises, on an input that is transposed or sliced.
"""
TimerName = Literal["trace", "events", "do_bench", "wall"]
Bound = Literal["compute", "memory", "launch"]
Headers = Literal["light", "full"]
ExecutedOn = Literal["gpu", "cpu", "interpreter"]
_T = TypeVar("_T")
# Left out where it does not apply, since nulls would crowd a sweep out of a result.
_IfAny = Annotated[_T | None, Field(exclude_if=lambda value: value is None)]


class Model(BaseModel):
    # MCP clients reject a whole result that holds a NaN, so one must never get this far.
    model_config = ConfigDict(allow_inf_nan=False)


class Diagnostic(Model):
    """An error, at its line in the text that was sent."""

    file: str | None = None
    line: int | None = None
    """Where it is. Source text is called `task.py`, `kernel.py`, `kernel.cu` and so on."""
    message: str
    """What went wrong."""


class Notice(Model):
    """A warning, with its cause and remedy."""

    code: WarningCode
    message: str
    """The kind of warning, and what it means for this run."""


class Limit(Model):
    """An input outside the task on which a kernel that passed departs from the reference."""

    code: LimitCode
    message: str
    """The kind of limit, and what the kernel does there."""
    input: str
    """An input that shows it, as a change to one of the task's cases."""


class CaseResult(Model):
    """One size of a task. Times are medians; a spread is the interquartile range over it.

    With `backward`, `kernel_us` and `baseline_us` cover both passes.
    """

    name: str
    """Its sizes, as `cases` takes them."""
    kernel_us: float | None = None
    baseline_us: float | None = None
    """The median time of a call."""
    kernel_forward_us: _IfAny[float] = None
    kernel_backward_us: _IfAny[float] = None
    baseline_forward_us: _IfAny[float] = None
    baseline_backward_us: _IfAny[float] = None
    """Each pass alone. Present only with `backward`."""
    kernel_peak_bytes: _IfAny[int] = None
    baseline_peak_bytes: _IfAny[int] = None
    """A call's `peak_memory_bytes`. Present only on a GPU, and where the two differ by a tenth."""
    timer: TimerName | None = None
    samples: int | None = None
    """The timer that was used, and the number of timed calls."""
    kernel_spread: float | None = None
    baseline_spread: float | None = None
    """How much the times scatter."""
    bound: Bound | None = None
    """What limits the kernel by the roofline: `compute`, `memory` or `launch`."""
    roofline_share: float | None = None
    """The least time that the roofline allows, over the kernel's. It can pass 1."""
    max_abs_error: float | None = None
    relative_rms_error: float | None = None
    """The worst errors on the task's own inputs."""


class SkippedCase(Model):
    name: str
    reason: str
    """The case or test, and why it was skipped."""


class KernelResources(Model):
    """What one GPU kernel takes: registers and spills for a thread, shared memory for a block."""

    name: str = Field(max_length=200)
    registers: int = Field(ge=0, le=1 << 32)
    """Its name, and the registers of a thread."""
    shared_bytes: int = Field(ge=0, le=1 << 32)
    """Dynamic shared memory counts where it is known: in a trace, and for Triton."""
    spill_bytes: int | None = Field(default=None, ge=0, le=1 << 32)
    """The spill stores that ptxas reports. Null unless nvcc or Triton ran it."""
    serial_wgmma: str | None = Field(default=None, max_length=300)
    """ptxas's reason, if it made the kernel wait for each `wgmma`."""


class AgainstBest(Model):
    """How a kernel's time stands to that of the fastest earlier run like it, on the same device."""

    standing: Literal["first", "beats", "ties", "trails"]
    """`first`, `beats`, `ties` or `trails`. Only `beats` replaces the best."""
    run_id: str | None = None
    speedup: float | None = None
    """The best run, and this kernel's speedup over it."""


class LibraryResult(Model):
    """One of the task's libraries on one case, as it was tried for the baseline `library`."""

    case: str
    name: str
    status: Status
    """The case, the library, and how its check ended. One not installed is `unavailable`."""
    used: bool
    """Whether it is the baseline on this case."""
    time_us: _IfAny[float] = None
    """The median of a few calls, by which it was ranked. Left out if the task names no other."""
    summary: _IfAny[str] = None
    """Why it did not pass."""


class Result(Model):
    """What every evaluating call answers."""

    status: Status
    """How the run ended."""
    summary: str
    """What happened, with each case that is measurably slower than the baseline."""
    next_step: str
    """What to try next."""
    warnings: list[Notice] = []
    """Reasons to doubt the result."""
    against_best: _IfAny[AgainstBest] = None
    """Present only if the kernel passed and was timed."""
    libraries: _IfAny[list[LibraryResult]] = None
    """Present only with the baseline `library`."""
    run_id: str
    """Names the run in `get_run`, and its kernel as `run:ID`."""
    elapsed_s: float
    device: str | None = None
    baseline: str | None = None
    tolerance: str | None = None
    seed: int
    tag: str = ""
    version: str
    """How long the run took, what it ran on and with, and the server's version."""
    repro: str
    """A command that repeats the run. Source text is saved in the cache for this."""


class Speedup(Model):
    """Baseline time over kernel time, a geometric mean over cases, with its 95% interval."""

    speedup: float | None = None
    """Baseline time over kernel time. Null unless the kernel passed and was measured."""
    speedup_low: float | None = None
    speedup_high: float | None = None
    """Its 95% interval."""
    speedup_with_host: float | None = None
    """The speedup with launch and Python overhead. It has no interval."""


class RuntimeStats(Model):
    """One of a package's benchmarks, in milliseconds. What was not measured is -1."""

    mean: float
    std: float
    min: float
    max: float
    median: float
    num_trials: int
    """The distribution of its times, and their number."""
    ref_speed: float
    speedup: float
    """The baseline's mean, and the speedup over it."""


class DtypeResult(Model):
    """One of the dtypes of a call that had several."""

    dtype: str
    status: Status
    summary: str
    speedup: float | None = None
    """The dtype, and how its run went. The summary is cut to 300 characters."""
    run_id: str
    """Its own run, which has its whole verdict."""


class Verdict(Speedup, Result):
    """Whether a kernel is right, how much faster it is, and what to try next."""

    dtypes: _IfAny[list[DtypeResult]] = None
    """Present only with [several dtypes](#several-dtypes)."""
    limits: list[Limit] = []
    """Where a pass ends. `benchmark` probes for all of them; `build_and_test` finds only `state`
    and `default_stream`."""
    custom_kernel_share: float | None = None
    """The share of the kernel's device time, from 0 to 1, that is its own code. Null without a GPU
    trace or a pass."""
    escaped_a_check: _IfAny[bool] = None
    """True if it passed with a `trial_skipped` or `weights_unmatched` that is its own doing, and
    not the task's or the machine's. Left out otherwise."""
    cases: list[CaseResult] = []
    """The cases that were run."""
    cases_skipped: list[SkippedCase] = []
    """Cases too large for a machine with no GPU, and a package's skipped tests."""
    diagnostics: list[Diagnostic] = []
    """The first errors."""
    build: Headers | None = None
    """The headers that its torch extensions were built with, `light` or `full`. Null with none."""
    resources: list[KernelResources] = []
    """Up to 12 of its own GPU kernels: those that a checking call launched, or without a trace,
    those that it built."""
    executed_on: ExecutedOn | None = None
    """`gpu`, `cpu` or `interpreter`."""
    checked_by: Literal["judge", "package"] = "judge"
    """`judge`, or `package` where a package's own tests decided."""
    model_speedup: _IfAny[float] = None
    """For a hotspot's task, what the whole model is expected to gain. `test_model` measures it."""
    binding: _IfAny[str] = None
    """How a plain function was given a model's weights, or a package's fastest right template."""
    score_s: _IfAny[float] = None
    """For a GPU MODE task, the mean times folded as `ranking_by` says. Left out with `cases`."""
    success: _IfAny[bool] = None
    """For a package, whether `status` is `passed`. KernelFoundry's is true for a wrong kernel."""
    eval_log: _IfAny[str] = None
    """For a package, the summary and pytest's account of the first failure."""
    runtime_stats: _IfAny[dict[str, dict[str, RuntimeStats]]] = None
    """For a package, its benchmarks by `gpu_arch` and then by node id."""


class Times(Model):
    """How long one call takes. `spread` is the interquartile range over the median."""

    timer: TimerName
    samples: int
    """The timer that was used, and the number of timed calls."""
    median_us: float
    mean_us: float
    std_us: float
    min_us: float
    max_us: float
    iqr_us: float
    p20_us: float
    p80_us: float
    spread: float
    """The samples' distribution. `spread` is `iqr_us` over the median."""
    host_us: float
    with_host_us: float
    """Median wall time until the call returns, and until the device is idle."""
    launches: int | None = None
    """Kernels, copies and fills in a call. Null without a trace."""
    peak_memory_bytes: int | None = None
    """The most that one call takes from torch's GPU allocator: outputs and temporaries, but not
    inputs, weights or a workspace kept from before."""


class _Subject(Model):
    case: str
    kernel: str
    """What was timed."""


class Measurement(Speedup, Times, _Subject):
    """One kernel or baseline on one case. Its speedup is over the first baseline."""

    forward_us: _IfAny[float] = None
    backward_us: _IfAny[float] = None
    """Each pass alone. Present only with `backward`."""
    tflop_per_s: float | None = None
    tb_per_s: float | None = None
    bound: Bound | None = None
    roofline_share: float | None = None
    """Its rates, and its place under the roofline, as in a verdict's `cases`."""
    counts_backward: _IfAny[bool] = None
    """With `backward`, whether those four cover both passes, or only the forward one."""


class _Standing(Model):
    name: str
    status: Status
    """The baseline, and how its own run ended."""


class BaselineResult(Speedup, _Standing):
    """The kernel's speedup over one baseline. Any status but `passed` marks it as missing."""


class Ceilings(Model):
    """The best that this GPU was measured to do."""

    tb_per_s: float
    tflop_per_s: dict[str, float]
    launch_us: float
    """Its bandwidth, its rate in each precision, and the time of the smallest copy."""


class BenchmarkVerdict(Verdict):
    """A verdict, with figures for the kernel and every baseline on every timed case."""

    baselines: list[BaselineResult] = []
    """One entry for each baseline."""
    ceilings: Ceilings | None = None
    """The roofline's ceilings. Null on a CPU."""
    measurements: list[Measurement] = []
    """One entry for each kernel or baseline on each timed case."""


class _Placing(Model):
    kernel: str
    status: Status
    rank: int | None = None
    """The kernel, how its own run ended, and its place."""


class RankedKernel(Speedup, _Placing):
    """Equal ranks are a tie. A kernel with no rank has the reason in `summary`."""

    custom_kernel_share: float | None = None
    score_s: _IfAny[float] = None
    """As in a verdict."""
    summary: str | None = None
    """Why it has no rank."""


class CaseWinners(Model):
    """The fastest kernel on one case, followed by those that tie with it."""

    name: str
    winners: list[str]
    """The case, and the names of those kernels."""
    kernel_us: float
    baseline_us: float | None = None
    """The fastest kernel's median time, and the baseline's."""


class Comparison(Result):
    """Several kernels, fastest first. `status` is `passed` when at least one passed."""

    ranking: list[RankedKernel] = []
    """Every kernel. If none passed, the comparison's `status` is the first kernel's."""
    cases: list[CaseWinners] = []
    """The timed cases."""


class CaseSpeedup(Speedup):
    """A kernel against the first baseline, on one case that was to be timed."""

    case: str
    kernel_us: float | None = None
    baseline_us: float | None = None
    """The case, and the median time of a call."""
    why_missing: str | None = None
    """Why there is no speedup. Null where there is one."""


class Row(Model):
    """One kernel or baseline on one case, as a line of a table. A failure has no figures."""

    task: str
    case: str = ""
    kernel: str
    dtype: str
    status: Status
    """What was run, and how that ended."""
    median_us: float | None = None
    spread: float | None = None
    tflop_per_s: float | None = None
    tb_per_s: float | None = None
    timer: TimerName | None = None
    """As in `benchmark`'s measurements. A kernel that was not timed gets one row without these."""
    device: str | None
    tag: str
    """As in a verdict."""
    command: str
    """The command that repeats the row."""
