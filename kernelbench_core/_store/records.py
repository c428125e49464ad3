"""What is kept of a run. These models are stored as JSON, so fields may only be added."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .._models.job import Source
from .._models.results import Bound, Ceilings, Model, Result
from .._models.runs import RunSummary
from .._sources import blocks

# A comparison's `kernel` is its fastest, and a search's is its winner.
Role = Literal["task", "kernel", "rival", "baseline"]


class Point(Model):
    """A run's kernel on one case."""

    case: str
    kernel_us: float
    reference_us: float | None = None
    flops: float | None = None
    bytes_moved: float | None = None
    precision: str | None = None
    bound: Bound | None = None
    roofline_share: float | None = None


class Figures(Model):
    """The times of a kernel that passed. The interval is that of their geometric mean."""

    low_us: float
    high_us: float
    timer: str
    cache: str
    backward: bool
    points: list[Point]
    ceilings: Ceilings | None = None


@dataclass(frozen=True)
class Part:
    role: Role
    label: str
    source: Source

    @property
    def text(self) -> str:
        is_block = self.role != "task" and self.source.is_package
        return blocks.kernel_text(self.source) if is_block else self.source.text


@dataclass(frozen=True)
class Record:
    summary: RunSummary
    options: dict[str, Any]
    parts: list[Part]
    result: Result
    log: str = ""
    environment: dict[str, Any] | None = None
    contest: str | None = None  # runs that share one can be compared by time
    figures: Figures | None = None
    files: dict[str, bytes] = field(default_factory=dict)
