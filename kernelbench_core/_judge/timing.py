"""Timing entrants against one another on one case, in interleaved rounds.

Wall time comes first: it is the pilot, the figure with host overhead, and the last fallback. On a
GPU the device timers are then tried in turn. `docs/timing.md` explains the method.
"""

import os
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from .._models.results import TimerName
from .._tensors.device import has_gpu
from .._timing import interference
from .._workers.protocol import (
    Done,
    Hush,
    Manner,
    Release,
    Samples,
    StartTimer,
    StopTimer,
    TimerStarted,
)
from .checking import LATER_CALL_ONLY, note_state
from .conduct import Conduct
from .contestant import Contestant, for_each
from .fresh_inputs import FreshInputs
from .inspection import find_fault
from .reference import Reference
from .series import Series
from .trial import Standard, Trial

_PILOT_ROUNDS = 3
_MIN_ROUNDS = 10
_MAX_ROUNDS = 400
_WALL_SHARE_ON_GPU = 0.3
# The gate waits for a few times the host time that the pilot saw, and never for longer than this.
_MAX_GATE_US = 100_000
_BOOKKEEPING_US_A_TENSOR = 100
_ROUNDS_FOR_EACH_CHECK = 10
_MAX_SECRET_CHECKS = 3
_PROBES_BEFORE_SHARED = 3
# A runner that sleeps between calls wakes on a cold core, where a Triton launch takes 110 us
# instead of 20. So runners spin between their turns, where there is a core for each.
_STAY_AWAKE_S = 0.05
# A spare worker's warm-up takes GPU time slices of about 0.5 ms. Few samples of a shorter kernel
# meet one, but enough samples of a longer kernel do to blur the result, so spares are suspended.
_LONG_CALL_US = 300

_UNDERSTATED = "reported much less time than the judge's own clock saw"

_secret = random.SystemRandom()


_Pass = dict[Contestant, Series]


