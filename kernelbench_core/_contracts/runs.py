"""What `get_run` and `history` return. These fields are public, like those of `results`."""

from typing import Literal

from .models import ModelProfile, ModelVerdict
from .profiles import Profile
from .results import BenchmarkVerdict, Comparison, Model, Status, Verdict
from .shipping import ShipVerdict
from .tuning import Tuning

Tool = Literal[
    "build_and_test",
    "benchmark",
    "compare",
    "profile",
    "tune",
    "profile_model",
    "test_model",
    "ship",
]
AnyResult = (
    Verdict
    | BenchmarkVerdict
    | Comparison
    | Profile
    | Tuning
    | ModelProfile
    | ModelVerdict
    | ShipVerdict
)
RESULTS: dict[Tool, type[AnyResult]] = {
    "build_and_test": Verdict,
    "benchmark": BenchmarkVerdict,
    "compare": Comparison,
    "profile": Profile,
    "tune": Tuning,
    "profile_model": ModelProfile,
    "test_model": ModelVerdict,
    "ship": ShipVerdict,
}


def advice_to_wait(run_id: str) -> str:
    return f"Call get_run with run_id '{run_id}' to wait, or cancel_run to stop it."


class RunReport(Model):
    """A run as it stands, with one page of its log or of another of its files."""

    run_id: str
    status: Status
    result: AnyResult
    """The run, its status, and what its own tool returns."""
    log: str = ""
    """One page. A log has each phase's start time and all that the kernel printed; a long one keeps
    its first and last 32,000 characters."""
    next_log_offset: int | None = None
    """The `log_offset` of the next page. Null on the last."""


class RunSummary(Model):
    """A stored run. `kernel_us` is a geometric mean over its timed cases."""

    run_id: str
    started_at: str
    tool: Tool
    task: str
    kernel: str | None
    tag: str
    """The run, its start in UTC, and what was asked for."""
    status: Status
    device: str | None
    dtype: str
    baseline: str | None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    kernel_us: float | None = None
    summary: str
    """How it ended, as its result says."""


class BestRun(RunSummary):
    """The right kernel that no other has beaten under these conditions."""

    cases: list[str]
    tolerance: str | None
    timer: str
    cache: str
    backward: bool
    """The conditions."""
    custom_kernel_share: float | None
    """As in a verdict."""


class History(Model):
    """A page of the runs that match, newest first. `next_offset` is null on the last."""

    best: list[BestRun]
    """The best under up to three recent sets of conditions. Loosened tolerances come last."""
    runs: list[RunSummary]
    """This page."""
    total: int
    next_offset: int | None = None
    """How many match, and the `offset` of the next page."""
    damaged: list[str] = []
    """The ids of the runs on this page that could not be read in full."""
