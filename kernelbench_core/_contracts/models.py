"""What `profile_model` and `test_model` return. These fields are public, as in `results`."""

from typing import Literal

from .results import BaselineResult, Diagnostic, Model, Result, Verdict

MAX_HOTSPOTS = 20

Weights = Literal["pretrained", "random", "own"]


class Hotspot(Model):
    """All the calls of one class of module. With several cases, figures are means over them."""

    name: str
    """The class, as `test_model`'s swaps name it."""
    share: float
    """Its own share of the model's time, from 0 to 1, without its child modules. On a GPU that is
    device time."""
    share_with_children: float
    """The same with them. That is what its task covers."""
    calls: int
    """In one pass, on the case that has most."""
    ceiling: float | None = None
    """The model's speedup if its own work ran at the GPU's roofline. On a CPU, if it took no time.
    Null if there would be nothing left. Fusing it with its children can gain more."""
    task: str | None = None
    """A task for it, to give to any other tool. Null, with a warning, if it cannot be recorded."""


class ModelCase(Model):
    """One pass of the model at one size."""

    name: str
    wall_us: float
    """Its sizes, and the median time that a caller waits."""
    device_us: float | None = None
    """The sum of its GPU activities. Null on a CPU."""
    host_bound: bool = False
    """The GPU is at work for under 70% of the wall time, so faster kernels gain little."""


class ModelProfile(Result):
    """Where a model spends its time."""

    hotspots: list[Hotspot] = []
    """Up to 20, largest first."""
    cases: list[ModelCase] = []
    """The cases that were run."""
    diagnostics: list[Diagnostic] = []
    """Where the model's own code failed."""
    weights: Weights
    """`pretrained` or `random` for a Hugging Face model, and `own` where its file makes them."""


class SwapResult(Model):
    """One class of module, with a kernel in the place of its `forward`."""

    name: str
    hits: int | None = None
    """The class, and its calls in one pass, on the case that has most. Null after a failure."""
    saved_us: float | None = None
    """What those calls took in the reference, less what they take now: a mean over the cases. It
    is device time, or the host's where that is the bottleneck. A swap that runs inside another
    counts towards the outer one, and has null."""


class ModelVerdict(Verdict):
    """A verdict on a whole model. Its times are wall times."""

    swaps: list[SwapResult] = []
    """One entry for each swap."""
    baselines: list[BaselineResult] = []
    """The speedup over the reference, and over each compiled model that was asked for."""
    weights: Weights
    """As in `profile_model`."""
