"""Rounds of timed calls: each candidate once, on the same fresh inputs.

Candidates take turns, in a random order. Short calls make several rounds in a turn, since passing
the GPU from one process to another takes longer than they do.
"""

import contextlib
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import psutil

from ...._contracts.job import Method
from ...._contracts.messages.protocol import CallOptions, Reading, Staged, Turn
from ...._contracts.resources import cores
from ...._device.current import device
from ...._device.tensors.bundle import Bundle
from ...._device.timing.disturbances import Disturbances
from ...._device.timing.series import PILOT_ROUNDS, Series
from ...reference.answers import Reference
from ...reference.fresh_inputs import FreshInputs
from ..candidate import Dropped, RemoteCandidate, for_each
from ..checking.case import note_state
from ..checking.inspection import find_fault
from ..context import JudgeContext
from ..trial import Criteria, Trial

_BOOKKEEPING_US_A_TENSOR = 100
_ROUNDS_FOR_EACH_CHECK = 10
_MAX_SECRET_CHECKS = 3
_MAX_REHEARSED_BYTES = 256 << 20  # since the inputs are then held twice more
# A turn may end at any call, so that none can tell whether it is the last, and may be checked.
_CHANCE_OF_ENDING_TURN = 0.25
_MAX_CALLS_IN_TURN = 8
# Left to chance, the checks could all miss the call after a rehearsal, or all the later ones.
_CHECKED_TURN_LENGTHS = (2, 1)
_TURN_MEMORY_SHARE = 1 / 128
_MAX_TINY_BYTES = 8 << 20  # a few microseconds' worth
# A runner that sleeps between calls wakes on a cold core, where a Triton launch takes 110 us
# instead of 20. So runners that do not rehearse spin between turns, if each has a core.
_STAY_AWAKE_S = 0.05

_WRONG_WHEN_TIMED = (
    "Every trial passed, and a later call did not. Look for a race, for a branch that few values "
    "take, or for results or state kept between calls."
)

_secret = random.SystemRandom()

_Check = Literal["never", "if fast", "always"]


@dataclass
class Pass:
    """What one timer has gathered."""

    can_be_checked: bool = True
    series: dict[RemoteCandidate, Series] = field(default_factory=lambda: defaultdict(Series))
    rounds: int = 0

    def __getitem__(self, candidate: RemoteCandidate) -> Series:
        return self.series[candidate]

    def start_over(self) -> None:
        """Keep only the round that warmed up."""
        self.rounds = 1
        for each in self.series.values():
            del each.rounds[1:], each.rounds_s[1:], each.unexplained_us[1:]


