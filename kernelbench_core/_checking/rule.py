"""The tolerances, as data. `docs/correctness.md` gives the reasoning behind each."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_RTOL = 0.01
# The base rule: more than this share of the elements must be close.
CLOSE_SHARE = 0.99
# Keeps the base rule's relative error finite where the answer is zero.
SLACK_EPSILON = 1e-7


@dataclass(frozen=True)
class Rule:
    """`allclose` is a task's declared rule; `origin` is the same but relative to the kernel."""

    name: Literal["guarded", "slack", "strict", "allclose", "origin"] = "guarded"
    rtol: float = DEFAULT_RTOL
    atol: float = 0.0
    only_cap: bool = False  # drops the demand that most elements are close

    @property
    def uses_noise(self) -> bool:
        return self.name in ("guarded", "strict")

    def __str__(self) -> str:
        if self.name in ("allclose", "origin"):
            return f"{self.name} (rtol={self.rtol:g}, atol={self.atol:g})"
        return self.name if self.rtol == DEFAULT_RTOL else f"{self.name} (rtol={self.rtol:g})"
