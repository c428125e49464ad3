"""What became of a command in one dtype. The terminal, JUnit and Markdown all show these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernelbench_core import CaseSpeedup, Comparison, ModelProfile, Profile, Tuning, Verdict

from .tables import duration

AnyResult = Verdict | Comparison | Profile | Tuning | ModelProfile
GateStatus = Literal["passed", "failed", "not_judged"]


@dataclass(frozen=True)
class GatedCase:
    dtype: str
    status: GateStatus
    speedup: CaseSpeedup


@dataclass(frozen=True)
class Gate:
    """What `--max-slowdown` found."""

    status: GateStatus
    summary: str
    exit_code: int
    limit_percent: float
    cases: Sequence[GatedCase] = ()


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str  # the result's, or without one `refused` or `unfinished`
    summary: str
    is_kernels_fault: bool = False
    result: AnyResult | None = None
    dtype: str = "task"
    speedups: Sequence[CaseSpeedup] = ()
    gate: Gate | None = None

    @classmethod
    def refusal(cls, name: str, error: Exception) -> "Outcome":
        return cls(name, "refused", str(error))

    @property
    def standing(self) -> str:
        """Its status, unless that is a pass which the gate did not let through."""
        if self.status != "passed" or not self.gate or self.gate.status == "passed":
            return self.status
        return "too_slow" if self.gate.status == "failed" else "not_judged"

    def notes(self) -> list[str]:
        """What a reader needs beside the summary, a line each."""
        if not (result := self.result):
            return []
        if isinstance(result, Comparison):
            lines = [
                f"{each.kernel}: {each.status}. {each.summary or f'Rank {each.rank}.'}"
                for each in result.ranking
            ]
        else:
            lines = [
                f"{each.file}:{each.line}: {each.message}" if each.line else each.message
                for each in result.diagnostics
            ]
        if isinstance(result, Verdict):
            lines += [f"Skipped {each.name}: {each.reason}" for each in result.cases_skipped]
            lines += [f"Limit ({each.code}): {each.message}" for each in result.limits]
        lines += [f"{each.code}: {each.message}" for each in result.warnings]
        if self.status != "passed":  # advice on a pass is for an agent that is still tuning
            lines.append(f"Next: {result.next_step}")
        return [*lines, f"Repeat it with: {result.repro}"]


def change_percent(speedup: float) -> float:
    """How much longer than the baseline the kernel takes. It is negative for a gain."""
    # Rounded, or a speedup of exactly 0.8 could read as a hair over 25%.
    return round(100 * (1 / speedup - 1), 9)


def describe_change(case: CaseSpeedup) -> str:
    if not (case.speedup and case.speedup_low and case.speedup_high):
        return case.why_missing or ""
    change, least, most = map(change_percent, (case.speedup, case.speedup_high, case.speedup_low))
    return (
        f"{change:+.1f}% time ({duration(case.kernel_us)} against {duration(case.baseline_us)}; "
        f"95% interval {least:+.1f}% to {most:+.1f}%)."
    )
