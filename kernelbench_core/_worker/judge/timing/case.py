"""Timing candidates on one case. `docs/method/timing.md` explains the method."""

import contextlib
import statistics
from collections.abc import Iterator
from functools import partial

from ...._contracts import notices
from ...._contracts.job import Failure
from ...._contracts.messages.protocol import (
    Done,
    Release,
    Samples,
    StartTimer,
    StopTimer,
    TimerStarted,
)
from ...._contracts.results import Notice, TimerName
from ...._contracts.statistics import samples_needed
from ...._device.current import device
from ...._device.timing.ladder import choose_timer
from ...._device.timing.series import WALL_SHARE, Series, gate_limit_for
from ..candidate import RemoteCandidate, for_each
from .rounds import Pass, Rounds

# A spare worker's warm-up takes GPU time slices of about 0.5 ms. Few samples of a shorter kernel
# meet one, but enough samples of a longer kernel do to blur the result, so spares are suspended.
_LONG_CALL_US = 300
# Beyond this, cold instruction caches are too small a part of a call to be worth a second one.
_MAX_REHEARSED_US = 2000
_ROUNDS_BEFORE_REJECTING = 20
_FIRST_STAGE_SAMPLES = 16  # mostly enough, so that the trace is read once

_UNDERSTATED = "reported much less time than the judge's own clock saw"
_TOO_BUSY = Failure(
    status="unavailable",
    summary="The machine is so busy that the judge's clock cannot confirm the kernel's times.",
    next_step="Stop other work on its GPU and cores, or send it with timed=false.",
)
_REPEATS_UNCHECKED = Notice(
    code="fixed_inputs",
    message="do_bench repeats unchecked calls on the same inputs, so a kernel that remembers its "
    "result would look fast. Confirm a gain with the trace timer.",
)


