"""The tolerances, as data. `docs/method/correctness.md` gives the reasoning behind each."""

import math
from dataclasses import dataclass
from typing import Literal

DEFAULT_RTOL = 0.01
# The base rule: more than this share of the elements must be close.
CLOSE_SHARE = 0.99
# That share allows no miss among a hundred elements, of which a right kernel has one now and then.
_MIN_COUNT_FOR_ONE_MISS = 32
# Keeps the base rule's relative error finite where the answer is zero.
SLACK_EPSILON = 1e-7


@dataclass(frozen=True)
class Rule:
    """`allclose` is a task's declared rule; `origin` is the same but relative to the kernel.

    `flashinfer` and `sol` are those formats' own, which need only `share` of the elements.
    """

    name: Literal["guarded", "slack", "strict", "allclose", "origin", "flashinfer", "sol"] = (
        "guarded"
    )
    rtol: float = DEFAULT_RTOL
    atol: float = 0.0
    only_cap: bool = False  # drops the demand that most elements are close
    share: float | None = None
    max_error: float = math.inf
    allows_negative_infinity: bool = False

    @property
    def uses_noise(self) -> bool:
        return self.name in ("guarded", "strict")

    def forgives(self, misses: float, count: int) -> bool:
        if self.share is not None:
            return (count - misses) / count >= self.share
        if self.name == "guarded" and misses == 1 and count >= _MIN_COUNT_FOR_ONE_MISS:
            return True
        return self.only_cap or count - misses > CLOSE_SHARE * count

    def __str__(self) -> str:
        if self.name in ("guarded", "slack", "strict"):
            return self.name if self.rtol == DEFAULT_RTOL else f"{self.name} (rtol={self.rtol:g})"
        share = "" if self.share is None else f", share={self.share:g}"
        return f"{self.name} (rtol={self.rtol:g}, atol={self.atol:g}{share})"
