"""Finding the factor on the inputs that takes an operand beyond one of its thresholds.

An operand grows as some power of that factor: 1 for a sum, 2 for a product, 0 after a norm. Two
observations give the power, and so the factor.
"""

import math
from dataclasses import dataclass

from .branches import Branches, Place, Site
from .operators import EXPONENTIALS

_BEYOND = 1.5  # times a threshold, so that a kernel which ignores it is grossly wrong
_AIM = 2.0
_MIN_POWER = 0.25
_MAX_OCTAVES = 44  # squares then stay normal numbers in float32


@dataclass(frozen=True)
class Goal:
    place: Place
    threshold: float
    is_floor: bool  # most values must fall to it, not the largest rise beyond it

    @property
    def is_overflow(self) -> bool:
        return self.place[0] in EXPONENTIALS

    def progress(self, site: Site) -> float:
        """In octaves, and 0 or more once it is reached. NaN where nothing can be told."""
        if self.is_floor:
            ratio = abs(self.threshold) / site.typical if site.typical else math.inf
        else:
            ratio = (site.high if self.threshold > 0 else site.low) / self.threshold / _BEYOND
        return math.log2(ratio) if ratio > 0 else math.nan


class Steering:
    def __init__(self, own: Branches) -> None:
        self._own = own
        self.goals = [goal for place, site in own.sites.items() for goal in _goals(place, site)]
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
    return [Goal(place, each, is_floor=abs(each) < site.typical) for each in thresholds]


def _progress(goal: Goal, branches: Branches) -> float:
    site = branches.sites.get(goal.place)
    return goal.progress(site) if site else math.nan
