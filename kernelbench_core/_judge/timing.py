"""Timing entrants against one another on one case, in interleaved rounds.

Wall time comes first: it is the pilot, the figure with host overhead, and the last fallback. On a
GPU the device timers are then tried in turn. `docs/timing.md` explains the method.
"""

import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from .._models.job import Timing
from .._models.results import TimerName
from .._tensors.device import has_gpu
from .._workers.protocol import Call, Hush, Reading, Samples, StartTimer, StopTimer, TimerStarted
from .checking import for_each
from .conduct import Conduct
from .contestant import Contestant
from .fresh_inputs import FreshInputs
from .reference import Reference
from .trial import Standard, Trial

_PILOT_ROUNDS = 3
_MIN_ROUNDS = 10
_MAX_ROUNDS = 400
_WALL_SHARE_ON_GPU = 0.3
# The gate waits for a few times the host time that the pilot saw, and never for longer than this.
_MAX_GATE_US = 100_000
# A message's round trip and the runner's bookkeeping, with a wide margin for a busy machine.
_CLOCK_ALLOWANCE_US = 5_000
_BOOKKEEPING_US_A_TENSOR = 100
# From the gate opening to the host seeing an idle device, with nothing queued.
_DRAIN_ALLOWANCE_US = 1_000
# A runner that sleeps between calls wakes on a cold core, where a Triton launch takes 110 us
# instead of 20. So runners spin between their turns, where there is a core for each.
_STAY_AWAKE_S = 0.05
# A spare worker's warm-up takes GPU time slices of about 0.5 ms. Few samples of a shorter kernel
# meet one, but enough samples of a longer kernel do to blur the result, so spares are suspended.
_LONG_CALL_US = 300

_secret = random.SystemRandom()


@dataclass
class _Series:
    """One entrant's samples from one timer. The first of each list is a warm-up."""

    readings: list[Reading] = field(default_factory=list)
    unexplained_us: list[float] = field(default_factory=list)
    samples: Samples = field(default_factory=lambda: Samples(times_us=[]))

    @property
    def wall_us(self) -> list[float]:
        return [reading.wall_us for reading in self.readings[1:]]

    @property
    def blocks_on_gate(self) -> bool:
        return sum(each.outlasted_gate for each in self.readings) > max(2, len(self.readings) / 2)


_Pass = dict[Contestant, _Series]


