"""From what the judge found of each variant, to the calls that a package gives to a kernel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from .._contracts.failures import Unshippable
from .._contracts.job import Failure, Job, Outcome, Source
from .._contracts.results import Limit
from .._contracts.shipping import EXTREME_INPUTS, Cover, Coverage, Interface, Variant
from .._results.verdicts.findings import Findings

_GUARDED = ("alignment", "sizes", "strides")
_TASK_WARNINGS = {
    "random_reference": "its reference draws random numbers, which no operator can repeat. Pass "
    "them in as inputs",
    "stateful_reference": "its reference keeps state outside its tensors. Keep that in buffers, or "
    "pass it in as an input",
}


@dataclass(frozen=True)
class Checked:
    """A variant that has passed."""

    variant: Variant
    job: Job
    outcome: Outcome

    @property
    def source(self) -> Source:
        source = self.job.candidates[0].source
        assert source
        return source

    @property
    def coverage(self) -> Coverage:
        return self.outcome.coverage or Coverage()

    @cached_property
    def cases(self) -> dict[str, bool]:
        """Whether each was timed."""
        return {each.name: bool(each.timing) for each in self.outcome.candidates[0].cases}

    @cached_property
    def slower_cases(self) -> dict[str, float]:
        kernel, reference = Findings(self.job, self.outcome, {}, {}).candidates
        return kernel.slower_cases(reference)

    @property
    def limits(self) -> list[Limit]:
        own = self.outcome.candidates[0]
        extreme = (each for each in own.warnings if each.code == EXTREME_INPUTS)
        return [
            *own.limits,
            *(Limit(code=EXTREME_INPUTS, message=each.message, input="") for each in extreme),
        ]

    def can_guard(self, limit: Limit) -> bool:
        if limit.code == "scalar_arguments":
            return not any(each.has_tensor_scalar for each in self.coverage.covers)
        return limit.code in _GUARDED


@dataclass(frozen=True)
class Route:
    """One guard, and the kernel behind it."""

    cover: Cover
    checked: Checked
    elements: tuple[int, float] | None = None  # beyond which another case is the nearer

    @property
    def words(self) -> str:
        if not self.elements:
            return self.cover.words
        least, most = self.elements
        bounds = [f"at least {least:,}"] * bool(least) + [f"at most {most:,}"] * (most < math.inf)
        return f"{self.cover.words}; {' and '.join(bounds)} elements in all"


class Plan:
    def __init__(self, checked: Sequence[Checked]) -> None:
        self.checked = checked
        # A guard for one size goes first, since that very size was timed.
        self.routes = sorted(self._routes(), key=lambda each: bool(each.cover.sizes))

    @property
    def interface(self) -> Interface | None:
        """None for a model."""
        return self.checked[0].coverage.interface

    @property
    def unguarded(self) -> list[Limit]:
        found = (one for each in self.checked for one in each.limits if not each.can_guard(one))
        return list({each.code: each for each in found}.values())

    @property
    def guarded(self) -> list[Limit]:
        found = (one for each in self.checked for one in each.limits if each.can_guard(one))
        return list({each.code: each for each in found}.values())

    @property
    def slower_cases(self) -> list[str]:
        has_several = len({each.variant.dtype for each in self.checked}) > 1
        return [
            f"{case}{f' in {each.variant.dtype}' * has_several}"
            for each in self.checked
            for case in each.slower_cases
            if self._serves(each, case)
        ]

    def objection(self, accepted: Sequence[str]) -> Failure | None:
        for checked in self.checked:
            codes = {each.code for each in checked.outcome.warnings} & _TASK_WARNINGS.keys()
            is_task = checked.job.setup.use == "task"
            if is_task and ("random_reference" in codes or (codes and not checked.coverage.covers)):
                return Unshippable(_TASK_WARNINGS[min(codes)]).failure
            if not checked.coverage.covers:
                return Unshippable("no case could be run again. See `warnings`").failure
        return objection_to([each for each in self.unguarded if each.code not in accepted])

    def _serves(self, checked: Checked, case: str) -> bool:
        """In each dtype, a case belongs to the variant that was tuned for it, or else the first."""
        first, *tuned = self._alike(checked)
        return checked is next((each for each in tuned if case in each.cases), first)

    def _alike(self, checked: Checked) -> list[Checked]:
        return [each for each in self.checked if each.variant.dtype == checked.variant.dtype]

    def _routes(self) -> Iterator[Route]:
        for checked in self.checked:
            for cover in checked.coverage.covers:
                if self._serves(checked, cover.case) and cover.case not in checked.slower_cases:
                    yield self._widest(checked, cover)

    def _widest(self, checked: Checked, cover: Cover) -> Route:
        """A size that was not timed goes the way of the nearest one that was."""
        own, others = cover.elements, set(self._sizes_going_elsewhere(checked, cover))
        if not cover.around or own in others:
            return Route(cover, checked)
        least = max((math.isqrt(each * own) + 1 for each in others if each < own), default=0)
        most = min((math.isqrt(each * own) for each in others if each > own), default=math.inf)
        around = cover.model_copy(update=dict(cover.around))
        return Route(around, checked, (least, most) if others else None)

    def _sizes_going_elsewhere(self, checked: Checked, cover: Cover) -> Iterator[int]:
        """The elements of timed calls that go to the reference, or to other constants."""
        for other in self._alike(checked):
            is_same = other.variant.configuration == checked.variant.configuration
            for each in other.coverage.covers:
                is_rival = each.modules == cover.modules and other.cases[each.case]
                goes_elsewhere = not is_same or each.case in other.slower_cases
                if is_rival and goes_elsewhere and self._serves(other, each.case):
                    yield each.elements


def objection_to(limits: Sequence[Limit]) -> Failure | None:
    if stream := next((each for each in limits if each.code == "default_stream"), None):
        what, _, advice = stream.message.partition(". ")
        return Failure(status="rejected", summary=f"Nothing was shipped. {what}.", next_step=advice)
    if not limits:
        return None
    codes = [each.code for each in limits]
    return Failure(
        status="rejected",
        summary=f"Nothing was shipped: it passed its task, but no guard can see the values behind "
        f"its `limits` ({', '.join(codes)}). {limits[0].message}",
        next_step=f"Mend that. Or, if such inputs cannot occur, send accept={codes}, and the "
        "package's README will say so.",
    )
