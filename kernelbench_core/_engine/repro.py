"""The command line that repeats a run, and a run's results as rows that each have their own."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from .._contracts.errors import RequestError
from .._contracts.job import Candidate, Job
from .._contracts.requests import SOURCE_ARGUMENTS, AnyRequest, TaskRequest
from .._contracts.results import Row
from .._contracts.runs import Tool
from .._results.verdicts.findings import Findings, JudgedCandidate
from .._results.verdicts.measurements import measure
from .._tasks.sources.cases import case_name, parse_case
from .tasks import stored_name

_WRITTEN_APART = {*SOURCE_ARGUMENTS, "cases", "sweep", "seed"}


@dataclass(frozen=True)
class Command:
    tool: Tool
    request: AnyRequest
    job: Job

    @property
    def verb(self) -> str:
        return "test" if self.tool == "build_and_test" else self.tool.replace("_", "-")

    @property
    def task_name(self) -> str:
        request = self.request
        given = request.task if isinstance(request, TaskRequest) else request.model
        return stored_name(given, self.job.setup.task)

    def __str__(self) -> str:
        return self._written(self.verb, self.job.candidates, self._sizes())

    def rows(self, findings: Findings) -> list[Row]:
        """A baseline has rows only if it was measured, or failed by itself."""
        return [
            row
            for candidate in findings.candidates
            if candidate.estimates
            or not candidate.spec.is_baseline
            or candidate.outcome.failure
            or not findings.kernels
            for row in self._rows_of(findings, candidate)
        ]

    def _rows_of(self, findings: Findings, candidate: JudgedCandidate) -> list[Row]:
        spec, dtype = candidate.spec, self.job.setup.dtype
        baselines = [each.spec for each in findings.baselines[:1]]
        verb, candidates = (
            ("benchmark", [spec]) if spec.is_baseline else (self.verb, [spec, *baselines])
        )
        if self.job.setup.use != "task":  # a model's baseline is timed only beside its swaps
            verb, candidates = self.verb, self.job.candidates
        unmeasured = Row(
            task=self.job.setup.task.argument,
            kernel=" ".join(_arguments(spec)),
            dtype=dtype,
            status=candidate.status,
            device=findings.fields["device"],
            tag=self.request.tag,
            command=self._written(verb, candidates, self._sizes()),
        )
        rows = [
            unmeasured.model_copy(
                update=measured.model_dump(include={*Row.model_fields})
                | {
                    "kernel": measured.kernel if spec.kind == "library" else unmeasured.kernel,
                    "dtype": dtype if dtype != "task" else case.dtype or dtype,
                    "command": self._written(verb, candidates, self._sizes(only=case.name)),
                }
            )
            for case, measured in zip(
                candidate.timed_cases, measure(findings, candidate), strict=True
            )
        ]
        return rows or [unmeasured]

    def _sizes(self, only: str | None = None) -> list[str]:
        """A task's own case may hold values that `--case` cannot name. Then all are repeated."""
        with contextlib.suppress(RequestError):
            if only and case_name(parse_case(only)) == only:
                return ["--case", only]
        words = [word for case in self.request.cases for word in ("--case", case)]
        sweep = getattr(self.request, "sweep", "")
        return [*words, "--sweep", sweep] if sweep else words

    def _written(self, verb: str, candidates: Sequence[Candidate], sizes: list[str]) -> str:
        words = ["kernelbench-mcp", verb, self.job.setup.task.argument]
        words += [word for each in candidates if not each.is_baseline for word in _arguments(each)]
        baselines = [word for each in candidates if each.is_baseline for word in _arguments(each)]
        if baselines != ["reference"]:
            words += [word for baseline in baselines for word in ("--baseline", baseline)]
        words += sizes
        left_out = {*_WRITTEN_APART, "wait_s"}
        for name, value in self.request.model_dump(exclude=left_out, exclude_defaults=True).items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                values = value if isinstance(value, list) else [value]
                words += [word for each in values for word in (f"--{flag}", str(each))]
        return shlex.join([*words, "--seed", str(self.job.seed)])


def _arguments(candidate: Candidate) -> list[str]:
    """None for the kernel that a package holds."""
    if not (candidate.source and candidate.kind == "kernel"):
        return [candidate.built_in_name]
    swaps = [f"{name}={each.argument}" for name, each in candidate.source.swaps.items()]
    return swaps or [candidate.source.argument] * bool(candidate.source.argument)
