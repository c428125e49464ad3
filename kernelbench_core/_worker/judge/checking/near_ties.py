"""Excusing a kernel that rounds, compares or chooses otherwise where the reference could have."""

import itertools
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

import torch

from ...._device.tensors.settings import private_generator
from ...reference import conservation, sensitivity
from ...reference.answers import Tensors
from ...reference.decisions import Decisions, Margin, Nudge, Retake, RetakeBefore
from ...reference.operators import is_discrete
from ...reference.perturbation import Jitter
from ..comparison.compare import Agreement, count_wrong
from ..trial import Trial

_MAX_NUDGED_ALONE = 4
# A run takes the other of two tied values half of the time.
_BATCHES, _RETAKES_IN_A_BATCH = 12, 4
_FEW_ELEMENTS = 32
_SLOPES = (-1, 1)
_RETAKES_TO_FIND_TIES = 16
# Slopes, and shares of the margin. Where many values lie within all of it, a run that shakes them
# so far seldom repeats a kernel that swapped only the closest two.
_AT_RANDOM = [(0, 1.0), (0, 2.0**-4), (0, 2.0**-8)] * 3
_BATCHES_OF_EARLIER_TIES = [
    [(each, 0.0) for each in _SLOPES] + _AT_RANDOM,
    *[_AT_RANDOM] * _BATCHES,
]

Wrong = dict[str, Agreement]
Judge = Callable[[str], Agreement]


def still_wrong(names: Iterable[str], judge: Judge) -> Wrong:
    return {name: each for name in names if (each := judge(name)).mismatch}


