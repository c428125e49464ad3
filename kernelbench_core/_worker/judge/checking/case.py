"""Checking candidates on one case: on the task's own inputs, then on the added trials."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from ...._build.base import CaseTooLarge
from ...._contracts.failures import JobFailed
from ...._contracts.job import Failure
from ...._contracts.messages.protocol import Done, Release
from ...._device.current import device
from ...._device.tensors.weights import weights_of
from ...reference.answers import Reference
from ...reference.noise import peak_of
from ...reference.variations import EXTREME
from ..candidate import Dropped, RemoteCandidate, for_each
from ..comparison.sketch import Sketch
from ..context import JudgeContext
from ..trial import Criteria, Trial
from .added_trials import AddedTrials
from .decoys import Decoys
from .fault import Fault
from .inspection import attempt, attempt_repeatedly
from .kept_state import note_unkept_state
from .sound_trials import SoundTrials
from .task_strength import PROBES_BEFORE_CONSTANT, TaskStrength
from .weights import check_other_weights, copy_weights

_OWN_TRIALS = 3
_ATTRIBUTION_TRIAL = 1  # by then it has compiled and autotuned
_RED_ZONE_TRIAL = 2
_WEIGHT_DRAWS = 8
_MAX_AHEAD_BYTES = 256 << 20  # of a trial's inputs, and of its answer

_UNREPEATABLE = (
    "It was right on the same inputs when called again. Look for a race, or for memory that is "
    "read before it is set."
)
_KEEPS_STATE = (
    "It is now wrong on inputs that it had got right. Look for results or state kept between calls."
)
_DEPENDS_ON_VALUES = (
    "It is right on one draw and wrong on another, each time. Look for a branch that few values "
    "take, or for results or state kept between calls."
)
_WRONG_UPDATE = "The first call was right. Compare how it updates its state with the reference."
_MAX_SHARE_OF_OTHERS = 0.5
_CROWDED_OUT = Failure(
    status="unavailable",
    summary="A trial had no room, because a kernel or another process holds most of the GPU.",
    next_step="Keep less memory between calls, or free the GPU of other processes.",
)


class CaseChecker:
    def __init__(
        self,
        context: JudgeContext,
        reference: Reference,
        criteria: Criteria,
        candidates: Sequence[RemoteCandidate],
        case: str,
    ) -> None:
        self._context, self._reference, self._criteria = context, reference, criteria
        self._candidates, self._case = candidates, case
        self._call_seed = context.seed_for("call", case)
        self.strength = TaskStrength()
        self.is_constant = False
        self.input_bytes = 0

    def run(self, origin_seeds: list[int] | None) -> None:
        if origin_seeds:
            self._own_trials([(seed, seed) for seed in origin_seeds])
            return
        seeds = [
            (self._context.seed_for("draw", self._case, number), self._call_seed ^ number % 2)
            for number in range(_OWN_TRIALS)
        ]
        if not (last := self._own_trials(seeds)):
            return
        note_state(last)
        if self._reference.problem.output_cdf:
            for_each(self._candidates, partial(self._check_repeatedly, last))
        for_each(self._candidates, partial(note_unkept_state, last))
        answers = last.answer.everything.items()
        self._criteria.own_peaks.update((name, peak_of(each)) for name, each in answers)
        self.input_bytes = last.inputs.size_bytes
        sound = SoundTrials(last, seeds[-1][0], self._case, self.strength.most_non_finite)
        added = AddedTrials(sound, last.branches)
        del last
        if not self._reference.hides_state:
            self._added_trials(added, sound)
            self.is_constant = self._anyone_left() and self._stays_constant()
        if self._anyone_left():
            check_other_weights(self._context, added, sound, self._candidates)
        if sound.lacked_room:
            self._require_fair_share()

    def reference_that_varies(self) -> Reference | None:
        """One draw of the weights may saturate the output, as a bias before a clamp can."""
        for draw in range(_WEIGHT_DRAWS if weights_of(self._reference.model) else 0):
            seed = self._context.seed_for("weights", draw)
            reference, answers = self._reference.with_redrawn_weights(seed), []
            for number in range(2):
                trial = self._trial("a probe", seed ^ number, self._call_seed)
                trial.reference = reference
                answers.append(Sketch.of(trial.answer.outputs.values()))
                trial.take_back()
            if not answers[0].equals(answers[1]):
                return reference
        return None

    def _require_fair_share(self) -> None:
        """A large case may leave no room for a trial. A kernel may not escape one by taking it."""
        for_each(self._candidates, lambda each: each.ask(Release(everything=False), Done))
        _, share_of_others = device().memory_shares(self._context.shared.size_bytes)
        if self._anyone_left() and share_of_others > _MAX_SHARE_OF_OTHERS:
            raise JobFailed(_CROWDED_OUT)

    def _anyone_left(self) -> bool:
        return any(each.case for each in self._candidates)

    def _own_trials(self, seeds: list[tuple[int, int]]) -> Trial | None:
        """Returns the last, if anyone has passed them all."""
        trial, decoys, ahead = None, Decoys(), dict[int, Trial]()
        first = partial(self._trial, "", *seeds[0])
        for number, (input_seed, call_seed) in enumerate(seeds):
            del trial  # before the next draw, which may need its memory
            name = self._name_of(number)
            self._context.begin(f"checking {name}")
            trial = ahead.pop(number, None) or self._trial(name, input_seed, call_seed)
            trial.has_new_places = number == _RED_ZONE_TRIAL
            self._context.make_room_for(trial.inputs.size_bytes)
            if self._anyone_left():
                decoys.try_on(trial)
            check = partial(self._check_later, trial, number, first)
            if not number and trial.inputs.size_bytes <= _MAX_AHEAD_BYTES:
                self._context.meanwhile.append(partial(self._answer_ahead, trial, seeds, ahead))
            try:
                for_each(self._candidates, check if number else partial(self._check_first, trial))
            finally:
                self._context.meanwhile.clear()
            anyone_failed = not all(each.in_play for each in self._candidates)
            if self._anyone_left() or anyone_failed or not self._candidates:
                # If the reference fails too, the task is to blame.
                self.strength.see_own(trial, compare=number in (0, len(seeds) - 1))
            if not self._anyone_left():
                if not number and not any(each.in_play for each in self._candidates):
                    _note_if_unrepeatable(trial)
                return None
        return trial

    def _answer_ahead(
        self, first: Trial, seeds: list[tuple[int, int]], ahead: dict[int, Trial]
    ) -> None:
        """While a kernel makes its first call, in which it mostly compiles."""
        trial = first
        with contextlib.suppress(torch.OutOfMemoryError, CaseTooLarge):  # they will come again
            self._context.shared.make_room_for_outputs(first.answer.everything.values())
            for number in range(1, min(len(seeds), _OWN_TRIALS)):
                outputs, everything = trial.answer.outputs, trial.answer.everything.values()
                is_large = sum(each.nbytes for each in everything) > _MAX_AHEAD_BYTES
                if is_large or self._reference.has_state:
                    break
                # The reference may put every answer in the same place.
                outputs.update({name: each.clone() for name, each in outputs.items()})
                self._context.begin(f"preparing {self._name_of(number)}")
                ahead[number] = trial = self._trial(self._name_of(number), *seeds[number])
            _ = trial.answer
        self._context.begin(f"checking {first.name}")

    def _name_of(self, number: int) -> str:
        return f"case {self._case}, trial {number + 1}"

    def _trial(self, name: str, input_seed: int, call_seed: int) -> Trial:
        inputs = self._reference.generator.draw(input_seed)
        if inputs.size_bytes <= _MAX_AHEAD_BYTES:  # the next draw may go to the same place
            inputs = inputs.map(torch.clone)
        return Trial(self._context, self._reference, self._criteria, name, inputs, call_seed)

    def _check_first(self, trial: Trial, candidate: RemoteCandidate) -> None:
        may_copy, hint = not trial.criteria.as_origin, None
        if may_copy and candidate.has_placeholders:
            may_copy = not copy_weights(trial, candidate)
        fault = attempt(trial, candidate)
        if fault and fault.status == "incorrect" and may_copy:
            # Weights are copied only after a failure. A kernel that repacks its weights when it
            # is constructed is right as it stands, and copying plain ones over them would break it.
            if copy_weights(trial, candidate, afresh=True):
                assert candidate.case
                case, candidate.unkept_state = candidate.case, None
                case.max_abs_error = case.max_relative_error = case.relative_rms_error = None
                first, fault = fault, attempt(trial, candidate)
                if fault and first.is_beyond_outputs and not fault.is_beyond_outputs:
                    fault = first  # the copy broke it
            elif not self._reference.has_state and not attempt(trial, candidate):
                hint = f"Only the first call is wrong. {candidate.advice.first_call}"
        if fault:
            candidate.fail(fault.failure(trial, hint))

    def _check_later(
        self, trial: Trial, number: int, first: Callable[[], Trial], candidate: RemoteCandidate
    ) -> None:
        if not (fault := attempt(trial, candidate, attribution=number == _ATTRIBUTION_TRIAL)):
            return
        hint = _WRONG_UPDATE if self._reference.has_state else _DEPENDS_ON_VALUES
        candidate.fail(
            fault.failure(trial, self._other_cause(fault, trial, first, candidate) or hint)
        )

    def _check_repeatedly(self, last: Trial, candidate: RemoteCandidate) -> None:
        trial = replace(last, name=f"case {self._case}, repeated calls", has_new_places=False)
        self._context.begin(f"checking {trial.name}")
        if fault := attempt_repeatedly(trial, candidate):
            candidate.fail(fault.failure(trial))

    def _added_trials(self, added: AddedTrials, sound: SoundTrials) -> None:
        for trial in added:
            with sound.skipping_without_room(trial.name.rpartition("the trial on ")[2]):
                self.strength.see_other(trial)
                for_each(self._candidates, partial(self._check_added, trial, added, sound))
            if not self._anyone_left():
                return
            del trial  # before the next, which may need its memory

    def _check_added(
        self, trial: Trial, added: AddedTrials, sound: SoundTrials, candidate: RemoteCandidate
    ) -> None:
        try:
            fault = attempt(trial, candidate)
        except Dropped:
            if (failure := candidate.outcome.failure) and failure.status == "runtime_error":
                hint = f"The task's own inputs passed, and this is {trial.name}. {trial.advice}"
                words = {"next_step": f"{hint} {failure.next_step}"}
                candidate.outcome.failure = failure.model_copy(update=words)
            raise
        if not fault:
            return
        if trial.is_extreme and not fault.is_certain and not fault.overflowed:
            message = f"With inputs {EXTREME.scale:g} times the task's, {fault.what}."
            candidate.warn("extreme_inputs", f"{message} {EXTREME.advice}")
            return
        if cause := self._other_cause(fault, trial, sound.control, candidate):
            candidate.fail(fault.failure(trial, cause))
        for part in () if self._reference.has_state else added.parts_of(trial):
            if narrower := attempt(part, candidate):
                trial, fault = part, narrower
                break
        candidate.fail(fault.failure(trial, f"The task's own inputs passed. {trial.advice}"))

    def _other_cause(
        self, fault: Fault, trial: Trial, passed: Callable[[], Trial], candidate: RemoteCandidate
    ) -> str | None:
        """Before a trial's inputs are blamed: is it wrong on them again, and only on them?"""
        if fault.is_certain or self._reference.has_state or self._criteria.as_origin:
            return None
        if not attempt(replace(trial, has_new_places=False), candidate):
            return _UNREPEATABLE
        return _KEEPS_STATE if attempt(passed(), candidate) else None

    def _stays_constant(self) -> bool:
        for number in range(PROBES_BEFORE_CONSTANT):
            if not self.strength.looks_constant:
                break
            seed = self._context.seed_for("probe", self._case, number)
            self.strength.see_other(trial := self._trial("a probe", seed, self._call_seed))
            trial.take_back()
        return self.strength.looks_constant


def _note_if_unrepeatable(trial: Trial) -> None:
    """It takes calls that no kernel makes, so it is only for when none is left."""
    with contextlib.suppress(torch.OutOfMemoryError):
        if trial.answer_varies():
            trial.context.warn(
                "stateful_reference",
                "The reference gives another answer to the same inputs, which no kernel may be "
                "able to match. Draw with torch's generators, and keep its state in buffers.",
            )


def note_state(trial: Trial) -> bool:
    """Find out, and say, whether the reference's answer depends on its earlier calls."""
    reference = trial.reference
    reference.hides_state = not trial.reference_repeats_itself()
    reference.is_stateful = reference.hides_state or trial.next_answer_differs()
    if reference.hides_state:
        message = (
            "The reference's answer changes from call to call, so outputs were checked on the "
            "task's own inputs only. Keep its state in buffers, or pass it in as an input."
        )
    else:
        message = "The reference's answer depends on its state, so timed outputs were not checked."
    if reference.is_stateful:
        trial.context.warn("stateful_reference", message)
    return reference.is_stateful
