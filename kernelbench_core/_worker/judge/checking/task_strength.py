"""Whether a case's trials can tell a right kernel from one that ignores its inputs."""

import torch

from ...task.context import bad_task
from ..comparison.sketch import Sketch, count_non_finite
from ..trial import Trial

# Enough that an answer which is one of two values is seen to vary.
PROBES_BEFORE_CONSTANT = 20


class TaskStrength:
    """Watches the reference's answers go by."""

    def __init__(self) -> None:
        self.is_weak = False  # one answer to the task's own inputs would pass for another
        self.most_non_finite = 0
        self._first: tuple[Sketch, Sketch] | None = None
        self._first_settings: tuple[bytes, ...] = ()
        self._inputs_vary = self._outputs_vary = False

    @property
    def looks_constant(self) -> bool:
        return self._inputs_vary and not self._outputs_vary

    def see_own(self, trial: Trial, *, compare: bool) -> None:
        """Trials to `compare` have one call seed, so that randomness is not taken for variety."""
        answer = trial.answer
        non_finite = count_non_finite(answer.everything.values())
        self.most_non_finite = max(self.most_non_finite, non_finite)
        if non_finite and all(map(_is_all_nan, answer.outputs.values())):
            raise bad_task(f"On {trial.name}, the reference's output is all NaN.")
        if not compare:
            return
        inputs, outputs = Sketch.of(trial.inputs.blocks), Sketch.of(answer.outputs.values())
        if self._first is None:
            self._first, self._first_settings = (inputs, outputs), trial.inputs.skeletons
            return
        self._inputs_vary = (
            not inputs.equals(self._first[0]) or trial.inputs.skeletons != self._first_settings
        )
        self._outputs_vary = not outputs.equals(self._first[1])
        if not self._inputs_vary and trial.reference.problem.is_recorded:
            return
        if not self._inputs_vary:
            trial.context.warn(
                "fixed_inputs",
                "The task draws the same inputs every time, so its own trials repeat one another. "
                "Draw them with torch's generators, and do not seed those.",
            )
        elif not trial.criteria.check and outputs.passes_for(self._first[1], trial.criteria.rule):
            self.is_weak = True
            if answer.gradients:  # a loss barely changes, but no constant has its gradients
                return
            verdict = (
                "A kernel that returns a constant passes."
                if trial.criteria.as_origin or trial.criteria.rule.name != "guarded"
                else "Only the added trials tell a right kernel from a constant."
            )
            trial.context.warn(
                "weak_task",
                "On the task's own inputs the answer barely changes from draw to draw, for this "
                f"tolerance. {verdict} Draw inputs of varied sign and size, or tighten the rule.",
            )

    def see_other(self, trial: Trial) -> None:
        if self._first and not self._outputs_vary:
            self._inputs_vary |= trial.kind == "added"
            self._outputs_vary = not Sketch.of(trial.answer.outputs.values()).equals(self._first[1])


def _is_all_nan(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and bool(tensor.isnan().all())
