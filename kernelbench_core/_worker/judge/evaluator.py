"""The judge's side of a checker, which fills in each candidate's outcome."""

from abc import ABC, abstractmethod

from ..._contracts.job import Outcome
from .candidate import RemoteCandidate
from .context import JudgeContext


class Evaluator(ABC):
    tolerance: str | None = None  # in the words of the result

    def __init__(self, context: JudgeContext, candidates: list[RemoteCandidate]) -> None:
        self._context, self._candidates = context, candidates
        self._kernels = [each for each in candidates if not each.spec.is_baseline]

    def complete(self, outcome: Outcome) -> None:
        outcome.tolerance = self.tolerance

    @abstractmethod
    def run(self) -> None:
        """Raises `JobFailed` for what is no one candidate's fault."""
