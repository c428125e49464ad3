"""Giving a kernel the reference's weights, and finding out whether it uses them."""

from collections.abc import Callable, Sequence

import torch

from .._models.errors import shorten
from .._models.failures import JobFailed
from .._tensors.bundle import Bundle
from .._tensors.constant_weights import Constants
from .._tensors.weights import weights_of
from .._workers.protocol import Adopted, AdoptWeights, Done, RestoreWeights, Varied, VaryWeights
from .added_trials import AddedTrials
from .conduct import Conduct
from .contestant import Contestant, for_each
from .fault import Fault
from .reference import Reference
from .trial import Trial

_SAME_LAYERS = "Create the same layers as the reference, in the same order."
_IGNORES_A_WEIGHT = (
    "It passed with the weights as they start, and fails once those that start as constants are "
    "random: it leaves out a scale that starts at 1 or a bias that starts at 0. Apply every one. "
    "A KernelBench kernel holds them as parameters of class ModelNew."
)


def copy_weights(trial: Trial, contestant: Contestant) -> bool:
    """Returns whether any differed."""
    weights = weights_of(trial.reference.model)
    if not weights:
        return False
    staged = trial.conduct.exchange.stage(Bundle.pack([weights]))
    adopted = contestant.ask(AdoptWeights(weights=staged), Adopted)
    if adopted.unmatched:
        names = shorten(", ".join(adopted.unmatched), 200)
        message = f"The kernel has nothing shaped like the reference's {names}. {_SAME_LAYERS}"
        contestant.warn("weights_unmatched", message)
    if adopted.copied:
        names = shorten(", ".join(adopted.copied), 200)
        message = f"The kernel drew other values for {names}, so they were copied in."
        contestant.warn("weights_copied", f"{message} {_SAME_LAYERS}")
    contestant.needs_copied_weights = bool(adopted.copied)
    return contestant.needs_copied_weights


def check_other_weights(
    conduct: Conduct,
    reference: Reference,
    added: AddedTrials,
    contestants: Sequence[Contestant],
    attempt: Callable[[Trial, Contestant], Fault | None],
) -> None:
    """One trial in which weights that start as constants are random, on both sides."""
    constants, seed = Constants.of(reference.model), conduct.seed_for("other weights")
    try:
        if constants.parameters:
            reference = reference.with_varied_weights(constants, seed)
        elif reference.is_stateful:
            return
        trial = added.with_other_weights(reference, seed)
    except (JobFailed, torch.OutOfMemoryError):
        conduct.warn("trial_skipped", _unchecked("the reference could not be constructed twice"))
        return
    order = VaryWeights(
        seed=seed,
        parameters=list(constants.parameters.elements()),
        others=list(constants.others.elements()),
    )

    def check(contestant: Contestant) -> None:
        assert trial
        varied = contestant.ask(order, Varied) if constants.parameters else None
        if varied and not varied.built:
            contestant.warn(
                "trial_skipped", _unchecked("the kernel could not be constructed twice")
            )
            return
        if varied and contestant.needs_copied_weights:
            copy_weights(trial, contestant)
        fault = attempt(trial, contestant)
        if fault and not (varied and varied.has_stand_ins):
            contestant.fail(fault.failure(trial, _IGNORES_A_WEIGHT))
        if fault:
            reason = "the kernel holds them in another form than the reference's parameters"
            contestant.warn("trial_skipped", _unchecked(reason))
        contestant.ask(RestoreWeights(), Done)

    if trial:
        for_each(contestants, check)


def _unchecked(reason: str) -> str:
    return f"Weights that start as 0 or 1 were checked only at those values, because {reason}."
