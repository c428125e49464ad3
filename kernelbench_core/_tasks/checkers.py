"""What decides whether a kernel is right: the task's reference, or a package's own tests.

This is the server's side of each. The judge has an `Evaluator` under the same name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from .._contracts.errors import RequestError, quote
from .._contracts.job import LIBRARY_PREFIX, Candidate, Job, Outcome, Source
from .._contracts.requests import ProfileRequest, Request, ShipRequest, TuneRequest
from .formats import kernelfoundry, libraries
from .sources import blocks, git
from .sources.cases import MAX_CASE_CHARS, parse_case
from .sources.data_files import MayRead
from .sources.replies import kernel_in, package_kernel_in
from .sources.resolve import from_text, is_source_text, read_file, resolve_kernel, to_path

CheckerName = Literal["judge", "package"]
_DECIDED_BY_TESTS = {"cases", "sweep", "dtype", "tolerance", "rtol", "backward", "time_incorrect"}


@dataclass
class KernelOrigins:
    """Where one request's kernels can come from, beside files."""

    of_run: Callable[[str], Source]
    save: Callable[[Source, str], Source]  # gives source text a file, with the text as it was sent
    may_read: MayRead
    current_path: str | None = None  # what a bare `git:REV` is a version of


class Checker(Protocol):
    name: CheckerName
    calls_kernel: bool  # or else the task holds its kernel, and its own code calls that

    def require_supported(self, request: Request) -> None: ...

    def sizes_in(self, case: str) -> dict[str, Any]:
        """Those of the task's that one of a request's `cases` sets."""

    def case_identity(self, case: str) -> str:
        """Equal for two ways to write a case. Runs are stored under it, so it may not change."""

    def read_kernel(self, task: Source, argument: str, origins: KernelOrigins) -> Source: ...

    def tuned_files(self, sent: Source, tuned: Source) -> dict[str, str]:
        """What to give back of a kernel whose constants were set, by name."""

    def built_in_baseline(self, task: Source, kind: str) -> Candidate: ...

    def identity(self, task: Source, kernel: Source, data: list[str]) -> object:
        """The task apart from its kernel. Runs are stored under it, so it may not change."""

    def lacking_baselines(self, job: Job, outcome: Outcome) -> list[Candidate]:
        """Those that the job must be run again with, before its outcome can stand."""


def checker_of(task: Source) -> Checker:
    return _ByPackage() if task.blocks else _ByReference()


class _ByReference:
    name: CheckerName = "judge"
    calls_kernel = True

    def require_supported(self, request: Request) -> None:
        pass

    def sizes_in(self, case: str) -> dict[str, Any]:
        return parse_case(case)

    def case_identity(self, case: str) -> str:
        return repr(sorted(parse_case(case).items()))

    def read_kernel(self, task: Source, argument: str, origins: KernelOrigins) -> Source:
        if is_source_text(argument):
            source = resolve_kernel(argument, origins.may_read)
            return origins.save(source, kernel_in(argument) if source.solution else "")
        if argument.startswith("run:"):
            if (source := origins.of_run(argument)).blocks:
                raise RequestError(f"{argument} tested a package, so its kernel fits only one.")
            if source.swaps:
                raise RequestError(f"{argument} tested a model. Use a run of one of its kernels.")
            return source
        if argument.startswith(LIBRARY_PREFIX):
            return libraries.as_kernel(libraries.named_in(task, argument))
        if argument.startswith(git.PREFIX):
            return git.resolve_committed(argument, origins.current_path, origins.may_read)
        return resolve_kernel(argument, origins.may_read)

    def tuned_files(self, sent: Source, tuned: Source) -> dict[str, str]:
        return {name: text for name, text in tuned.files.items() if text != sent.files[name]}

    def built_in_baseline(self, task: Source, kind: str) -> Candidate:
        if kind.startswith(LIBRARY_PREFIX):
            name = libraries.named_in(task, kind)
            label = LIBRARY_PREFIX + name
            return Candidate(label=label, kind="library", library=name, is_baseline=True)
        return Candidate.model_validate({"label": kind, "kind": kind, "is_baseline": True})

    def identity(self, task: Source, kernel: Source, data: list[str]) -> object:
        others = [text for name, text in task.files.items() if name not in (task.main, kernel.main)]
        return [task.entry, task.text, sorted(others), data]

    def lacking_baselines(self, job: Job, outcome: Outcome) -> list[Candidate]:
        return []


class _ByPackage:
    name: CheckerName = "package"
    calls_kernel = False

    def require_supported(self, request: Request) -> None:
        if isinstance(request, ShipRequest):
            raise RequestError(
                "A self-testing package has no reference to call outside a kernel's guards. Write "
                "its reference and inputs as a task, and ship the kernel with that."
            )
        chosen = {"cases"} if isinstance(request, ProfileRequest | TuneRequest) else set()
        for name in request.model_dump(include=_DECIDED_BY_TESTS - chosen, exclude_defaults=True):
            raise RequestError(f"A package's own tests decide that. Leave out {name}.")

    def sizes_in(self, case: str) -> dict[str, Any]:
        """None: it chooses among benchmarks, which only a worker can list."""
        if not 0 < len(case.strip()) <= MAX_CASE_CHARS:
            raise RequestError(
                f"Cannot read the case {quote(case)}. Give a benchmark's name or its parameters, "
                f"like 'test_speed' or 'size=1024', in up to {MAX_CASE_CHARS} characters."
            )
        return {}

    def case_identity(self, case: str) -> str:
        return case

    def read_kernel(self, task: Source, argument: str, origins: KernelOrigins) -> Source:
        package = task.model_copy(update={"argument": ""})
        if argument:
            package = blocks.with_kernel(task, origins.save(_block_text(argument, origins), ""))
        kernelfoundry.variants(package)  # it refuses too many
        return package

    def tuned_files(self, sent: Source, tuned: Source) -> dict[str, str]:
        """One file that can be sent as the kernel, so it holds every block."""
        file, *others = {block.file for block in tuned.blocks}
        return {"kernel.txt": blocks.kernel_text(tuned)} if others else {file: tuned.files[file]}

    def built_in_baseline(self, task: Source, kind: str) -> Candidate:
        """With the package as its source, the reference gets a fresh runner."""
        if kind != "reference":
            raise RequestError(f"A package has no {kind} baseline. Use 'reference'.")
        return Candidate(label=kind, kind="reference", source=task, is_baseline=True)

    def identity(self, task: Source, kernel: Source, data: list[str]) -> object:
        return [blocks.outside_blocks(task), data] if data else blocks.outside_blocks(task)

    def lacking_baselines(self, job: Job, outcome: Outcome) -> list[Candidate]:
        """Only the reference can show which tests must run, and which outputs must change."""
        has_reference = any(each.kind == "reference" for each in job.candidates)
        if has_reference or not any(each.needs_reference for each in outcome.candidates):
            return []
        return [self.built_in_baseline(job.setup.task, "reference")]


def _block_text(argument: str, origins: KernelOrigins) -> Source:
    if is_source_text(argument):
        return from_text(argument, "kernel", "", package_kernel_in)
    if argument.startswith("run:"):
        return from_text(blocks.kernel_text(origins.of_run(argument)), "kernel", "")
    if argument.startswith(git.PREFIX):
        raise RequestError("For a package, give an earlier kernel as run:ID, a file or text.")
    path = to_path(argument, "kernel")
    files = {path.name: read_file(path, "kernel", package_kernel_in)}
    return Source(main=path.name, files=files, argument=str(path))
