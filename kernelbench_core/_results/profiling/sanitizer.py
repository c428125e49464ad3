"""compute-sanitizer: what to ask it for, and its reports at the lines of the text that was sent."""

import re
from pathlib import Path, PurePosixPath
from typing import Literal, get_args

from ..._build.base import where
from ..._contracts.errors import shorten
from ..._contracts.job import Failure, Source
from ..._contracts.messages.examination import TOOL_LOG, RunTool
from ..._contracts.results import Diagnostic
from ..._tasks.sources import blocks

Check = Literal["memcheck", "racecheck"]
CHECKS: tuple[Check, ...] = get_args(Check)

_MAX_DIAGNOSTICS = 5
_COMMON_FLAGS = (
    f"--log-file {TOOL_LOG} --show-backtrace device --print-limit 200 --report-api-errors no"
)
_FLAGS: dict[Check, str] = {
    # Or an access just past one tensor could land in the next.
    "memcheck": "--padding 512",
    # torch's own kernels draw the inputs, and would take most of the time.
    "racecheck": "--kernel-name-exclude kns=N2at6native",
}
_PLACE = re.compile(r" in (?P<file>[^\s:][^\n:]*):(?P<line>\d+)")
_FAULT = re.compile(r"Invalid |Misaligned|Out-of-range|Illegal instruction|Stack overflow")
_RACE = re.compile(r"(?P<level>Error|Warning): (?=(\(.*?\) )?Race reported)")
_REFUSAL = re.compile(
    r"(?m)^(?:Internal Sanitizer )?Error: (?!process did|Target app|(?:\(.*?\) )?Race rep)(.+)"
)
_REMEDIES: dict[Check, str] = {
    "memcheck": "Bound that access by the tensor's size, with a mask or an `if`, and check its "
    "strides and alignment. Ordinarily it may land in memory that torch holds, and go unseen.",
    "racecheck": "Put a barrier between the two accesses: __syncthreads(), or __syncwarp() within "
    "a warp. A loop needs one before it writes the buffer again, too.",
}


def order(program: Path, check: Check) -> RunTool:
    return RunTool(
        command=[str(program), "--tool", check, *f"{_COMMON_FLAGS} {_FLAGS[check]}".split()],
        environment={
            # Each tensor then has an allocation of its own, and of its exact size.
            "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
            "NV_COMPUTE_SANITIZER_LOCAL_CONNECTION_OVERRIDE": "uds",
        },
    )


def _plain(log: str) -> str:
    return re.sub(r"(?m)^=+ ?", "", log).removeprefix("COMPUTE-SANITIZER\n")


def _reports(text: str) -> list[str]:
    return re.split(r"\n(?=\S)", text)


def _signature(report: str) -> str:
    """The kind of fault and its instruction, without what differs from one process to the next.

    That includes its place, since a kernel that shares its file moves its lines.
    """
    return _PLACE.sub("", re.sub(r"\[\d+ hazards?\]", "", " ".join(report.split("\n")[:2])))


class Reading:
    def __init__(self, log: str, source: Source, control: str = "") -> None:
        """`control` is the log of the same cases without the kernel. Its reports are left out."""
        self._source, self._text = source, _plain(log)
        self._packages_own: list[Diagnostic] = []
        self.lies_in_blocks = True  # every report is in a package's EVOLVE blocks
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []
        theirs = set(map(_signature, _reports(_plain(control))))
        for report in _reports(self._text):
            is_own = _signature(report) not in theirs
            if (race := _RACE.match(report)) and is_own:
                found = self.errors if race["level"] == "Error" else self.warnings
                self._add(found, report[race.end() :])
            elif _FAULT.match(report):
                self._add(self.errors if is_own else self._packages_own, report)

    def failure(self, check: Check, cases: list[str], stopped: Failure | None) -> Failure | None:
        if self.errors:
            first, on_case = self.errors[0], "".join(f" on case {each}" for each in cases[-1:])
            return Failure(
                status="runtime_error",
                summary=f"The sanitizer found a fault{where(first)}{on_case}: {first.message}",
                next_step=_REMEDIES[check],
                diagnostics=self.errors,
            )
        for first in self._packages_own[:1]:  # which ends the process's work on the GPU
            return Failure(
                status="bad_task",
                summary=f"The sanitizer stopped at a fault{where(first)} that the package has "
                f"without the kernel too: {first.message}",
                next_step="Fix its set-up or its reference, or name a benchmark in `cases` that "
                "does not reach the fault.",
                diagnostics=self._packages_own,
            )
        refusal = _REFUSAL.search(self._text)
        cause = refusal[1] if refusal else stopped and stopped.summary
        if not cause:
            return None
        return Failure(
            status="unavailable",
            summary=f"The sanitizer's {check} could not finish: {shorten(cause, 400)}",
            next_step="The log from get_run has its output. It needs a driver and a GPU that "
            "support debugging, and CUDA graphs cannot be captured under it.",
        )

    def _add(self, found: list[Diagnostic], report: str) -> None:
        """A report's places run from the innermost inlined function outwards."""
        lines = [line.strip() for line in report.split("\n") if line.strip()]
        text = " ".join(line for line in lines if not line.startswith(("Device Frame", "Saved")))
        diagnostic = Diagnostic(message=shorten(re.sub(r"\+0x\w+| at 0x\w+", "", text), 500))
        for place in _PLACE.finditer(report):
            if file := self._own_file(place["file"]):
                diagnostic.file, diagnostic.line = file, int(place["line"])
                break
        if not blocks.block_of(self._source, diagnostic):
            self.lies_in_blocks = False
        diagnostic = blocks.as_sent(self._source, diagnostic)
        is_new = all((each.file, each.line) != (diagnostic.file, diagnostic.line) for each in found)
        if is_new and len(found) < _MAX_DIAGNOSTICS:
            found.append(diagnostic)

    def _own_file(self, reported: str) -> str | None:
        def plain(path: str) -> str:
            return re.sub(r"[^\w.-]", "_", PurePosixPath(path).name)  # as it was compiled

        files = (self._source.main, *self._source.files)
        return next((each for each in files if plain(each) == plain(reported)), None)
