"""Finding the outputs for which a task's own tolerance or check would accept garbage."""

import math
from collections.abc import Iterator

import torch

from ...._contracts.errors import shorten
from ...._contracts.tolerance import DEFAULT_RTOL, Rule
from ...._device.current import device
from ...._device.tensors.tiles import as_real, as_rows
from ...reference.answers import Tensors
from ...reference.noise import rms_of
from ...reference.operators import is_discrete
from ..comparison.compare import compare
from ..trial import Trial
from .task_check import objection_to

_MAX_KEPT_BYTES = 256 << 20
_MAX_GUARD_RTOL = 0.25
_MAX_ROWS_WEIGHED = 64
_EXACT = Rule("allclose", rtol=0, atol=0)  # which accepts none


class Decoys:
    """Sees the task's own trials before the kernels do, and fills in the criteria's `guards`."""

    def __init__(self) -> None:
        self._earlier: Tensors | None = None

    def try_on(self, trial: Trial) -> None:
        criteria, context = trial.criteria, trial.context
        if not (criteria.is_declared and criteria.may_be_absolute) or self._earlier == {}:
            return
        if criteria.rule == _EXACT and not criteria.check:
            return
        answers = trial.answer.outputs if criteria.check else trial.answer.everything
        step = f"{trial.name}: decoys"
        for name, answer in answers.items():
            if name in criteria.guards or not answer.numel() or step in context.fatal_trials:
                continue
            context.begin(f"trying decoys on {trial.name}", added_trial=step)
            for words, decoy, is_whole in self._decoys_for(name, answer):
                if not _is_accepted(trial, name, decoy):
                    continue
                guard = _guard_for(criteria.rule, rms_of(answer), is_whole=is_whole)
                if compare(decoy, answer, guard).mismatch:
                    criteria.guards[name] = guard
                    context.warn(
                        "loose_tolerance",
                        f"For {shorten(name, 100)}, {criteria} accepts {words}, so {guard} was "
                        "applied to it as well. Give each output a rule that fits its size.",
                    )
                    break
            device().synchronize()
        context.begin(f"checking {trial.name}")
        is_kept = (
            self._earlier is None and sum(t.nbytes for t in answers.values()) <= _MAX_KEPT_BYTES
        )
        self._earlier = {name: each.clone() for name, each in answers.items()} if is_kept else {}

    def _decoys_for(
        self, name: str, answer: torch.Tensor
    ) -> Iterator[tuple[str, torch.Tensor, bool]]:
        """Each in words, and whether all of it is wrong."""
        if self._earlier is not None:
            if name in self._earlier and self._earlier[name].shape == answer.shape:
                yield "the answer to other inputs", self._earlier[name], True
            return
        yield "all zeros", torch.zeros_like(answer), True
        if not is_discrete(answer.dtype):
            yield "twice the answer", answer * 2, True
            yield "a row of NaNs", _with_a_row_of(math.nan, answer), False
        yield "a row of zeros", _with_a_row_of(0, answer), False


def _with_a_row_of(value: float, answer: torch.Tensor) -> torch.Tensor:
    """The largest of the last rows, since a row that is nearly zero may be taken for it."""
    decoy = answer.clone()
    rows = as_rows(as_real(decoy))[-_MAX_ROWS_WEIGHED:]
    rows[int(rows.float().nan_to_num(0, 0, 0).abs().sum(1).argmax())] = value
    return decoy


def _is_accepted(trial: Trial, name: str, decoy: torch.Tensor) -> bool:
    if trial.criteria.check:
        return not objection_to(trial, trial.answer.outputs | {name: decoy})
    return not compare(decoy, trial.answer.everything[name], trial.criteria.rule).mismatch


def _guard_for(rule: Rule, rms: float, *, is_whole: bool) -> Rule:
    """As much of the declared rule's latitude as makes sense."""
    meant = [DEFAULT_RTOL, rule.rtol, 0 if is_whole or not rms else rule.atol / rms]
    return Rule(rtol=float(f"{min(_MAX_GUARD_RTOL, max(meant)):.2g}"))
