"""From a request to a job: sources are read and every name is checked before anything runs."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from .._formats import definition, kernelfoundry
from .._formats.base import Outline
from .._models.errors import RequestError, nearest, quote, suggest
from .._models.job import BuiltInBaseline, Entrant, Job, Method, Setup, Source
from .._models.requests import MAX_SEED, MeasuringRequest, Request
from .._sources import blocks, history
from .._sources.cases import parse_case, swept
from .._sources.documents import is_json
from .._sources.resolve import from_text, is_source_text, read_file, resolve_kernel, to_path
from .runs import Runs
from .tasks import FoundTask, find_task

_BUILT_IN_BASELINES = get_args(BuiltInBaseline)
_MAX_LABEL_CHARS = 80
_DECIDED_BY_A_PACKAGE = {
    "cases",
    "sweep",
    "dtype",
    "tolerance",
    "rtol",
    "backward",
    "time_incorrect",
}


class JobMaker:
    def __init__(self, runs: Runs, saved_sources: Path) -> None:
        self._runs, self._saved_sources = runs, saved_sources

    def make(
        self,
        request: Request,
        kernels: dict[str, str],
        baselines: dict[str, str],
        method: Method | None,
    ) -> Job:
        """`kernels` and `baselines` map a label, used for source text, to each argument."""
        task = find_task(request.task)
        self._saved(task.source, request.task if is_json(request.task) else None)
        outline = task.format.outline(task.source)
        setup = _setup(request, task, outline)
        if kernels == {"kernel": ""}:
            kernels = {"kernel": task.own_kernel()}
        elif "" in (*kernels.values(), *baselines.values()):
            raise RequestError("A kernel or baseline is empty. Give a path, or source text.")
        current = next(filter(_is_path, kernels.values()), None)
        entrants = [self._kernel(setup, *each, current) for each in kernels.items()]
        entrants += [self._baseline(setup, *each, current) for each in baselines.items()]
        _make_labels_distinct(entrants)
        return Job(
            setup=setup,
            entrants=entrants,
            tolerance=request.tolerance,
            rtol=request.rtol,
            backward=request.backward,
            seed=secrets.randbelow(MAX_SEED + 1) if request.seed is None else request.seed,
            timeout_s=request.timeout_s,
            method=method,
            scoring=None if setup.cases else outline.scoring,
        )

    def _baseline(self, setup: Setup, label: str, argument: str, current: str | None) -> Entrant:
        if argument in _BUILT_IN_BASELINES:
            if setup.is_package and argument != "reference":
                raise RequestError(f"A package has no {argument} baseline. Use 'reference'.")
            source = setup.task if setup.is_package else None  # which gets it a fresh runner
            return Entrant.model_validate(
                {"label": argument, "kind": argument, "source": source, "is_baseline": True}
            )
        try:
            entrant = self._kernel(setup, label, argument, current)
        except RequestError as error:
            if not argument.replace("-", "_").isidentifier():
                raise RequestError(f"In the baseline: {error}") from None
            guess = nearest(argument, _BUILT_IN_BASELINES) or "reference"
            raise RequestError(
                f"Unknown baseline {quote(argument)}. Did you mean {guess!r}? A baseline is "
                "'reference', 'compile', 'max-autotune', or any kernel."
            ) from None
        return entrant.model_copy(update={"is_baseline": True})

    def _kernel(self, setup: Setup, label: str, argument: str, current: str | None) -> Entrant:
        if setup.is_package:
            source = self._package_with(setup.task, argument)
            kernelfoundry.variants(source)  # it refuses too many
        else:
            source = self._source(argument, current)
        if (
            source.solution
            and source.solution.passes_destinations
            and setup.format != definition.NAME
        ):
            raise RequestError(
                f"The solution {quote(source.solution.name)} fills outputs that are passed to it, "
                "so its task must be a definition that declares them."
            )
        if argument and not is_source_text(argument):
            is_short = len(argument) <= _MAX_LABEL_CHARS
            label = argument if is_short else "..." + argument[-_MAX_LABEL_CHARS:]
        return Entrant(label=label, source=source)

    def _source(self, argument: str, current: str | None) -> Source:
        if is_source_text(argument):
            source = resolve_kernel(argument)
            return self._saved(source, argument if is_json(argument) else None)
        if argument.startswith("run:"):
            if (source := self._kernel_of_run(argument)).blocks:
                raise RequestError(f"{argument} tested a package, so its kernel fits only one.")
            return source
        if argument.startswith(history.PREFIX):
            return history.resolve_committed(argument, current)
        return resolve_kernel(argument)

    def _package_with(self, package: Source, argument: str) -> Source:
        if not argument:
            return package.model_copy(update={"argument": ""})
        if is_source_text(argument):
            kernel = from_text(argument, "kernel", "")
        elif argument.startswith("run:"):
            earlier = self._kernel_of_run(argument)
            text = blocks.kernel_text(earlier) if earlier.blocks else earlier.text
            kernel = from_text(text, "kernel", "")
        elif argument.startswith(history.PREFIX):
            raise RequestError("For a package, give an earlier kernel as run:ID, a file or text.")
        else:
            path = to_path(argument, "kernel")
            files = {path.name: read_file(path, "kernel")}
            kernel = Source(main=path.name, files=files, argument=str(path))
        return blocks.with_kernel(package, self._saved(kernel))

    def _kernel_of_run(self, argument: str) -> Source:
        kernels = [each for each in self._runs.get(argument).job.entrants if not each.is_baseline]
        if len(kernels) != 1 or kernels[0].source is None:
            raise RequestError(
                f"{argument} had {len(kernels)} kernels, so it does not name one. Use the run_id "
                "of a build_and_test call."
            )
        return kernels[0].source

    def _saved(self, source: Source, document: str | None = None) -> Source:
        """Give source text a file, so that the `repro` command has something to name."""
        if not source.argument:
            text, suffix = (
                (document, ".json") if document else (source.text, Path(source.main).suffix)
            )
            path = self._saved_sources / f"{digest(text)}{suffix}"
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    path.write_text(text, encoding="utf-8")
            except OSError as error:
                raise RequestError(
                    f"Cannot write {path}: {error.strerror}. Free some space, or set "
                    "KERNELBENCH_HOME to another folder."
                ) from None
            source.argument = str(path)
        return source


def _setup(request: Request, task: FoundTask, outline: Outline) -> Setup:
    if task.source.blocks:
        for name in request.model_dump(include=_DECIDED_BY_A_PACKAGE, exclude_defaults=True):
            raise RequestError(f"A package's own tests decide that. Leave out {name}.")
    cases = list(dict.fromkeys(request.cases))
    if isinstance(request, MeasuringRequest) and request.sweep:
        cases = swept(cases, request.sweep)
    parsed, known = list(map(parse_case, cases)), outline.size_names
    for name in (name for case in parsed for name in case):
        if known is not None and name not in known:
            raise RequestError(f"The task has no size {name!r}. {suggest(name, known)}")
    outline.require_valid(parsed)
    return Setup(
        task=task.source,
        format=task.format.NAME,
        cases=cases,
        dtype=request.dtype,
        arch=request.arch,
        build=request.build,
    )


def _is_path(kernel: str) -> bool:
    return bool(kernel) and not (
        is_source_text(kernel) or kernel.startswith(("run:", history.PREFIX))
    )


def _make_labels_distinct(entrants: Sequence[Entrant]) -> None:
    seen: dict[str, int] = {}
    for entrant in entrants:
        seen[entrant.label] = repeats = seen.get(entrant.label, 0) + 1
        if repeats > 1:
            entrant.label += f" ({repeats})"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
