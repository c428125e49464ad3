"""Mismatches that are not the kernel's fault. All of this runs only once one has been found."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...._contracts.tolerance import Rule
from ...._device.tensors.settings import private_generator
from ...._device.tensors.tiles import as_real, as_rows
from ...._device.tensors.values import is_wide_float
from ...reference import sensitivity
from ...reference.answers import Tensors
from ...reference.decisions import Retake
from ...reference.operators import is_discrete
from ...reference.perturbation import Float32Jitter, Jitter, jitter
from ...task.context import bad_task
from ..comparison.compare import compare, count_wrong
from ..trial import Trial
from .near_ties import Judge, NearTies, Wrong, still_wrong

# A move crosses a given near tie about one time in three, so this many miss one in 20,000.
_BATCHES, _MOVES_IN_A_BATCH = 6, 4
_FEW_ELEMENTS, _FEW_ROWS = 16, 8
_LARGE = 2.0**20
_CANCELLED_SHARE = 2.0**-13  # of the peak on the task's own inputs, where the answer is all zeros


def apply_allowances(trial: Trial, actual: Tensors, wrong: Wrong, judge: Judge) -> Wrong:
    """What is left of `wrong`. Allowed elements of `actual` are corrected on the way."""
    criteria, is_added = trial.criteria, trial.kind == "added"
    if criteria.as_origin:
        return wrong
    near_ties = NearTies(trial, actual, judge)
    if lost := {name: each for name, each in wrong.items() if near_ties.loses_gradient(name)}:
        return lost
    if trial.has_planted_nan:
        wrong = _beyond_masked_nans(trial, actual, wrong, judge)
    if is_added:
        wrong = _beyond_exact_values(trial, actual, wrong, judge)
    wrong = near_ties.excuse(wrong)
    lenient = {
        name
        for name in wrong
        if is_added or criteria.rule.name == "guarded" or name in criteria.guards
    }
    noise = _only_noise(trial, {name: actual[name] for name in lenient})
    wrong = {name: each for name, each in wrong.items() if name not in noise}
    if is_added and wrong and _hides_nonsense(trial):
        # Where the NaN is ours, the floats still show whether the kernel passes it on.
        floats = {name: each for name, each in wrong.items() if is_wide_float(actual[name])}
        wrong = floats if trial.has_planted_nan else {}
    if not is_added and all(each in lenient and _has_few_rows(actual[each]) for each in wrong):
        # Their measured noise is a few draws, which may all have been lucky.
        wrong = _beyond_sensitivity(trial, actual, wrong, judge, _reordered_answer)

    def may_be_sensitive(name: str) -> bool:
        if name in near_ties.settled or name not in lenient:
            return False
        if is_added or name in trial.answer.gradients:
            return True
        # Outputs on the task's own inputs answer to the tolerance alone, unless they are rounded
        # where that cannot be seen.
        return is_discrete(actual[name].dtype) and not near_ties.were_seen

    strict = {name: each for name, each in wrong.items() if not may_be_sensitive(name)}
    # Wrong indices are the cause of whatever else is wrong, so they are what is reported.
    strict = {name: strict[name] for name in strict.keys() & near_ties.settled} or strict
    moved_answer = partial(_moved_answer, near_ties)
    return strict or _beyond_sensitivity(trial, actual, wrong, judge, moved_answer)


def _has_few_rows(output: torch.Tensor) -> bool:
    return is_wide_float(output) and len(as_rows(as_real(output))) <= _FEW_ROWS


def _beyond_masked_nans(trial: Trial, actual: Tensors, wrong: Wrong, judge: Judge) -> Wrong:
    """A reference that masks by multiplying with 0 spreads a NaN further than a kernel need."""

    def answer_with(sign: int) -> Tensors:
        def replaced(block: torch.Tensor) -> torch.Tensor:
            if not is_wide_float(block):
                return block.clone()
            large = min(_LARGE, torch.finfo(block.dtype).max ** 0.5)
            return block.masked_fill(block.isnan(), sign * large)

        return trial.answer_aside(replaced)

    low, zero, high = map(answer_with, (-1, 0, 1))
    for name in wrong.keys() & low.keys() & zero.keys() & high.keys():
        if is_wide_float(expected := trial.answer.everything[name]):
            is_unmoved = (low[name] == zero[name]) & (zero[name] == high[name])
            is_spared = expected.isnan() & is_unmoved & actual[name].isfinite()
            actual[name].masked_fill_(is_spared, torch.nan)
    return still_wrong(wrong, judge)


def _beyond_exact_values(trial: Trial, actual: Tensors, wrong: Wrong, judge: Judge) -> Wrong:
    """An added trial can land on a kink, or cancel to zero, which the task's own draws do not."""
    left = dict(wrong)
    for name in wrong:
        expected = trial.answer.everything[name]
        if (trial.is_on_grid or trial.has_loose_gradients) and name in trial.answer.gradients:
            # At a kink, any slope between those on either side is a gradient.
            sensitivity.forgive_finite(actual[name], expected)
        elif is_wide_float(expected) and not expected.any():
            noise = _CANCELLED_SHARE * trial.criteria.own_peaks.get(name, 0)
            actual[name].masked_fill_(actual[name].abs() <= noise, 0)
        else:
            continue
        left[name] = judge(name)
    return {name: each for name, each in left.items() if each.mismatch}


