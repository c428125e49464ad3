"""A job on a task, after which the calls that its kernel passed are described."""

import contextlib
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from ...._contracts.failures import JobFailed, Unshippable
from ...._contracts.job import CaseOutcome, Outcome
from ...._contracts.shipping import Coverage
from ...._device.current import device
from ...._device.tensors.bundle import Bundle
from ..by_reference import ByReference, PassedCase
from ..candidate import Dropped, RemoteCandidate
from ..context import JudgeContext
from ..limits.probing import Prober
from ..limits.sizes import draw_at, lengths_among
from ..trial import Trial
from .calls import CallDescriber
from .interfaces import Function, interface_of
from .ranges import Explorer, Finding, Sizes

_GROWTHS = (4, 2)  # how many times its own a size is probed up to, if there is room
_ROOM_SHARE = 1 / 64  # of the memory, for the inputs with every size at its most


class CoverFinder(ByReference):
    """What a task's and a model's have in common."""

    def __init__(self, context: JudgeContext, candidates: list[RemoteCandidate]) -> None:
        super().__init__(context, candidates)
        self._coverage = Coverage()

    def complete(self, outcome: Outcome) -> None:
        super().complete(outcome)
        outcome.coverage = self._coverage

    def _cases_to_cover(self) -> Iterator[tuple[PassedCase, bool]]:
        """With whether to vary its sizes. That is done for one, which comes first."""
        ordered = sorted(self._passed, key=lambda each: (not each.case.timed, -each.size_bytes))
        for passed in ordered:
            self._context.begin(f"finding guards for case {passed.case.name}")
            self._kernels[0].case = CaseOutcome(name=passed.case.name)
            yield passed, passed is ordered[0]

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        with contextlib.suppress(Dropped):
            try:
                yield
            except Unshippable as error:
                self._kernels[0].fail(error.failure)


class TaskCoverFinder(CoverFinder):
    def _probe_limits(self, kernel: RemoteCandidate, floats: torch.dtype | None) -> None:
        super()._probe_limits(kernel, floats)
        with self._refusing():
            for passed, varies in self._cases_to_cover():
                self._cover(kernel, passed, floats, varies=varies)

    def _cover(
        self,
        kernel: RemoteCandidate,
        passed: PassedCase,
        floats: torch.dtype | None,
        *,
        varies: bool,
    ) -> None:
        context, case = self._context, passed.case.name
        kernel.needs_copied_weights = passed.needs_copied_weights
        own, seed = self._own_trial(passed, floats)
        describer = CallDescriber(own, Prober(own, seed, case, kernel, passed.order), kernel)
        count = len(own.inputs.skeletons)
        interface, function = interface_of(context.job.setup, case, own.reference, count)
        if (self._coverage.interface or interface) != interface:
            raise Unshippable("its cases have different weights. Ship each of them alone")
        self._coverage.interface = interface
        error = next(each for each in kernel.outcome.cases if each.name == case).relative_rms_error
        call = describer.describe(case, function, describer.binding(function), error)
        general = None
        if varies:
            general = self._explorer(case, own, function, describer, floats).generalise(
                case, call.form
            )
        self._coverage.covers.append(call.cover(general))

    def _explorer(
        self,
        case: str,
        own: Trial,
        function: Function,
        describer: CallDescriber,
        floats: torch.dtype | None,
    ) -> Explorer[str]:
        """Of the case's lengths, and of its arguments that are floats."""
        context = self._context
        lengths = lengths_among(context, case, own.inputs)
        given = enumerate(zip(function.positions, own.inputs.unpack(), strict=True))
        numbers = {
            name: (at, value)
            for at, (name, value) in given
            if type(value) is float and 0 < abs(value) < torch.inf and name not in lengths
        }

        def attempt(changes: Sizes) -> Mapping[str, Finding]:
            with contextlib.suppress(JobFailed, torch.OutOfMemoryError):
                resized = {name: int(each) for name, each in changes.items() if name in lengths}
                inputs = draw_at(context, case, resized, floats) if resized else own.inputs
                others = {numbers[name][0]: changes[name] for name in changes.keys() - resized}
                words = ", ".join(f"{name}={each:.12g}" for name, each in changes.items())
                if found := describer.finding(function, words, _with_numbers(inputs, others)):
                    return {case: found}
            return {}

        sizes = lengths | {name: value for name, (_, value) in numbers.items()}
        room = _ROOM_SHARE * device().total_bytes() / max(1, own.inputs.size_bytes)
        growth = next((each for each in _GROWTHS if each ** len(lengths) <= room), 1)
        return Explorer(sizes, attempt, growth, context.seed_for("ranges"))


def _with_numbers(inputs: Bundle, numbers: Mapping[int, float]) -> Bundle:
    skeletons = enumerate(inputs.skeletons)
    changed = (pickle.dumps(numbers[at]) if at in numbers else each for at, each in skeletons)
    return replace(inputs, skeletons=tuple(changed))
