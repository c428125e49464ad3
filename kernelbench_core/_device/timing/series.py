"""One candidate's samples from one timer, and the reasons not to believe them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._contracts.job import Timing
from ..._contracts.messages.protocol import Reading, Samples
from ..._contracts.results import TimerName

# A message's round trip and the runner's bookkeeping, with a wide margin for a busy machine.
_CLOCK_ALLOWANCE_US = 5_000
# Beside another process, each of a call's steps off the clock waits for a time slice of the GPU.
_SHARED_CLOCK_ALLOWANCE_US = 10_000
# From the gate opening to the host seeing an idle device, with nothing queued.
_DRAIN_ALLOWANCE_US = 1_000
# A call this much faster than every checked one may have skipped its work.
_SUSPICIOUS_SHARE = 0.8
_VERY_SUSPICIOUS_SHARE = 0.5
_MAX_GATE_LIMIT_US = 100_000

PILOT_ROUNDS = 3
WALL_SHARE = 0.25  # of a time budget, where a device timer is to follow


@dataclass
class Series:
    """A round has a reading for the forward pass, and one for any backward. The first warms up."""

    rounds: list[list[Reading]] = field(default_factory=list)
    rounds_s: list[float] = field(default_factory=list)  # with all that it took to set each up
    unexplained_us: list[float] = field(default_factory=list)
    samples: Samples = field(default_factory=lambda: Samples(times_us=[]))
    fastest_checked_us: float = math.inf

    @property
    def wall_us(self) -> list[float]:
        return [sum(each.wall_us for each in passes) for passes in self.rounds[1:]]

    @property
    def round_s(self) -> float:
        return statistics.median(self.rounds_s[1:])

    @property
    def host_us(self) -> float:
        return statistics.median(sum(each.host_us for each in passes) for passes in self.rounds[1:])

    @property
    def peak_memory_bytes(self) -> int | None:
        """Only the first round of the wall timer's series measures it."""
        return self.rounds[0][-1].peak_memory_bytes

    @property
    def longest_host_us(self) -> float:
        return statistics.median(max(each.host_us for each in passes) for passes in self.rounds)

    @property
    def blocks_on_gate(self) -> bool:
        blocked = sum(any(each.outlasted_gate for each in passes) for passes in self.rounds)
        return blocked > max(2, len(self.rounds) / 2)

    @property
    def is_complete(self) -> bool:
        return len(self.samples.times_us) == sum(map(len, self.rounds)) > 0

    @property
    def last_wall_us(self) -> float:
        return sum(each.wall_us for each in self.rounds[-1])

    @property
    def last_was_suspiciously_fast(self) -> bool:
        return self.last_wall_us < _SUSPICIOUS_SHARE * self.fastest_checked_us

    @property
    def may_hide_skipped_work(self) -> bool:
        """Only the last call of a turn can be checked, so the others may not be much faster."""
        checked_us, wall_us = self.fastest_checked_us, self.wall_us
        return (
            statistics.median(wall_us) < _SUSPICIOUS_SHARE * checked_us
            or min(wall_us) < _VERY_SUSPICIOUS_SHARE * checked_us
        )

    def understates_wall_time(self, *, is_shared: bool = False) -> bool:
        """A runner reports its own times. The judge's clock bounds how far it can understate."""
        allowance_us = _SHARED_CLOCK_ALLOWANCE_US if is_shared else _CLOCK_ALLOWANCE_US
        allowed_us = statistics.median(self.wall_us) + allowance_us * len(self.rounds[0])
        return min(self.wall_us) <= 0 or min(self.unexplained_us) > allowed_us

    def is_held_up_like(self, other: "Series") -> bool:
        delay_us = 2 * statistics.median(other.unexplained_us)
        return min(self.wall_us) > 0 and min(self.unexplained_us) < delay_us

    @property
    def saw_too_little(self) -> bool:
        """True where a call launched nothing, or kept the device busy out of the timer's sight."""
        times_us = self.times_us("trace")
        seen_us = 2 * statistics.median(times_us) + _DRAIN_ALLOWANCE_US
        return min(times_us) <= 0 or seen_us < statistics.median(self.wall_us)

    def objection(self, subject: str) -> str | None:
        """Why a device timer's samples cannot stand, if they cannot."""
        if self.blocks_on_gate:
            return (
                f"{subject} waits for the device (.item(), a copy to the host, a synchronize) or "
                "takes too long to launch. Remove that to get device time"
            )
        if not self.is_complete:
            return f"the timer did not work for {subject}"
        if self.saw_too_little:
            return f"the timer saw little or none of the work of {subject}"
        return None

    def add(self, samples: Samples) -> None:
        self.samples.times_us += samples.times_us
        self.samples.launches += samples.launches

    def times_us(self, timer: TimerName) -> list[float]:
        return [*map(sum, self._passes_us(timer))]

    def as_timing(self, timer: TimerName, wall: "Series") -> Timing:
        launches = [int(sum(each)) for each in self._by_round(self.samples.launches)]
        return Timing(
            timer=timer,
            samples_us=self.times_us(timer),
            wall_samples_us=wall.wall_us,
            backward_samples_us=[each for passes in self._passes_us(timer) for each in passes[1:]],
            host_us=wall.host_us,
            launches=statistics.median_low(launches) if launches else None,
            peak_memory_bytes=wall.peak_memory_bytes,
        )

    def _passes_us(self, timer: TimerName) -> list[Sequence[float]]:
        on_wall = [each.wall_us for passes in self.rounds for each in passes]
        return self._by_round(on_wall if timer == "wall" else self.samples.times_us)

    def _by_round(self, values: Sequence[float]) -> list[Sequence[float]]:
        width = len(self.rounds[0])
        return [values[start : start + width] for start in range(width, len(values), width)]


def gate_limit_for(host_us: float) -> float:
    """How long a device timer's gate should wait for a call that usually returns in `host_us`."""
    return min(_MAX_GATE_LIMIT_US, 4 * host_us + 2000)
