"""Giving a kernel the reference's weights, and finding out whether it uses them."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from ...._contracts.errors import shorten
from ...._contracts.failures import JobFailed
from ...._contracts.messages.protocol import (
    Adopted,
    AdoptWeights,
    Done,
    RestoreWeights,
    Varied,
    VaryWeights,
)
from ...._device.tensors.bundle import Bundle
from ...._device.tensors.constant_weights import Constants
from ...._device.tensors.settings import private_generator
from ...._device.tensors.weights import buffers_of, checkpoint_of, other_tensors_of, weights_of
from ...reference.answers import Tensors
from ...reference.variations import is_table
from ..candidate import RemoteCandidate, for_each
from ..context import JudgeContext
from ..trial import Trial
from .added_trials import AddedTrials
from .fault import Fault
from .inspection import attempt
from .sound_trials import SoundTrials

_SAME_LAYERS = "Create the same layers as the reference, in the same order."
_NOT_A_WEIGHT = "If a buffer of the task is never loaded, register it with persistent=False."
_IGNORES_A_WEIGHT = (
    "It passed with the weights as they start, and fails once those that start as constants are "
    "random: it leaves out or misuses a scale that starts at 1 or a bias that starts at 0. Apply "
    "every one. A KernelBench kernel holds them as parameters or buffers of class ModelNew. If an "
    "input of ones is a mask, name it in the task's KEEP_RANGE."
)
_IGNORES_A_TABLE = (
    "It holds the reference's buffers, but is right only for the values that they start with. "
    f"Read them on each call. {_NOT_A_WEIGHT}"
)
_CONFUSES_WEIGHTS = (
    "It is right only while weights of one size are equal, as they are at the start: it uses one "
    "layer's scale or bias in place of another's."
)


def copy_weights(trial: Trial, candidate: RemoteCandidate, *, afresh: bool = False) -> bool:
    """As they were before the trial's call. Returns whether any differed."""
    model = trial.answer.model_before
    if not checkpoint_of(model):
        return False
    adopted = _hand_over(trial, candidate, weights_of(model), buffers_of(model), afresh=afresh)
    if adopted.unmatched:
        names = shorten(", ".join(adopted.unmatched), 200)
        message = f"The kernel has nothing shaped like the reference's {names}. {_SAME_LAYERS}"
        candidate.warn("weights_unmatched", message)
    if adopted.copied:
        names = shorten(", ".join(adopted.copied), 200)
        message = f"The kernel had other values for {names}, so the reference's were copied in."
        candidate.warn("weights_copied", message)
    candidate.needs_copied_weights |= bool(adopted.copied)
    return bool(adopted.copied)


def check_other_weights(
    context: JudgeContext,
    added: AddedTrials,
    sound: SoundTrials,
    candidates: Sequence[RemoteCandidate],
) -> None:
    with sound.skipping_without_room("other weights"):
        _check_constants(context, added, sound, candidates)
        reference = sound.reference
        buffers = buffers_of(reference.model).items()
        tables = [
            name for name, each in buffers if name not in reference.changing and is_table(each)
        ]
        if tables and not reference.is_stateful:
            trial = replace(sound.control(), checks_state=False)
            trial.name = f"{trial.name.rpartition(', ')[0]}, the trial on other buffers"
            for_each(candidates, lambda each: _check_tables(trial, each, tables))


def _check_constants(
    context: JudgeContext,
    added: AddedTrials,
    sound: SoundTrials,
    candidates: Sequence[RemoteCandidate],
) -> None:
    """One trial in which weights that start as constants are random, on both sides."""
    reference, seed = sound.reference, context.seed_for("other weights")
    plain, constants = (
        checkpoint_of(reference.model),
        Constants.of(reference.model, reference.changing),
    )
    try:
        if constants.weights:
            reference = reference.with_varied_weights(constants, seed)
        elif reference.hides_state:
            return
        trial = added.with_other_weights(reference, seed)
    except (JobFailed, torch.OutOfMemoryError):
        context.warn("trial_skipped", _unchecked("the reference could not be constructed twice"))
        return
    order = VaryWeights(
        seed=seed,
        parameters=list(constants.parameters.elements()),
        buffers=list(constants.buffers.elements()),
        others=list(constants.others.elements()),
        state=sorted(reference.changing),
    )
    hint = f"{_IGNORES_A_WEIGHT} {_NOT_A_WEIGHT * bool(constants.buffers)}".strip()

    def attempt_varied(candidate: RemoteCandidate) -> Fault | None:
        assert trial
        if candidate.needs_copied_weights:
            copy_weights(trial, candidate)
        return attempt(trial, candidate)

    def check(candidate: RemoteCandidate) -> None:
        assert trial
        if not constants.weights:
            if fault := attempt(trial, candidate):
                candidate.fail(fault.failure(trial, hint))
            return
        varied = candidate.ask(order, Varied)
        if not varied.built:
            _check_in_place(trial, candidate, plain, has_stand_ins=varied.has_stand_ins)
            return
        fault = attempt_varied(candidate)
        if fault and not varied.is_held_alike:
            varied = candidate.ask(order.model_copy(update={"anywhere": True}), Varied)
            fault = attempt_varied(candidate) if varied.built else fault
        if fault and not varied.has_stand_ins:
            candidate.fail(fault.failure(trial, hint))
        if fault:
            reason = "the kernel holds constants that cannot be told from them"
            candidate.warn("trial_skipped", _unchecked(reason))
        elif constants.twins and not reference.is_stateful:
            _check_twins(trial, candidate, constants.twins)

    try:
        if trial:
            for_each(candidates, check)
    finally:
        if constants.weights:
            for_each(candidates, lambda each: each.ask(RestoreWeights(), Done))


