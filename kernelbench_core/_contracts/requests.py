"""The arguments of the evaluating calls, declared once.

The engine validates against these models and the MCP tools take their schemas from them. Fields
stay flat and free of unions, since several clients mishandle `anyOf` and `$ref`. Agents read a
field's description; its docstring adds to that in the reference only.
"""

import keyword
import re
import sys
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema, WithJsonSchema

from .architectures import target_named
from .errors import RequestError, quote, suggest
from .results import LimitCode, TimerName
from .space import parse_space

Dtype = Literal["task", "fp32", "tf32", "fp16", "bf16"]
ToleranceName = Literal["guarded", "slack", "strict", "origin"]
BuildChoice = Literal["auto", "full"]
ModelBaseline = Literal["reference", "compile", "max-autotune"]
BuiltInBaseline = Literal[ModelBaseline, "library"]
CacheState = Literal["cold", "warm"]
ProfileTool = Literal["trace", "ncu", "sanitizer"]
Layout = Literal["pip", "kernels"]

DEFAULT_ARCH = "sm_90"
DEFAULT_WAIT_S = 45.0  # several MCP clients give up on a call at 60 s
MAX_WAIT_S = 86_400.0
MAX_SEED = 2**32 - 1
MAX_CASES, MAX_MODEL_CASES = 32, 8
MAX_SAMPLES = 2000
SOURCE_ARGUMENTS = frozenset(
    {"task", "folder_path", "model", "kernel", "kernels", "swaps", "baseline", "baselines"}
)

_TASK = "A name from list_tasks, a file or folder, or source text."
_KERNEL = "Python, CUDA or C++ text, a path, path::name, run:ID or git:REV."
_SWAPS = "Each is NAME=KERNEL: a hotspot's name, and a kernel for its task."
_SWAP = re.compile(r"[A-Za-z_]\w*=[^\n]+")
_PACKAGE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TAKEN_NAMES = {
    *("torch", "triton", "numpy", "pytest", "setuptools", "pip", "kernels", "tests"),
    *("aten", "prim", "prims", "inductor", "profiler", "quantized", "higher_order", "c10d"),
    *("kernelbench_core", "kernelbench_mcp"),
}
_ACCEPTABLE = set(get_args(LimitCode)) - {"alignment", "default_stream", "sizes", "strides"}
_BASELINE = (
    "'reference', its torch.compile as 'compile' or 'max-autotune', the task's fastest 'library', "
    "or any kernel"
)