class Rounds:
    def __init__(
        self,
        context: JudgeContext,
        reference: Reference,
        criteria: Criteria,
        candidates: Sequence[RemoteCandidate],
        case: str,
        inputs: FreshInputs,
        method: Method,
    ) -> None:
        self.context, self.reference, self.case = context, reference, case
        self.method = method
        self.gate_limit_us: dict[RemoteCandidate, float] = defaultdict(float)
        self.rehearses = False
        self.calls_in_turn = 1  # at most
        self.disturbances = Disturbances(device())
        self._criteria, self._candidates = criteria, candidates
        self._inputs = inputs
        self._last_inputs: Bundle | None = None
        has_cores = len(candidates) < cores()
        self._stay_awake_s = _STAY_AWAKE_S if device().is_gpu and has_cores else 0.0
        self._core: int | None = None

    @property
    def active(self) -> list[RemoteCandidate]:
        return [each for each in self._candidates if each.case]

    def make_room_for_turns(self) -> None:
        if device().is_gpu and self._last_inputs and self._longest_turn:
            self.context.shared.line_up([self._last_inputs], self._longest_turn)
            for_each(self.active, RemoteCandidate.attach_inputs)

    def rehearse_if_possible(self) -> None:
        if self._longest_turn:
            self.rehearses, self.calls_in_turn = True, self._longest_turn

    @property
    def _longest_turn(self) -> int:
        """0 where a call cannot be rehearsed."""
        if not self._last_inputs or self.reference.backward:
            return 0
        room_bytes = int(_TURN_MEMORY_SHARE * device().total_bytes())
        return max(1, min(_MAX_CALLS_IN_TURN, room_bytes // max(1, self._last_inputs.size_bytes)))

    @contextlib.contextmanager
    def on_one_core(self) -> Iterator[None]:
        """Cores differ in speed by more than launches do. Rehearsals make up for sharing one."""
        all_cores = os.sched_getaffinity(0)
        if self.rehearses and device().is_gpu:
            self._core, self._stay_awake_s = psutil.Process().cpu_num(), 0
            os.sched_setaffinity(0, {self._core})
        try:
            yield
        finally:
            os.sched_setaffinity(0, all_cores)

    @property
    def is_tiny(self) -> bool:
        last = self._last_inputs
        return self.rehearses and last is not None and last.size_bytes <= _MAX_TINY_BYTES

    def warm_up(self, results: Pass, *, peak_memory: bool = False) -> None:
        self._take_turns(results, 1, "never", peak_memory=peak_memory)

    def without_rehearsals(self, count: int) -> Pass:
        results, rehearses, self.rehearses = Pass(), self.rehearses, False
        for _ in range(count):
            self._take_turns(results, 1, "never")
        self.rehearses = rehearses
        return results

    def affordable(self, results: Pass, budget_share: float) -> int:
        """How many samples. A pilot fixes that, so that no result can decide when to stop."""
        if self.calls_in_turn > 1 and results.rounds <= 1:  # a pass has one pilot
            for count in _CHECKED_TURN_LENGTHS:
                if self._can_go_on(results):
                    self._take_turns(results, count, "always")
        for count in self._turn_lengths(1 + PILOT_ROUNDS - results.rounds):
            if self._can_go_on(results):
                self._take_turns(results, count, "if fast")
        if not self._can_go_on(results):
            return 0
        sample_s = results[self.active[0]].round_s / len(self.active)
        return self.method.sample_count(sample_s, budget_share)

    def fill(self, results: Pass, samples: int) -> None:
        """Up to that many in all, after the round that warms up."""
        counts = self._turn_lengths(1 + samples - results.rounds)
        checks = max(1, min(_MAX_SECRET_CHECKS, sum(counts) // _ROUNDS_FOR_EACH_CHECK))
        checked = _secret.sample(range(len(counts)), min(checks, len(counts)))
        for number, count in enumerate(counts):
            if self._can_go_on(results):
                self._take_turns(results, count, "always" if number in checked else "if fast")

    def must_start_over(self, results: Pass) -> bool:
        """If so, it will from now on make only calls that can be checked."""
        kernels = (each for each in self.active if each.spec.kind == "kernel")
        if self.calls_in_turn > 1 and any(results[each].may_hide_skipped_work for each in kernels):
            self.calls_in_turn = 1
            return True
        return False

    def _turn_lengths(self, rounds: int) -> list[int]:
        lengths: list[int] = []
        for _ in range(rounds):
            is_full = not lengths or lengths[-1] == self.calls_in_turn
            if is_full or _secret.random() < _CHANCE_OF_ENDING_TURN:
                lengths.append(0)
            lengths[-1] += 1
        return lengths

    def _can_go_on(self, results: Pass) -> bool:
        return bool(self.active) and not any(results[each].blocks_on_gate for each in self.active)

    def _take_turns(
        self, results: Pass, rounds: int, check: _Check, *, peak_memory: bool = False
    ) -> None:
        start, checking_s = time.perf_counter(), 0.0

        def take_turn(
            old_inputs: Bundle | None, trials: list[Trial], candidate: RemoteCandidate
        ) -> None:
            nonlocal checking_s
            self._sample(candidate, results[candidate], trials, old_inputs, peak_memory)
            # Only now does the runner learn that its last call is checked.
            if results.can_be_checked and candidate.case:
                sampled = time.perf_counter()
                self._check_if_due(trials[-1], candidate, results[candidate], check)
                checking_s += time.perf_counter() - sampled

        for turn in self._draw_turns(rounds):
            for_each(_secret.sample(self.active, len(self.active)), partial(take_turn, *turn))
        results.rounds += rounds
        for each in self.active:
            results[each].rounds_s += [(time.perf_counter() - start - checking_s) / rounds] * rounds
        self.disturbances.look()

    def _draw_turns(self, rounds: int) -> list[tuple[Bundle | None, list[Trial]]]:
        """One turn, unless sizes vary. Each comes with the inputs to rehearse on, if it can."""
        turns: list[tuple[Bundle | None, list[Trial]]] = []
        name = f"case {self.case}, in a timed call"
        for _ in range(rounds):
            (inputs, unchanged), seed = self._inputs.next(), _secret.getrandbits(32)
            trial = Trial(
                self.context, self.reference, self._criteria, name, inputs, seed, "timed", unchanged
            )
            trial.checks_state = False  # the kernels have made calls that the reference has not
            last = self._last_inputs
            old_inputs = last if self.rehearses and last and last.lies_like(inputs) else None
            if not (old_inputs and turns and turns[-1][0]):
                turns.append((old_inputs, []))
            turns[-1][1].append(trial)
            self._last_inputs = inputs if inputs.size_bytes <= _MAX_REHEARSED_BYTES else None
        return turns

    def _sample(
        self,
        candidate: RemoteCandidate,
        series: Series,
        trials: list[Trial],
        old_inputs: Bundle | None,
        peak_memory: bool,
    ) -> None:
        options = CallOptions(
            peak_memory=peak_memory,
            gate_limit_us=self.gate_limit_us[candidate],
            core=self._core,
            stay_awake_s=self._stay_awake_s,
        )
        rounds: list[list[Reading]]
        if old_inputs:
            readings = candidate.take_turn(lambda: self._stage_turn(trials, old_inputs, options))
            rounds = [[each] for each in readings]
        else:
            rounds = [trials[0].call(candidate, options, cold=self.method.cache == "cold")]
        if candidate.outcome.interpreted:  # a baseline in Triton: its time means nothing
            candidate.case = None
            return
        series.rounds += rounds
        reported_us = sum(each.wall_us for passes in rounds for each in passes)
        bookkeeping_us = _BOOKKEEPING_US_A_TENSOR * len(trials[0].inputs.views)
        unexplained_us = (candidate.last_call_s * 1e6 - reported_us) / len(rounds)
        series.unexplained_us.append(unexplained_us - bookkeeping_us)

    def _stage_turn(self, trials: list[Trial], old_inputs: Bundle, options: CallOptions) -> Turn:
        """For each candidate anew, since the one before could have written to the buffers."""
        shared = self.context.shared
        layout = shared.line_up([each.inputs for each in trials], self.calls_in_turn)

        def staged(trial: Trial) -> Staged:
            skeletons, unchanged = trial.inputs.skeletons, set(trial.unchanged_blocks)
            return Staged(layout=layout.encoded, skeletons=skeletons, unchanged_blocks=unchanged)

        return Turn(
            old_inputs=shared.stage(old_inputs, unchanged=trials[0].unchanged_blocks),
            rehearsals=_secret.choice((1, 2)),  # or a cost in every other call could go untimed
            calls=[each.order(staged(each), options) for each in trials],
            size_bytes=layout.size_bytes,
            evict_l2=self.method.cache == "cold" and shared.filler() is not None,
        )

    def _check_if_due(
        self, trial: Trial, candidate: RemoteCandidate, series: Series, check: _Check
    ) -> None:
        if check == "always" or (check == "if fast" and series.last_was_suspiciously_fast):
            series.fastest_checked_us = min(series.fastest_checked_us, series.last_wall_us)
            self._check(trial, candidate)

    def _check(self, trial: Trial, candidate: RemoteCandidate) -> None:
        can_check = not (self._criteria.as_origin or self.reference.is_stateful)
        may_be_wrong = candidate.spec.kind == "kernel" or candidate.calls_library
        if not (can_check and may_be_wrong and candidate.in_play):
            return
        if not (fault := find_fault(trial, candidate)):
            return
        if note_state(trial):
            return
        case = candidate.case
        with contextlib.suppress(Dropped):
            candidate.fail(fault.failure(trial, _WRONG_WHEN_TIMED))
        candidate.case = case if candidate.can_run else None