class CaseTimer:
    def __init__(
        self,
        conduct: Conduct,
        reference: Reference,
        standard: Standard,
        contestants: Sequence[Contestant],
        case: str,
    ) -> None:
        self._conduct, self._reference, self._standard = conduct, reference, standard
        self._contestants, self._case = contestants, case
        self._inputs = FreshInputs(conduct, reference, case)
        self._gate_limit_us: dict[Contestant, float] = defaultdict(float)
        self._checks_outputs = not standard.as_origin
        has_cores = len(contestants) < len(os.sched_getaffinity(0))
        self._stay_awake_s = _STAY_AWAKE_S if has_gpu() and has_cores else 0.0

    @property
    def _field(self) -> list[Contestant]:
        return [each for each in self._contestants if each.case]

    def run(self) -> None:
        wall, rounds = self._time_on_wall()
        timer, timed = self._time_on_device(wall, rounds) if has_gpu() else ("wall", wall)
        self._conduct.engine.send(Hush(quiet=False))
        for contestant in self._field:
            assert contestant.case
            series = timed[contestant]
            contestant.case.timing = Timing(
                timer=timer,
                samples_us=series.wall_us if timer == "wall" else series.samples.times_us[1:],
                wall_samples_us=wall[contestant].wall_us,
                launches=series.samples.launches,
            )

    def _time_on_wall(self) -> tuple[_Pass, int]:
        """Also returns how many rounds the time budget allows."""
        wall: _Pass = defaultdict(_Series)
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
        for_each(self._field, lambda each: _cross_check(each, wall[each]))
        return wall, rounds

    def _time_on_device(self, wall: _Pass, rounds: int) -> tuple[TimerName, _Pass]:
        for contestant in self._field:
            host_us = statistics.median(each.host_us for each in wall[contestant].readings)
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
            if not all(_is_complete(timed[each]) for each in self._field):
                continue
            if culprit := next(
                (each for each in self._field if _saw_too_little(timed[each])), None
            ):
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
        timed: _Pass = defaultdict(_Series)
        started: list[bool] = []

        def start(contestant: Contestant) -> None:
            started.append(contestant.ask(StartTimer(timer=timer), TimerStarted).works)

        def stop(contestant: Contestant) -> None:
            timed[contestant].samples = contestant.ask(StopTimer(), Samples)

        for_each(self._field, start)
        if all(started):
            self._round(timed)
            self._rounds(timed, rounds)
        for_each(self._field, stop)
        return timed

    def _fall_back(self, wall: _Pass, reason: str) -> tuple[TimerName, _Pass]:
        self._conduct.warn("timer_fallback", f"Both sides got wall time, because {reason}.")
        return "wall", wall

    def _rounds(self, results: _Pass, count: int) -> None:
        checked = _secret.randrange(count) if self._checks_outputs else None
        for number in range(count):
            if not self._field or any(results[each].blocks_on_gate for each in self._field):
                return
            self._round(results, check=number == checked)

    def _round(self, results: _Pass, *, check: bool = False) -> None:
        """One call each, in random order, on the same fresh inputs and a cold L2."""
        conduct = self._conduct
        name = f"case {self._case}, in a timed call"
        (inputs, unchanged), seed = self._inputs.next(), _secret.getrandbits(32)
        trial = Trial(conduct, self._reference, self._standard, name, inputs, seed)

        def order(contestant: Contestant) -> Call:
            return Call(
                inputs=conduct.exchange.stage(inputs, unchanged=unchanged, cold=True),
                seed=seed,
                gate_limit_us=self._gate_limit_us[contestant],
                stay_awake_s=self._stay_awake_s,
            )

        def sample(contestant: Contestant) -> None:
            reading = contestant.call(partial(order, contestant))
            if reading.interpreted:  # a baseline in Triton, with no GPU: its time means nothing
                contestant.case = None
                return
            results[contestant].readings.append(reading)
            bookkeeping_us = _BOOKKEEPING_US_A_TENSOR * len(inputs.views)
            results[contestant].unexplained_us.append(
                contestant.round_trip_s * 1e6 - reading.wall_us - bookkeeping_us
            )
            # Only now does the runner learn that this call is checked.
            if check and contestant.entrant.kind == "kernel":
                self._check(trial, contestant)

        for_each(_secret.sample(self._field, len(self._field)), sample)

    def _check(self, trial: Trial, contestant: Contestant) -> None:
        if not self._checks_outputs or not (fault := trial.find_fault(contestant)):
            return
        if trial.reference_repeats_itself():
            fault.next_step = (
                "The first calls were right and a later one was not. Look for a race, or for "
                "results or state kept between calls."
            )
            contestant.fail(fault)
        self._checks_outputs = False
        self._conduct.warn(
            "stateful_reference",
            "The reference's answer changes from call to call, so outputs were checked before "
            "timing but not during it. Pass its state in as an input.",
        )


def _cross_check(contestant: Contestant, series: _Series) -> None:
    """A runner reports its own times. The judge's clock bounds how far it can understate them."""
    claimed_us = statistics.median(series.wall_us)
    if min(series.wall_us) <= 0 or min(series.unexplained_us) > claimed_us + _CLOCK_ALLOWANCE_US:
        contestant.reject("reported much less time than the judge's own clock saw")


def _is_complete(series: _Series) -> bool:
    return len(series.samples.times_us) == len(series.readings) > 0


def _saw_too_little(series: _Series) -> bool:
    """True where a call launched nothing, or kept the device busy out of the timer's sight."""
    times_us = series.samples.times_us[1:]
    drain_us = statistics.median(series.wall_us)
    return min(times_us) <= 0 or 2 * statistics.median(times_us) + _DRAIN_ALLOWANCE_US < drain_us
