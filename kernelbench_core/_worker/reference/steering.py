"""Finding the factor on the inputs that takes an operand beyond one of its thresholds.

An operand grows as some power of that factor: 1 for a sum, 2 for a product, 0 after a norm. Two
observations give the power, and so the factor.
"""

import math
from dataclasses import dataclass, replace

from .branches import Branches, Place, Site
from .operators import EXPONENTIALS

_BEYOND = 1.5  # times a threshold, so that a kernel which ignores it is grossly wrong
_AIM = 2.0
_MIN_POWER = 0.25
_MIN_FLOAT16_FLOOR = 2.0**-17  # on the way to a lower one, the inputs would round to zero
_MAX_OCTAVES = 44  # squares then stay normal numbers in float32


@dataclass(frozen=True)
class Goal:
    place: Place
    threshold: float
    is_floor: bool  # most values must fall to it, not the largest rise beyond it
    is_raised: bool = False  # from the reference's own floor, which the dtype cannot reach

    @property
    def is_overflow(self) -> bool:
        return self.place[0] in EXPONENTIALS

    @property
    def is_epsilon(self) -> bool:
        return self.place[0] == "add"

    def progress(self, site: Site) -> float:
        """In octaves, and 0 or more once it is reached. NaN where nothing can be told."""
        if self.is_floor:
            ratio = abs(self.threshold) / site.typical if site.typical else math.inf
        else:
            ratio = (site.high if self.threshold > 0 else site.low) / self.threshold / _BEYOND
        return math.log2(ratio) if ratio > 0 else math.nan


class Steering:
    def __init__(self, own: Branches, *, in_float16: bool) -> None:
        self._own = own
        self.goals = [goal for place, site in own.sites.items() for goal in _goals(place, site)]
        if in_float16:
            self.goals = [*filter(None, (_in_float16(each, own) for each in self.goals))]
        self.goals.sort(key=lambda each: each.is_epsilon)  # last, since only a few get a trial
        self.see(own)

    def see(self, branches: Branches) -> None:
        """Drop the goals that a trial has reached."""
        self.goals = [each for each in self.goals if not _progress(each, branches) >= 0]

    def scale_for(self, goal: Goal, seen: dict[float, Branches]) -> float | None:
        """`seen` holds the branches at other scales. None if scaling does not lead there."""
        points = [
            (progress, math.log2(scale))
            for scale, branches in ({1.0: self._own} | seen).items()
            if math.isfinite(progress := _progress(goal, branches))
        ]
        if len(points) < 2:
            return None
        (before, start), (progress, octaves) = sorted(points)[-2:]
        power = (progress - before) / (octaves - start)
        if abs(power) < _MIN_POWER:
            return None
        step = (math.log2(_AIM) - progress) / power
        octaves += math.copysign(max(1, round(abs(step))), step)
        return 2.0**octaves if abs(octaves) <= _MAX_OCTAVES else None


def _goals(place: Place, site: Site) -> list[Goal]:
    thresholds = filter(None, site.thresholds)
    goals = (Goal(place, each, is_floor=abs(each) < site.typical) for each in thresholds)
    return [each for each in goals if each.is_floor or not each.is_epsilon]


def _in_float16(goal: Goal, own: Branches) -> Goal | None:
    if not goal.is_floor or abs(goal.threshold) >= _MIN_FLOAT16_FLOOR:
        return goal
    # A right kernel may store a product in float16, where it would keep too few bits.
    return None if own.has_products else replace(goal, threshold=_MIN_FLOAT16_FLOOR, is_raised=True)


def _progress(goal: Goal, branches: Branches) -> float:
    site = branches.sites.get(goal.place)
    return goal.progress(site) if site else math.nan