class NearTies:
    def __init__(self, trial: Trial, actual: Tensors, judge: Judge) -> None:
        self._trial, self._actual, self._judge = trial, actual, judge
        self._expected = trial.answer.everything
        self._decisions = Decisions()
        self._steady = trial.answer_aside(mode=self._decisions)
        self._generator = private_generator(trial.context.seed_for("near ties"))
        self._forced: dict[int, torch.Tensor] = {}
        self.settled: set[str] = set()  # indices, which select the right values or are wrong

    @property
    def were_seen(self) -> bool:
        return bool(self._steady and self._decisions.kinds)

    @cached_property
    def shown_choices(self) -> dict[int, torch.Tensor]:
        """The reference's indices, for each choice that one of its outputs holds."""
        return {
            number: choice.indices
            for number, choice in self._decisions.choices.items()
            if any(choice.span_of(each) for each in self._integer_outputs.values())
        }

    def excuse(self, wrong: Wrong) -> Wrong:
        if not self.were_seen:
            return wrong
        if wrong:
            wrong = self._follow_its_choices(wrong)
        if wrong.keys() - self.settled:
            wrong = self._nudge_boundaries(wrong)
        hidden = self._choices - self._forced.keys()  # no output shows their indices
        if hidden and wrong:
            wrong = self._break_ties_by_place(wrong)
        if hidden and wrong.keys() - self.settled:
            wrong = self._break_ties_at_random(wrong, hidden)
        return wrong

    def loses_gradient(self, name: str) -> bool:
        """Any of several tied values may get a gradient, or they may share it, but only once."""
        if not (name in self._trial.answer.gradients and name in self._steady and self._choices):
            return False
        slopes = itertools.chain(_SLOPES, itertools.repeat(0, _RETAKES_TO_FIND_TIES))
        retakes = (self._retaken(self._choices, each).get(name) for each in slopes)
        others = (each for each in retakes if each is not None)
        return conservation.is_broken(self._actual[name], self._steady[name], others)

    @property
    def _choices(self) -> set[int]:
        return {number for number, kind in self._decisions.kinds.items() if kind == "choice"}

    @property
    def _integer_outputs(self) -> Tensors:
        outputs = self._trial.answer.outputs.items()
        return {
            name: each
            for name, each in outputs
            if not (each.is_floating_point() or each.is_complex())
        }

    @cached_property
    def _margins(self) -> dict[int, dict[str, Margin]]:
        """On a grid, comparisons of sums are exact. What is rounded may be got by any route."""

        def measure(*, on_grid: bool) -> dict[int, dict[str, Margin]]:
            moved = Decisions(Jitter(self._trial.step, self._generator, on_grid=on_grid))
            self._trial.answer_aside(mode=moved)
            return self._decisions.margins_against(moved)

        margins = measure(on_grid=False)
        if self._trial.is_on_grid:
            exact, kinds = measure(on_grid=True), self._decisions.kinds
            margins |= {number: exact[number] for number in kinds if kinds[number] == "comparison"}
        return margins

    def _follow_its_choices(self, wrong: Wrong) -> Wrong:
        """Where its indices are right, the reference takes them too, for all that follows."""
        for name, expected in self._integer_outputs.items():
            if name not in wrong:
                continue
            for number, choice in reversed(self._decisions.choices.items()):
                if (span := choice.span_of(expected)) is None:
                    continue
                taken = choice.arranged(self._actual[name], span)
                is_right = self._right_rows(number, taken, span)
                self._forced[number] = forced = choice.indices.clone()
                forced[..., span] = taken.where(is_right, forced[..., span])
                corrected = choice.indices[..., span].where(is_right, taken)
                self._actual[name].copy_(choice.layout.restored(corrected, expected))
                self.settled.add(name)
                break
        if not self._forced:
            return wrong
        self._forgive(wrong, self._retaken(()))
        return still_wrong(wrong, self._judge)

    def _right_rows(self, number: int, taken: torch.Tensor, span: slice) -> torch.Tensor:
        """An earlier choice, like a router's of groups, may set what this one picks from."""
        choice, margin = (
            self._decisions.choices[number],
            self._margins[number].get("self", Margin()),
        )
        is_right = choice.right_rows(taken, span, margin)
        if number == min(self._choices):
            return is_right
        for ways in _BATCHES_OF_EARLIER_TIES:
            before = int(is_right.all(-1).logical_not().sum())
            for slope, share in ways:
                if is_right.all():
                    return is_right
                margins = {
                    earlier: {name: each * share for name, each in operands.items()}
                    for earlier, operands in self._margins.items()
                }
                retake = RetakeBefore(number, margins, self._generator, slope)
                self._trial.answer_aside(mode=retake)
                if retake.choice and retake.choice.values.shape == choice.values.shape:
                    is_right = is_right | retake.choice.right_rows(taken, span, margin)
            if is_right.all(-1).logical_not().sum() >= max(before, _FEW_ELEMENTS):
                break
        return is_right

    def _nudge_boundaries(self, wrong: Wrong) -> Wrong:
        kinds = self._decisions.kinds
        movable = {n: each for n, each in self._margins.items() if each and kinds[n] != "choice"}
        groups = [movable] if movable else []
        if 1 < len(movable) <= _MAX_NUDGED_ALONE:  # one may decide the scale of the next
            groups += [{number: each} for number, each in movable.items()]
        for margins in groups:
            up, down = (self._trial.answer_aside(mode=Nudge(margins, way)) for way in (1, -1))
            for name in (wrong.keys() - self.settled) & up.keys() & down.keys():
                if is_discrete(self._expected[name].dtype):
                    sensitivity.forgive_steps(
                        self._actual[name], self._expected[name], up[name], down[name]
                    )
            self._forgive(wrong, up)
            self._forgive(wrong, down)
            if not (wrong := still_wrong(wrong, self._judge)):
                break
        return wrong

    def _break_ties_by_place(self, wrong: Wrong) -> Wrong:
        """From one end, then the other, as most kernels do."""
        for slope in _SLOPES:
            moved = self._retaken(self._choices, slope)
            for name in wrong.keys() & self.settled & moved.keys():
                # By whole rows, or one index could be taken twice.
                is_same = (self._actual[name] == moved[name]).all(-1, keepdim=True)
                self._actual[name].copy_(self._expected[name].where(is_same, self._actual[name]))
            self._forgive(wrong, moved, by_row=self._trial.is_on_grid)
            wrong = still_wrong(wrong, self._judge)
        return wrong

    def _break_ties_at_random(self, wrong: Wrong, hidden: set[int]) -> Wrong:
        for _ in range(_BATCHES):
            before = count_wrong(wrong.values())
            for moved in map(self._retaken, itertools.repeat(hidden, _RETAKES_IN_A_BATCH)):
                self._forgive(wrong, moved, by_row=self._trial.is_on_grid)
            wrong = still_wrong(wrong, self._judge)
            if not wrong or count_wrong(wrong.values()) >= max(before, _FEW_ELEMENTS):
                break
        return wrong

    def _retaken(self, redrawn: Collection[int], slope: int = 0) -> Tensors:
        forced = {number: each for number, each in self._forced.items() if number not in redrawn}
        retake = Retake(forced, redrawn, self._margins, self._generator, slope)
        return self._trial.answer_aside(mode=retake)

    def _forgive(self, wrong: Wrong, moved: Tensors, *, by_row: bool = False) -> None:
        """Among many ties no run repeats the kernel's choices, so `by_row` takes any in a row."""
        for name in (wrong.keys() - self.settled) & moved.keys() & self._steady.keys():
            tensors = self._actual[name], self._expected[name], self._steady[name], moved[name]
            sensitivity.forgive(*tensors)
            if by_row:
                sensitivity.forgive_moved_rows(*tensors)