def _check_in_place(
    trial: Trial, candidate: RemoteCandidate, plain: Tensors, *, has_stand_ins: bool
) -> None:
    """For a kernel that cannot be constructed twice, as when it insists on ones and zeros."""
    varied, reference = checkpoint_of(trial.answer.model_before), trial.reference
    fixed = (name for name in varied if name not in reference.changing)
    changed = [name for name in fixed if not varied[name].equal(plain[name])]

    def adopt(weights: Tensors) -> Adopted:
        return _hand_over(trial, candidate, {name: weights[name] for name in changed}, by_name=True)

    is_renamed = adopt(varied).renamed
    trial.checks_state = False  # the kernel's is older
    fault = attempt(trial, candidate)
    trial.checks_state = True
    adopt(plain)
    if fault and not (has_stand_ins or is_renamed or reference.is_stateful):
        candidate.fail(fault.failure(trial, _IGNORES_A_WEIGHT))
    if fault:
        candidate.warn("trial_skipped", _unchecked("the kernel could not be constructed twice"))


def _check_twins(trial: Trial, candidate: RemoteCandidate, twins: Sequence[str]) -> None:
    """Weights of one size have been equal so far, so a kernel could use one for another.

    They are now set apart in place, which also fails a kernel that has packed them. That one,
    unlike the other, fails as well when they are all changed alike.
    """
    fault, _ = _with_rescaled(trial, candidate, twins, itertools.count())
    if fault and not _with_rescaled(trial, candidate, twins, itertools.repeat(0))[0]:
        candidate.fail(fault.failure(trial, _CONFUSES_WEIGHTS))


def _check_tables(trial: Trial, candidate: RemoteCandidate, tables: Sequence[str]) -> None:
    """A kernel that holds a buffer must read it, unless it may have packed it into another."""
    if candidate.outcome.built.binding:  # a plain function does not choose what its model holds
        return
    fault, adopted = _with_rescaled(trial, candidate, tables, itertools.count())
    if fault and not adopted.has_more_tensors:
        candidate.fail(fault.failure(trial, _IGNORES_A_TABLE))


def _with_rescaled(
    trial: Trial, candidate: RemoteCandidate, names: Sequence[str], seeds: Iterable[int]
) -> tuple[Fault | None, Adopted]:
    """A call with those weights changed in place on both sides, if they have the same names."""
    held = checkpoint_of(trial.reference.model)
    weights = {name: held[name] for name in names}
    kept = {name: each.clone() for name, each in weights.items()}
    try:
        for weight, seed in zip(weights.values(), seeds, strict=False):
            weight.mul_(
                torch.empty_like(weight).uniform_(0.5, 1, generator=private_generator(seed))
            )
        adopted = _hand_over(trial, candidate, weights, by_name=True)
        fault = None if adopted.renamed else attempt(replace(trial, checks_state=False), candidate)
    finally:
        for name, weight in weights.items():
            weight.copy_(kept[name])
    _hand_over(trial, candidate, weights, by_name=True)
    return fault, adopted


def _hand_over(
    trial: Trial,
    candidate: RemoteCandidate,
    weights: Tensors,
    buffers: Tensors | None = None,
    *,
    by_name: bool = False,
    afresh: bool = False,
) -> Adopted:
    model = trial.reference.model
    order = AdoptWeights(
        weights=trial.context.shared.stage(Bundle.pack([weights, buffers or {}])),
        by_name=by_name,
        tensors=len(checkpoint_of(model) | other_tensors_of(model)),
        afresh=afresh,
    )
    return candidate.ask(order, Adopted)


def _unchecked(reason: str) -> str:
    return f"Weights that start as 0 or 1 were checked only at those values, because {reason}."