class CaseTimer:
    def __init__(
        self,
        conduct: Conduct,
        reference: Reference,
        standard: Standard,
        contestants: Sequence[Contestant],
        case: str,
        *,
        is_weak: bool,
    ) -> None:
        self._conduct, self._reference, self._standard = conduct, reference, standard
        self._contestants, self._case = contestants, case
        self._inputs = FreshInputs(conduct, reference, case, is_weak=is_weak)
        self._gate_limit_us: dict[Contestant, float] = defaultdict(float)
        has_cores = len(contestants) < len(os.sched_getaffinity(0))
        self._stay_awake_s = _STAY_AWAKE_S if has_gpu() and has_cores else 0.0

    @property
    def _field(self) -> list[Contestant]:
        return [each for each in self._contestants if each.case]

    def run(self) -> None:
        # Only kernels went through the checks, and where outputs land can move a short time.
        for_each(self._field, lambda each: each.ask(Release(everything=False), Done))
        wall, rounds = self._time_on_wall()
        timer, timed = self._time_on_device(wall, rounds) if has_gpu() else ("wall", wall)
        if has_gpu() and self._field:
            self._warn_of_interference()
        self._conduct.engine.send(Hush(quiet=False))
        for contestant in self._field:
            assert contestant.case
            contestant.case.timing = timed[contestant].as_timing(timer, wall[contestant])

    def _warn_of_interference(self) -> None:
        if cause := interference.throttled_by():
            self._conduct.warn(
                "throttled",
                f"The GPU's clock was held down by {cause}. Both sides ran under it, so the "
                "speedup is more to be trusted than the times.",
            )
        if not interference.is_gpu_busy():
            return
        self._conduct.engine.send(Hush(quiet=True))  # it may be our own spares, warming up
        if all(interference.is_gpu_busy() for _ in range(_PROBES_BEFORE_SHARED)):
            self._conduct.warn(
                "gpu_shared",
                "Another process is running work on this GPU, which lengthens and scatters the "
                "times. Stop it, or point CUDA_VISIBLE_DEVICES at a free GPU.",
            )

    def _time_on_wall(self) -> tuple[_Pass, int]:
        """Also returns how many rounds the time budget allows."""
        wall: _Pass = defaultdict(Series)
        self._round(wall)
        start = time.perf_counter()
        for _ in range(_PILOT_ROUNDS):
            self._round(wall)
        round_s = (time.perf_counter() - start) / _PILOT_ROUNDS
        if has_gpu() and any(min(wall[each].wall_us) > _LONG_CALL_US for each in self._field):
            self._conduct.engine.send(Hush(quiet=True))
        budget_s = self._conduct.job.timing_budget_s * len(self._field)
        rounds = max(_MIN_ROUNDS, min(_MAX_ROUNDS, int(budget_s / round_s)))
        wall_rounds = max(_MIN_ROUNDS, int(rounds * _WALL_SHARE_ON_GPU)) if has_gpu() else rounds
        self._rounds(wall, wall_rounds - _PILOT_ROUNDS)
        liars = [each for each in self._field if wall[each].understates_wall_time]
        for_each(liars, lambda each: each.reject(_UNDERSTATED))
        return wall, rounds

    def _time_on_device(self, wall: _Pass, rounds: int) -> tuple[TimerName, _Pass]:
        for contestant in self._field:
            host_us = wall[contestant].longest_host_us
            self._gate_limit_us[contestant] = min(_MAX_GATE_US, 4 * host_us + 2000)
        timer: TimerName
        for timer in ("trace", "events"):
            self._conduct.begin(f"timing case {self._case} with the {timer} timer")
            timed = self._device_pass(timer, rounds)
            if culprit := next((each for each in self._field if timed[each].blocks_on_gate), None):
                return self._fall_back(
                    wall,
                    f"{culprit.entrant.label} waits for the device (.item(), a copy to the host, "
                    "a synchronize) or takes too long to launch. Remove that to get device time",
                )
            if lacking := [each for each in self._field if not timed[each].is_complete]:
                # Events miss other streams, so no kernel may get them by spoiling its own trace.
                if len(lacking) == len(self._field):
                    continue
                reason = f"the {timer} timer did not work for {lacking[0].entrant.label}"
                return self._fall_back(wall, reason)
            if culprit := next((each for each in self._field if timed[each].saw_too_little), None):
                return self._fall_back(
                    wall, f"the timer saw little or none of the work of {culprit.entrant.label}"
                )
            if timer == "events":
                self._conduct.warn(
                    "timer_fallback",
                    "CUDA events were used, which add about 3 us to each side, because the CUPTI "
                    "trace was missing or incomplete. Stop any other profiler.",
                )
            return timer, timed
        return self._fall_back(wall, "neither a trace nor CUDA events gave every sample")

    def _device_pass(self, timer: TimerName, rounds: int) -> _Pass:
        timed: _Pass = defaultdict(Series)
        started: list[bool] = []

        def start(contestant: Contestant) -> None:
            started.append(contestant.ask(StartTimer(timer=timer), TimerStarted).works)

        def stop(contestant: Contestant) -> None:
            timed[contestant].samples = contestant.ask(StopTimer(), Samples)

        for_each(self._field, start)
        if any(started):
            self._round(timed)
            self._rounds(timed, rounds)
        for_each(self._field, stop)
        return timed

    def _fall_back(self, wall: _Pass, reason: str) -> tuple[TimerName, _Pass]:
        self._conduct.warn("timer_fallback", f"Both sides got wall time, because {reason}.")
        return "wall", wall

    def _rounds(self, results: _Pass, count: int) -> None:
        checks = max(1, min(_MAX_SECRET_CHECKS, count // _ROUNDS_FOR_EACH_CHECK))
        checked = _secret.sample(range(count), checks)
        for number in range(count):
            if not self._field or any(results[each].blocks_on_gate for each in self._field):
                return
            self._round(results, check="always" if number in checked else "if fast")

    def _round(
        self, results: _Pass, check: Literal["never", "if fast", "always"] = "never"
    ) -> None:
        """One call each, in random order, on the same fresh inputs and a cold L2."""
        name = f"case {self._case}, in a timed call"
        (inputs, unchanged), seed = self._inputs.next(), _secret.getrandbits(32)
        trial = Trial(
            self._conduct, self._reference, self._standard, name, inputs, seed, "timed", unchanged
        )

        def sample(contestant: Contestant) -> None:
            manner = Manner(
                gate_limit_us=self._gate_limit_us[contestant], stay_awake_s=self._stay_awake_s
            )
            readings = trial.call(contestant, manner, cold=True)
            if contestant.outcome.interpreted:  # a baseline in Triton: its time means nothing
                contestant.case = None
                return
            series = results[contestant]
            series.rounds.append(readings)
            bookkeeping_us = _BOOKKEEPING_US_A_TENSOR * len(inputs.views)
            series.unexplained_us.append(
                contestant.last_call_s * 1e6 - series.last_wall_us - bookkeeping_us
            )
            # Only now does the runner learn that this call is checked.
            if check == "always" or (check == "if fast" and series.last_was_suspiciously_fast):
                series.fastest_checked_us = min(series.fastest_checked_us, series.last_wall_us)
                self._check(trial, contestant)

        for_each(_secret.sample(self._field, len(self._field)), sample)

    def _check(self, trial: Trial, contestant: Contestant) -> None:
        can_check = not (self._standard.as_origin or self._reference.is_stateful)
        if can_check and contestant.entrant.kind == "kernel":
            fault = find_fault(trial, contestant)
            if fault and trial.reference_repeats_itself():
                contestant.fail(fault.failure(trial, LATER_CALL_ONLY))
            if fault:
                note_state(self._conduct, self._reference)