class Request(BaseModel):
    """What every evaluating call takes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # A string can hold one or several, so the schema needs no union. A list is taken too.
    dtype: Annotated[Dtype | list[Dtype], WithJsonSchema({"type": "string"})] = Field(
        "task",
        description="Of floating inputs and weights: task, fp32, tf32, fp16 or bf16. Several, "
        "like 'fp16,bf16', get a run each.",
    )
    """They may also be a list, and the verdict [reports each](results.md#several-dtypes). A dtype
    applies to both sides. `fp32` turns TF32 off and `tf32` turns it on. `task` keeps torch's
    defaults: on for convolutions only."""
    seed: Annotated[int, Field(ge=0, le=MAX_SEED)] | SkipJsonSchema[None] = Field(
        None, description="Repeats an earlier run's inputs. Default: fresh."
    )
    tag: str = Field("", max_length=100, description="A label, returned with the result.")
    timeout_s: float = Field(
        300, gt=0, le=MAX_WAIT_S, description="Time limit for each kernel, queueing excluded."
    )
    """Compiling counts. The task's own code and the timing budget do not, but a phase that outlasts
    the limits of all kernels and baselines together is a `timeout` that names the task."""
    wait_s: float = Field(
        DEFAULT_WAIT_S,
        ge=0,
        le=MAX_WAIT_S,
        description="After this the call answers 'running'; go on with get_run.",
    )
    """Several clients give up on a call at 60 s."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        for name in arguments.keys() - cls.model_fields.keys():
            raise ValueError(f"Unknown argument {quote(name)}. {suggest(name, cls.model_fields)}")
        return arguments

    @model_validator(mode="before")
    @classmethod
    def _read_dtypes(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """One dtype is always a string, however it was given, and is stored as one."""
        if "dtype" not in arguments:
            return arguments
        given, known = arguments["dtype"], get_args(Dtype)
        entries = given if isinstance(given, list | tuple) else [given]
        names = [*dict.fromkeys(name.strip() for each in entries for name in str(each).split(","))]
        if not names:
            raise ValueError("dtype is an empty list. Name a dtype, or leave it out.")
        for name in (each for each in names if each not in known):
            raise ValueError(f"Unknown dtype {quote(name)}. {suggest(name, known)}")
        if len(names) > 1 and issubclass(cls, _InOneDtype):
            raise ValueError(
                "This takes one dtype, so call it once for each. build_and_test, benchmark, "
                "test_model and ship take several."
            )
        return arguments | {"dtype": names if len(names) > 1 else names[0]}

    @property
    def dtypes(self) -> list[Dtype]:
        """Those that `dtype` names, in order."""
        return self.dtype if isinstance(self.dtype, list) else [self.dtype]

    @classmethod
    def parse(cls, arguments: dict[str, Any]) -> Self:
        """Validate `arguments`, raising a `RequestError` that names the first bad one."""
        try:
            return cls.model_validate(arguments)
        except ValidationError as error:
            raise RequestError(cls._explain(error)) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        first = error.errors()[0]
        if not first["loc"]:  # from one of our own validators
            return first["msg"].removeprefix("Value error, ")
        name = str(first["loc"][0])
        field = cls.model_fields[name]
        given = str(first["input"])
        if first["type"] == "literal_error":
            choices = _literal_values(field.annotation)
            return f"Unknown {name} {quote(given)}. {suggest(given, choices)}"
        return f"Bad {name} {quote(given)}: {first['msg'].removeprefix('Value error, ')}."


def _literal_values(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for member in get_args(annotation) for value in _literal_values(member)]


class _InOneDtype(Request):
    """For the calls whose results have no place for several."""

    dtype: Dtype = Field("task", description="Of floating inputs and weights.")
    """It takes only one. Each means what it does in `build_and_test`."""


class _Checking(BaseModel):
    tolerance: ToleranceName | SkipJsonSchema[None] = Field(
        None,
        description="Default: the task's, else guarded (1%, allowing for rounding noise). "
        "strict: that noise only. slack: 99% of elements within 1%. origin: the task format's "
        "rule, inputs and seeds.",
    )
    rtol: Annotated[float, Field(gt=0, lt=1)] | SkipJsonSchema[None] = Field(
        None, description="Replaces the tolerance's relative error."
    )
    arch: Annotated[str, AfterValidator(target_named)] = Field(
        DEFAULT_ARCH, description="What to compile for if there is no GPU: sm_80, gfx942..."
    )
    """From `sm_90` on, with all its features. Only Triton is compiled for AMD's."""
    build: BuildChoice = Field("auto", description="full: always use torch's real, slow headers.")


class _OnTask(BaseModel):
    task: str = Field(description=_TASK)
    cases: list[str] = Field(
        [],
        max_length=MAX_CASES,
        description="Sizes in place of the task's, each like 'rows=32,cols=4127'. They override a "
        "KernelBench problem's globals.",
    )
    """Values are Python literals or arithmetic like `2**20`. Names left out keep the task's first
    values, unless it is one of the task's own cases."""
    backward: bool | SkipJsonSchema[None] = Field(
        None,
        description="Also check and time gradients, through autograd. Default: the task's "
        "BACKWARD.",
    )
    """They are those of inputs and parameters."""


class TaskRequest(_Checking, Request, _OnTask):
    """What the calls that judge kernels on a task take."""


class BuildAndTestRequest(TaskRequest):
    """The arguments of `build_and_test`."""

    task: str = Field("", description=_TASK)
    folder_path: str = Field("", description="Another name for task.")
    kernel: str = Field(
        "",
        description=f"{_KERNEL} It defines kernel_function, or ModelNew for a KernelBench problem. "
        "Leave out if the task's folder holds it.",
    )
    baseline: str = Field("reference", description=f"What to time against: {_BASELINE}.")
    timed: bool = Field(True, description="False: check only.")

    @model_validator(mode="before")
    @classmethod
    def _take_either_name(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        task, folder = arguments.get("task"), arguments.get("folder_path")
        if task and folder:
            raise ValueError("folder_path is another name for task. Give only one of them.")
        if not (task or folder):
            raise ValueError(f"Missing argument 'task', or the task is empty: {_TASK}")
        return arguments | {"task": task or folder, "folder_path": ""}


class MeasuringRequest(TaskRequest):
    """What the calls that measure in depth take."""

    sweep: str = Field(
        "",
        max_length=500,
        description="Doubles a size, like 'n=2**10..2**24'. End with ':*4' or ':+256' for "
        "other steps.",
    )
    """`m=n=k=512..8192` moves several sizes. Each of `cases` is swept, up to 32 in all."""
    timer: TimerName = Field("trace", description="trace is device time; wall adds the host's.")
    cache: CacheState = Field("cold", description="The GPU's L2 before each call.")
    budget_s: Annotated[float, Field(gt=0, le=60)] | SkipJsonSchema[None] = Field(
        None, description="Timing for each kernel on each case."
    )
    """It buys 10 to 2,000 samples. Default: 0.75, or 0.25 in `compare`."""
    samples: Annotated[int, Field(ge=5, le=MAX_SAMPLES)] | SkipJsonSchema[None] = Field(
        None, description="A fixed count, in place of budget_s."
    )
    warmup: int = Field(1, ge=1, le=MAX_SAMPLES, description="Untimed calls first.")

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        require_consistent(self.timer, self.cache, self.budget_s, self.samples)
        return self


def require_consistent(
    timer: TimerName, cache: CacheState, budget_s: float | None, samples: int | None
) -> None:
    if budget_s and samples:
        raise ValueError("Give budget_s or samples, not both.")
    if timer == "do_bench" and cache == "warm":
        raise ValueError("do_bench always clears the cache. Use another timer for a warm one.")


class BenchmarkRequest(MeasuringRequest):
    """The arguments of `benchmark`."""

    kernel: str = Field("", description=f"{_KERNEL} Leave out to measure the baselines alone.")
    baselines: list[str] = Field(
        ["reference"],
        min_length=1,
        max_length=8,
        description=f"Each is {_BASELINE}. The speedup is over the first.",
    )
    time_incorrect: bool = Field(False, description="Time it even if it is wrong.")
    """It stays `incorrect`, with no speedup."""


class CompareRequest(_InOneDtype, MeasuringRequest):
    """The arguments of `compare`."""

    kernels: list[str] = Field(min_length=1, max_length=16, description=f"Each is: {_KERNEL}")
    baseline: str = Field("reference", description=f"What to time against: {_BASELINE}.")


class ProfileRequest(_InOneDtype, TaskRequest):
    """The arguments of `profile`."""

    kernel: str = Field("", description=_KERNEL)
    tool: ProfileTool = Field(
        "trace",
        description="trace: launches, gaps and occupancy, in a second or two. ncu: adds hardware "
        "counters. sanitizer: looks for bad accesses and races.",
    )
    """The sanitizer runs memcheck on every case and racecheck on the first awkward one, with
    torch's caching allocator off, and takes kernels that are wrong or crash."""
    code: bool = Field(False, description="Also keep its PTX and SASS, to read with get_run.")
    """The files are `kernel.ptx` and `kernel.sass`. This needs no GPU."""
    baseline: str = Field("reference", description=f"What to time against: {_BASELINE}.")
    """It is traced too."""


class TuneRequest(_InOneDtype, TaskRequest):
    """The arguments of `tune`."""

    kernel: str = Field("", description=_KERNEL)
    space: list[str] = Field(
        [],
        max_length=16,
        description="Each of the kernel's constants to vary, with its values, like "
        "'BLOCK=64,128,256'. Leave out to reuse its best winner.",
    )
    """They may make up to 1,024 configurations. A value is a number, a name or a quoted word."""
    budget_s: float = Field(30, gt=0, le=3600, description="Time for the search.")
    """Checking and measuring the winner come on top."""
    reuse: bool = Field(True, description="False: search even if this space has a known winner.")
    baseline: str = Field("reference", description=f"What to time against: {_BASELINE}.")

    @field_validator("space", mode="before")
    @classmethod
    def _take_a_mapping_too(cls, space: Any) -> Any:
        if not isinstance(space, dict):
            return space
        lists = (each if isinstance(each, list | tuple) else [each] for each in space.values())
        pairs = zip(space, lists, strict=True)
        return [f"{name}={','.join(map(str, values))}" for name, values in pairs]

    @model_validator(mode="after")
    def _refuse_a_bad_space(self) -> Self:
        parse_space(self.space)
        return self


class _OnModel(BaseModel):
    model: str = Field(
        description="A file or text with Model and get_inputs, hf:NAME, or a Hugging Face folder."
    )
    cases: list[str] = Field(
        [],
        max_length=MAX_MODEL_CASES,
        description="Like 'batch=8,length=1024,phase=decode', or a file's globals.",
    )
    backward: bool = Field(False, description="Training: both passes.")


class ProfileModelRequest(_InOneDtype, _OnModel):
    """The arguments of `profile_model`."""


class _Swapping(BaseModel):
    swaps: list[str] = Field(
        min_length=1,
        max_length=16,
        description=_SWAPS,
    )
    baselines: list[ModelBaseline] = Field(
        [], max_length=3, description="Also time the model's torch.compile."
    )
    """The speedup is always over `reference`: the model as it is, run eagerly."""


class TestModelRequest(_Checking, Request, _Swapping, _OnModel):
    """The arguments of `test_model`."""

    __test__ = False  # or pytest would collect it from a file that imports it


class ShipRequest(TaskRequest):
    """The arguments of `ship`."""

    task: str = Field("", description=_TASK)
    kernel: str = Field("", description=_KERNEL)
    model: str = Field("", description="With swaps, in place of task and kernel.")
    swaps: list[str] = Field([], max_length=16, description=_SWAPS)
    out: str = Field("", description="A new or empty folder, or one that ship wrote.")
    """Without it, and always over HTTP, the package is only the result's `resource`."""
    name: str = Field(description="The package's and its function's.")
    accept: list[str] = Field([], max_length=16, description="Codes of limits to ship in spite of.")
    layout: Layout = Field("pip", description="kernels: Hugging Face's library loads it too.")

    @model_validator(mode="before")
    @classmethod
    def _take_a_task_or_a_model(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        task, model, kernel = (arguments.get(name) for name in ("task", "model", "kernel"))
        swaps = arguments.get("swaps") or []
        if isinstance(kernel, str) and _SWAP.fullmatch(kernel) and isinstance(swaps, list | tuple):
            kernel, swaps = "", [kernel, *swaps]  # as a command line has the first
        if bool(task) == bool(model) or (kernel and swaps) or (model and not swaps):
            raise ValueError("Give a task and its kernel, or else a model and its swaps.")
        if "name" not in arguments:
            raise ValueError("Missing argument 'name': the package's, like 'row_sum'.")
        return arguments | {
            "task": task or model,
            "model": "",
            "kernel": kernel or "",
            "swaps": swaps,
        }

    @model_validator(mode="after")
    def _refuse_what_cannot_ship(self) -> Self:
        if not _PACKAGE_NAME.fullmatch(self.name) or keyword.iskeyword(self.name):
            raise ValueError(
                f"The name {quote(self.name)} is not an identifier that pip takes. Start with a "
                "letter, and go on with up to 63 ASCII letters, digits and underscores."
            )
        if self.name in sys.stdlib_module_names or self.name.lower() in _TAKEN_NAMES:
            raise ValueError(f"The name {self.name!r} is Python's or torch's. Choose another.")
        for code in (each for each in self.accept if each not in _ACCEPTABLE):
            raise ValueError(f"{quote(code)} is no limit on values. {suggest(code, _ACCEPTABLE)}")
        if self.tolerance == "origin":
            raise ValueError("origin leaves out the trials that a package's guards rest on.")
        return self


ModelRequest = ProfileModelRequest | TestModelRequest
AnyRequest = TaskRequest | ModelRequest
