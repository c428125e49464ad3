"""From a request's kernels and baselines, in all their forms, to a job's candidates."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

from .._contracts.errors import RequestError, nearest, quote, shorten, shorten_path
from .._contracts.job import LIBRARY_PREFIX, Candidate, Source
from .._contracts.requests import BuiltInBaseline
from .._contracts.settings import Settings
from .._tasks.checkers import KernelOrigins, checker_of
from .._tasks.formats import definition
from .._tasks.sources import bounds, data_files, git
from .._tasks.sources.resolve import is_source_text
from .saved_sources import SavedSources
from .tasks import FoundTask

_BUILT_IN_BASELINES = get_args(BuiltInBaseline)
_MAX_LABEL_CHARS = 80


class CandidateReader:
    def __init__(
        self, task: FoundTask, kernel_of_run: Callable[[str], Source], saved: SavedSources
    ) -> None:
        self._task, self._checker = task, checker_of(task.source)
        may_read = data_files.for_kernel(
            Settings.read().paths_in("readable"), task.source.files.values()
        )
        self._origins = KernelOrigins(kernel_of_run, saved.name, may_read)

    def of(self, kernels: dict[str, str], baselines: dict[str, str]) -> list[Candidate]:
        own_folders: Sequence[Path] = ()
        if kernels == {"kernel": ""}:
            kernels, own_folders = {"kernel": self._task.own_kernel()}, self._task.lies_in
        elif "" in (*kernels.values(), *baselines.values()):
            raise RequestError("A kernel or baseline is empty. Give a path, or source text.")
        self._origins.current_path = next(filter(_is_path, kernels.values()), None)
        with bounds.allowing(*own_folders):
            candidates = [self._kernel(*each) for each in kernels.items()]
        candidates += [self._baseline(*each) for each in baselines.items()]
        _make_labels_distinct(candidates)
        return candidates

    def of_swaps(self, swaps: Sequence[str], baselines: Sequence[str]) -> list[Candidate]:
        """The model with all of them, and then as it is."""
        sources: dict[str, Source] = {}
        for swap in swaps:
            name, _, kernel = swap.partition("=")
            if not (name := name.strip()).isidentifier() or not kernel.strip():
                raise RequestError(
                    f"Cannot read the swap {quote(swap)}. Write NAME=KERNEL, like "
                    "'RMSNorm=norm.py': a module's class, then a path, run:ID or source text."
                )
            if name in sources:
                raise RequestError(f"There are two swaps for {quote(name)}. Send one at a time.")
            kernel = kernel if is_source_text(kernel) else kernel.strip()
            try:
                source = self._kernel(name, kernel).source
            except RequestError as error:
                raise RequestError(f"In the swap {quote(name)}: {error}") from None
            assert source
            sources[name] = source
        label = shorten(", ".join(sources), _MAX_LABEL_CHARS)
        others = (self._baseline(each, each) for each in dict.fromkeys(["reference", *baselines]))
        return [Candidate(label=label, source=Source.of_swaps(sources)), *others]

    def _baseline(self, label: str, argument: str) -> Candidate:
        is_library = argument.startswith(LIBRARY_PREFIX) and not is_source_text(argument)
        if argument in _BUILT_IN_BASELINES or is_library:
            return self._checker.built_in_baseline(self._task.source, argument)
        try:
            candidate = self._kernel(label, argument)
        except RequestError as error:
            if not argument.replace("-", "_").isidentifier():
                raise RequestError(f"In the baseline: {error}") from None
            guess = nearest(argument, _BUILT_IN_BASELINES) or "reference"
            raise RequestError(
                f"Unknown baseline {quote(argument)}. Did you mean {guess!r}? A baseline is "
                "'reference', 'compile', 'max-autotune', 'library', or any kernel."
            ) from None
        return candidate.model_copy(update={"is_baseline": True})

    def _kernel(self, label: str, argument: str) -> Candidate:
        if argument.isspace():
            raise RequestError("The kernel is empty.")
        source = self._checker.read_kernel(self._task.source, argument, self._origins)
        if (
            source.solution
            and source.solution.passes_destinations
            and self._task.format is not definition
        ):
            raise RequestError(
                f"The solution {quote(source.solution.name)} fills outputs that are passed to it, "
                "so its task must be a definition that declares them."
            )
        if argument and not is_source_text(argument):
            label = shorten_path(argument, _MAX_LABEL_CHARS)
        return Candidate(label=label, source=source)


def _is_path(kernel: str) -> bool:
    is_named = kernel.startswith(("run:", git.PREFIX, LIBRARY_PREFIX))
    return bool(kernel) and not (is_named or is_source_text(kernel))


def _make_labels_distinct(candidates: Sequence[Candidate]) -> None:
    seen: dict[str, int] = {}
    for candidate in candidates:
        seen[candidate.label] = repeats = seen.get(candidate.label, 0) + 1
        if repeats > 1:
            candidate.label += f" ({repeats})"
