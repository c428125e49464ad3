"""A candidate, loaded into this process beside its task."""

import contextlib
import os
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import torch

from ..._build import languages, missing_features
from ..._build.base import BuildContext, CaseTooLarge
from ..._contracts.job import BuildNotes, Candidate, Failure, Setup, Source
from ..._contracts.messages.protocol import Failed
from ..._device.current import device
from ..._device.tensors.settings import seed_for_import, set_precision
from ..._tasks.formats import libraries, load_task
from ..._tasks.formats.base import BindingError, Case, Problem
from ..._tasks.sources.importing import Checkout
from ..task import models
from ..task.unloading import TASK_FOLDER
from .entry_point import import_kernel
from .swaps import swap_in

KERNEL_FOLDER = "kernel"
# CUDA graphs would copy every input first, and the gate already keeps launches off the clock.
_COMPILE_MODES = {
    "compile": "default",
    "max-autotune": "max-autotune-no-cudagraphs",
    "library": "default",  # where none is installed and right
}
_REFUSED_WITH_RED_ZONES = ("not resizable", "no rule registered")  # torch's words


class LoadedCandidate:
    checkout: Checkout  # of the code to blame for an error
    cases: list[Case]
    problem: Problem
    floats: torch.dtype | None
    entry: Callable[..., Any]  # as its file has it, where `kernel` takes the task's arguments

    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self._case: int | None = None
        self.spec = Candidate(label="")
        self.kernel: Callable[..., Any] | None = None
        self.swaps: dict[str, Callable[..., Any]] = {}  # a model's kernels, by class

    def load_task(self, setup: Setup, open_data: Callable[[str], BinaryIO] | None = None) -> None:
        self._begin(setup, Checkout(setup.task, self._context.scratch / TASK_FOLDER, open_data))
        seed_for_import()
        self.cases = load_task(setup, self.checkout)
        self.turn_to(0)

    def check_out_package(
        self, setup: Setup, candidate: Candidate, open_data: Callable[[str], BinaryIO] | None
    ) -> None:
        assert candidate.source
        folder = self._context.scratch / KERNEL_FOLDER
        self._begin(setup, Checkout(candidate.source, folder, open_data))
        self.checkout.copy_data()
        languages.expect(self._context, candidate.source)

    def load(self, candidate: Candidate, folder: str = KERNEL_FOLDER) -> None:
        """It takes the place of any earlier one, which must have had another `folder`."""
        context, self.spec, self.kernel = self._context, candidate, None
        if not candidate.source:
            return
        del context.checkouts[1:]
        context.notes = BuildNotes()  # what the task built is not the kernel's
        languages.expect(context, candidate.source)
        if candidate.changes_model:
            self._check_out(candidate.source, folder)
            self.entry = import_kernel(self.checkout, self.problem, self._task.source)
            return
        for name, source in candidate.source.swaps.items():
            self._check_out(source, f"{folder}_{name}")
            seed_for_import()
            self.swaps[name] = import_kernel(self.checkout, self.problem, self._task.source)
        if not self.swaps:
            self._check_out(candidate.source, folder)
            self._import_kernel()

    def turn_to(self, case: int) -> None:
        if case != self._case:
            seed_for_import()
            self._case, self.problem = case, self.cases[case].open(self.floats)
            if self.kernel and self.problem.shared_globals:  # it may have built the sizes in
                self._import_kernel()
            elif self.kernel:
                self._adapt_kernel()

    def construct(
        self, weights_seed: int, *, on_host: bool, library: str | None = None
    ) -> Callable[..., Any]:
        target = self.kernel or self.problem.reference
        if library:
            target = self._adapted(libraries.with_one_set_up(self.problem.libraries[library]))
        build = partial(models.construct, target, self.problem, weights_seed, floats=self.floats)
        try:
            model = build(on_host=on_host)
        except Exception:
            if on_host or not device().is_gpu:
                raise
            # It cannot be built on the device. The judge copies weights in if they then differ.
            model = build(on_host=True)
        if self.swaps:
            swap_in(model, self.swaps)
        if self.spec.changes_model:
            self.entry(model)
        if not library and (mode := _COMPILE_MODES.get(self.spec.kind)):
            torch.compiler.reset()  # after eight sizes, it would silently stop compiling
            model = torch.compile(model, dynamic=False, mode=mode)
        return model

    def construct_with(self, entry: Callable[..., Any], *, on_host: bool) -> Callable[..., Any]:
        """With another function in the place of its entry point."""
        target = self._adapted(entry)
        return models.construct(target, self.problem, 0, on_host=on_host, floats=self.floats)

    def failed(self, error: BaseException, *, loading: bool) -> Failed:
        if isinstance(error, CaseTooLarge):
            return Failed(failure=error.failure, cause="case_too_large")
        if isinstance(error, BindingError):
            failure = Failure(status="build_error", summary=str(error), next_step=error.remedy)
            return Failed(failure=failure)
        if isinstance(error, ModuleNotFoundError) and self.spec.is_library:
            summary = f"The module {error.name} is not installed."
            remedy = "Install it in the server's environment."
            return Failed(failure=Failure(status="unavailable", summary=summary, next_step=remedy))
        context = self._context
        if not context.prebuilding:
            traceback.print_exception(error)
        if self.swaps and not loading:
            blamed = (each for each in context.checkouts[1:] if each.diagnose(error).line)
            self.checkout = next(blamed, self.checkout)
        failure = languages.explain(
            error, self.checkout, loading=loading, has_gpu=context.has_gpu, arch=context.arch
        )
        if self.kernel and isinstance(error, TypeError) and not self.checkout.diagnose(error).line:
            name = getattr(self.kernel, "__name__", "the first name found")
            failure.next_step = (
                f"The entry point is {name}. It must take the task's arguments; get_task has "
                "the calling convention."
            )
        if isinstance(error, torch.OutOfMemoryError):
            return Failed(failure=failure, cause="out_of_memory")
        if any(each in str(error) for each in _REFUSED_WITH_RED_ZONES):
            return Failed(failure=failure, cause="red_zones")
        by_compiler = error is context.failed_build or not loading
        is_refused = failure.status == "build_error" or failure.next_step == missing_features.ADVICE
        return Failed(failure=failure, cause="compiler" if is_refused and by_compiler else None)

    def _adapted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        adapt = self.problem.adapt
        return adapt(function, self.checkout.source, lambda _: None) if adapt else function

    def _begin(self, setup: Setup, checkout: Checkout) -> None:
        self.floats = set_precision(setup.dtype)
        device().steady_allocator()
        self.checkout = checkout.write()
        self._context.begin(setup, checkout)

    @property
    def _task(self) -> Checkout:
        return self._context.checkouts[0]

    def _check_out(self, source: Source, folder: str) -> None:
        self.checkout = self._task.joined_by(source, self._context.scratch / folder)
        self._context.checkouts.append(self.checkout)
        os.chdir(self.checkout.path.parent)
        for file in map(self._task.root.joinpath, self._task.source.data):  # as if beside it too
            with contextlib.suppress(OSError, ValueError):
                link = self.checkout.path.parent / file.relative_to(self._task.path.parent)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.resolve(strict=True))

    def _import_kernel(self) -> None:
        seed_for_import()
        self.kernel = self.entry = import_kernel(self.checkout, self.problem, self._task.source)
        self._adapt_kernel()

    def _adapt_kernel(self) -> None:
        def report(binding: str) -> None:
            self._context.note(BuildNotes(binding=binding))

        if self.problem.adapt:
            self.kernel = self.problem.adapt(self.entry, self.checkout.source, report)