class CaseTimer:
    def __init__(self, rounds: Rounds) -> None:
        self._rounds, self._context = rounds, rounds.context
        self._wall = Pass()
        self._timed: dict[TimerName, Pass] = {"wall": self._wall}

    @property
    def _active(self) -> list[RemoteCandidate]:
        return self._rounds.active

    def run(self) -> None:
        rounds, context = self._rounds, self._context
        context.begin(f"warming up on case {rounds.case}")  # torch.compile compiles here
        # Only kernels went through the checks, and where outputs land can move a short time.
        for_each(self._active, lambda each: each.ask(Release(everything=False), Done))
        for _ in range(rounds.method.warmup):
            rounds.warm_up(Pass())
        rounds.make_room_for_turns()  # now, since other jobs will be waiting
        with context.device_to_itself():
            context.begin(f"timing case {rounds.case}")
            timer = self._time()
        for each in self._active:
            assert each.case
            each.case.timing = self._timed[timer][each].as_timing(timer, self._wall[each])

    def _time(self) -> TimerName:
        rounds = self._rounds
        rounds.warm_up(self._wall, peak_memory=True)
        if all(self._wall[each].last_wall_us < _MAX_REHEARSED_US for each in self._active):
            rounds.rehearse_if_possible()
        if device().is_gpu and not rounds.rehearses:
            self._context.suspend_spares()
        with rounds.on_one_core(), contextlib.ExitStack() as stack:
            for each in self._active:  # the slowest may take nearly all of every round
                stack.enter_context(each.free_of_charge(rounds.method.budget_s * len(self._active)))
            if (timer := self._choose_timer()) == "wall":
                self._time_on_wall(1)
        if self._active:
            self._warn_of_disturbances()
        return timer

    def _time_on_wall(self, budget_share: float) -> None:
        rounds, wall = self._rounds, self._wall
        most = rounds.affordable(wall, budget_share)
        is_long = (statistics.median(wall[each].wall_us) > _LONG_CALL_US for each in self._active)
        if device().is_gpu and rounds.rehearses and any(is_long):
            self._context.suspend_spares()
        rounds.fill(wall, rounds.method.min_samples if rounds.method.precision else most)
        if budget_share == 1:  # otherwise it gives only the host's share, which needs no precision
            rounds.fill(wall, self._needed(wall, "wall", most))
        if rounds.must_start_over(wall):
            wall.start_over()
            return self._time_on_wall(budget_share)
        self._confirm_wall_times()

    def _confirm_wall_times(self) -> None:
        rounds, wall, plain = self._rounds, self._wall, self._wall
        liars = [each for each in self._active if wall[each].understates_wall_time()]
        if liars and rounds.rehearses:  # those take time that the runner does not report
            if device().is_gpu:  # beside another process, our spares' slices use up the allowance
                self._context.suspend_spares()
            plain = rounds.without_rehearsals(_ROUNDS_BEFORE_REJECTING)
            liars = [each for each in liars if each.case and plain[each].understates_wall_time()]
        if is_shared := bool(liars) and self._is_busy() and rounds.disturbances.is_shared():
            liars = [each for each in liars if plain[each].understates_wall_time(is_shared=True)]
        # On a busy machine, each step off the clock waits for a time slice, and a baseline's too.
        controls = [wall[each] for each in self._active if each.spec.is_baseline]

        def fail(liar: RemoteCandidate) -> None:
            if is_shared or any(map(wall[liar].is_held_up_like, controls)):
                liar.fail(_TOO_BUSY)
            liar.reject(_UNDERSTATED)

        for_each(liars, fail)

    def _needed(self, timed: Pass, timer: TimerName, most: int) -> int:
        if not (precision := self._rounds.method.precision) or not self._active:
            return most
        sides = [timed[each].times_us(timer) for each in self._active]
        if any(len(each) < 2 or min(each) <= 0 for each in sides):  # they will not stand
            return 0
        return min(most, samples_needed(sides, precision))

    def _choose_timer(self) -> TimerName:
        wanted, warn = self._rounds.method.timer, self._context.note
        if wanted == "do_bench" and wanted in device().TIMERS and self._rounds.reference.backward:
            warn(
                notices.wall_stood_in("do_bench repeats calls, and a backward pass runs only once")
            )
            return "wall"
        time_on_wall = partial(self._time_on_wall, WALL_SHARE)
        timer = choose_timer(device(), wanted, time_on_wall, self._time_with, warn)
        if timer == "do_bench":
            warn(_REPEATS_UNCHECKED)
        return timer

    def _time_with(self, timer: TimerName) -> list[tuple[str, Series]]:
        rounds, method = self._rounds, self._rounds.method
        for each in self._active:
            rounds.gate_limit_us[each] = gate_limit_for(self._wall[each].longest_host_us)
        self._context.begin(f"timing case {rounds.case} with the {timer} timer")
        # Its samples are many calls each, which may change an input, so the last has no answer.
        if is_repeated := timer == "do_bench":
            rounds.calls_in_turn = 1
        self._timed[timer] = timed = Pass(can_be_checked=not is_repeated)
        least = method.min_tiny_samples if rounds.is_tiny and not is_repeated else 0
        most = 0
        with self._running(timer, timed) as works:
            if works:
                most = rounds.affordable(timed, 1 - WALL_SHARE)
                first_stage = min(most, _FIRST_STAGE_SAMPLES) if method.precision else most
                rounds.fill(timed, max(least, first_stage))
        if works and not any(timed[each].objection("") for each in self._active):
            if (needed := self._needed(timed, timer, most)) >= timed.rounds:
                with self._running(timer, timed):
                    rounds.fill(timed, needed)
            if rounds.must_start_over(timed):
                return self._time_with(timer)
        return [(each.spec.label, timed[each]) for each in self._active]

    @contextlib.contextmanager
    def _running(self, timer: TimerName, timed: Pass) -> Iterator[bool]:
        """Gives whether it works for anyone. Its samples can be read only once it has stopped."""
        started: list[TimerStarted] = []
        order = StartTimer(timer=timer)
        for_each(self._active, lambda each: started.append(each.ask(order, TimerStarted)))
        yield any(each.works for each in started)
        for_each(self._active, lambda each: timed[each].add(each.ask(StopTimer(), Samples)))

    def _warn_of_disturbances(self) -> None:
        for warning in self._rounds.disturbances.warnings(may_be_shared=self._is_busy()):
            self._context.note(warning)

    def _is_busy(self) -> bool:
        if is_busy := device().is_busy():  # it may be our own spares, warming up
            self._context.suspend_spares()
        return is_busy