def _beyond_sensitivity(
    trial: Trial,
    actual: Tensors,
    wrong: Wrong,
    judge: Judge,
    other_answer: Callable[[Trial, torch.Generator], Tensors],
) -> Wrong:
    if not wrong:
        return {}
    steady, numbers, is_added = trial.answer_aside(), itertools.count(), trial.kind == "added"
    for _ in range(_BATCHES):
        before = count_wrong(wrong.values())
        for number in itertools.islice(numbers, _MOVES_IN_A_BATCH):
            moved = other_answer(trial, private_generator(trial.context.seed_for("jitter", number)))
            for name in wrong.keys() & steady.keys() & moved.keys():
                expected = trial.answer.everything[name]
                if is_added and _is_ill_conditioned(steady[name], moved[name]):
                    sensitivity.forgive_finite(actual[name], expected)
                sensitivity.forgive(
                    actual[name], expected, steady[name], moved[name], by_row=is_added
                )
            del moved
            if not (wrong := still_wrong(wrong, judge)):
                return {}
        if count_wrong(wrong.values()) > max(_FEW_ELEMENTS, 0.75 * before):
            break
    return wrong


def _reordered_answer(trial: Trial, generator: torch.Generator) -> Tensors:
    return trial.answer_aside(mode=Float32Jitter(generator))


def _moved_answer(near_ties: NearTies, trial: Trial, generator: torch.Generator) -> Tensors:
    change = None if trial.is_on_grid else partial(jitter, step=trial.step, generator=generator)
    if trial.kind != "added":
        return trial.answer_aside(change)
    within = Jitter(trial.step, generator, on_grid=trial.is_on_grid)
    # The kernel's indices show what it chose, so a move by another choice would excuse too much.
    held = near_ties.shown_choices
    mode = Retake(held, (), {}, generator, jitter=within) if held else within
    return trial.answer_aside(change, mode) or trial.answer_aside(change)


def _is_ill_conditioned(steady: torch.Tensor, moved: torch.Tensor) -> bool:
    return is_wide_float(steady) and sensitivity.is_mostly_noise(steady, moved)


def _only_noise(trial: Trial, actual: Tensors) -> set[str]:
    """Where the reference's own result is rounding error, and the kernel's no worse."""
    expected = trial.answer.everything
    noisy = [
        name
        for name in actual
        if is_wide_float(expected[name])
        and name in trial.precise
        and sensitivity.is_mostly_noise(expected[name], trial.precise[name])
    ]
    if not noisy:
        return set()
    again = trial.answer_aside()
    first, output = next(iter(trial.answer.outputs.items()))
    if first not in again or compare(again[first], output, Rule()).mismatch:
        return set()  # it is the reference's state that the float64 run differs by
    is_alone = len(trial.answer.outputs) == 1 and not trial.criteria.guards
    if trial.kind == "own" and is_alone and first in noisy:
        raise bad_task(
            f"The reference's {first} is rounding noise: it is over 20% away from its own result "
            "in float64. Only the same operations in the same order can match it."
        )
    return {
        name
        for name in noisy
        if sensitivity.is_as_noisy(actual[name], expected[name], trial.precise[name])
    }


def _hides_nonsense(trial: Trial) -> bool:
    """An integer output cannot show that the reference was out of its range on the way to it."""
    if all(each.is_floating_point() for each in trial.answer.outputs.values()):
        return False
    with _NonsenseWatch() as watch:
        trial.answer_aside()
    return bool(watch.saw_nonsense)


class _NonsenseWatch(TorchFunctionMode):
    """Looks for a NaN, or a cast to an integer type that cannot hold the values."""

    saw_nonsense = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if not torch.is_tensor(result) or not result.numel() or "empty" in name:
            return result
        if result.is_floating_point():
            self.saw_nonsense |= bool(result.isnan().any())
        elif name in ("to", "type", "char", "byte", "short") and result.dtype != torch.bool:
            self.saw_nonsense |= bool(((result.double() - args[0].double()).abs() >= 1).any())
        return result
