"""Rounds of timed calls: each candidate once, in a random order, on the same fresh inputs."""

import contextlib
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import psutil

from ...._contracts.job import Method
from ...._contracts.messages.protocol import CallOptions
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


class Rounds:
    def __init__(
        self,
        context: JudgeContext,
        reference: Reference,
        criteria: Criteria,
        candidates: Sequence[RemoteCandidate],
        case: str,
        inputs: FreshInputs,
    ) -> None:
        assert context.job.method
        self.context, self.reference, self.case = context, reference, case
        self.method: Method = context.job.method
        self.gate_limit_us: dict[RemoteCandidate, float] = defaultdict(float)
        self.rehearses = False
        self.disturbances = Disturbances(device())
        self._criteria, self._candidates = criteria, candidates
        self._inputs = inputs
        self._last_inputs: Bundle | None = None
        has_cores = len(candidates) < len(os.sched_getaffinity(0))
        self._stay_awake_s = _STAY_AWAKE_S if device().is_gpu and has_cores else 0.0
        self._core: int | None = None

    @property
    def active(self) -> list[RemoteCandidate]:
        return [each for each in self._candidates if each.case]

    @property
    def can_rehearse(self) -> bool:
        return self._last_inputs is not None and not self.reference.backward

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
        self._round(results, "never", peak_memory=peak_memory)

    def without_rehearsals(self, count: int) -> Pass:
        results, rehearses, self.rehearses = Pass(), self.rehearses, False
        for _ in range(count):
            self._round(results, "never")
        self.rehearses = rehearses
        return results

    def fill(self, results: Pass, budget_share: float, at_least: int = 0) -> None:
        """After one `warm_up`. A pilot fixes the count, so no result can decide when to stop."""
        while results.rounds <= PILOT_ROUNDS and self._can_go_on(results):
            self._round(results, "if fast")
        if not self._can_go_on(results):
            return
        sample_s = results[self.active[0]].round_s / len(self.active)
        count = max(at_least, self.method.sample_count(sample_s, budget_share)) - results.rounds + 1
        checks = max(1, min(_MAX_SECRET_CHECKS, count // _ROUNDS_FOR_EACH_CHECK))
        checked = _secret.sample(range(count), checks) if count > 0 else []
        for number in range(count):
            if self._can_go_on(results):
                self._round(results, "always" if number in checked else "if fast")

    def _can_go_on(self, results: Pass) -> bool:
        return bool(self.active) and not any(results[each].blocks_on_gate for each in self.active)

    def _round(self, results: Pass, check: _Check, *, peak_memory: bool = False) -> None:
        start, name = time.perf_counter(), f"case {self.case}, in a timed call"
        (inputs, unchanged), seed = self._inputs.next(), _secret.getrandbits(32)
        trial = Trial(
            self.context, self.reference, self._criteria, name, inputs, seed, "timed", unchanged
        )
        trial.checks_state = False  # the kernels have made calls that the reference has not
        last, checking_s = self._last_inputs, 0.0
        rehearse_on = last if self.rehearses and last and last.lies_like(inputs) else None
        self._last_inputs = inputs if inputs.size_bytes <= _MAX_REHEARSED_BYTES else None

        def sample(candidate: RemoteCandidate) -> None:
            nonlocal checking_s
            options = CallOptions(
                peak_memory=peak_memory,
                gate_limit_us=self.gate_limit_us[candidate],
                core=self._core,
                stay_awake_s=self._stay_awake_s,
            )
            cold = self.method.cache == "cold"
            readings = trial.call(candidate, options, cold=cold, rehearse_on=rehearse_on)
            if candidate.outcome.interpreted:  # a baseline in Triton: its time means nothing
                candidate.case = None
                return
            series = results[candidate]
            series.rounds.append(readings)
            bookkeeping_us = _BOOKKEEPING_US_A_TENSOR * len(inputs.views)
            series.unexplained_us.append(
                candidate.last_call_s * 1e6 - series.last_wall_us - bookkeeping_us
            )
            # Only now does the runner learn that this call is checked.
            is_due = check == "always" or (check == "if fast" and series.last_was_suspiciously_fast)
            if is_due and results.can_be_checked:
                series.fastest_checked_us = min(series.fastest_checked_us, series.last_wall_us)
                checking_s -= time.perf_counter()
                self._check(trial, candidate)
                checking_s += time.perf_counter()

        for_each(_secret.sample(self.active, len(self.active)), sample)
        results.rounds += 1
        for each in self.active:
            results[each].rounds_s.append(time.perf_counter() - start - checking_s)
        self.disturbances.look()

    def _check(self, trial: Trial, candidate: RemoteCandidate) -> None:
        can_check = not (self._criteria.as_origin or self.reference.is_stateful)
        if not (can_check and candidate.spec.kind == "kernel" and candidate.in_play):
            return
        if not (fault := find_fault(trial, candidate)):
            return
        if note_state(trial):
            return
        case = candidate.case
        with contextlib.suppress(Dropped):
            candidate.fail(fault.failure(trial, _WRONG_WHEN_TIMED))
        candidate.case = case if candidate.can_run else None
