"""A search: screen every configuration, have the judge rank the best few, then time the winner."""

import math
import re
import time
from statistics import geometric_mean, median

import anyio.to_thread

from ..._contracts.job import (
    Attempt,
    Candidate,
    CandidateOutcome,
    Failure,
    Job,
    Outcome,
    Search,
    Searched,
)
from ..._contracts.space import Configuration, describe
from ..._tasks.checkers import checker_of
from ..._tasks.sources.constants import Constants
from ..executor import Observer
from .device import LocalDevice
from .examiner import Stopped
from .screening import Screening

_MAX_FINALISTS = 4
_NEAR = 1.1  # times the fastest that was screened
# A judge and the finalists; then the winner, the baseline and the kernel as it was sent.
_WORKERS_NEEDED = 1 + _MAX_FINALISTS + 3


async def tune(device: LocalDevice, job: Job, search: Search, observer: Observer) -> Outcome:
    tuner = await anyio.to_thread.run_sync(_Tuner, device, job, search, observer)
    return await tuner.run()


class _Tuner:
    def __init__(self, device: LocalDevice, job: Job, search: Search, observer: Observer) -> None:
        self._device, self._job, self._search, self._observer = device, job, search, observer
        self._kernel, self._baseline = job.candidates
        assert self._kernel.source
        self._constants = Constants(self._kernel.source)
        self._attempts: list[Attempt] = []

    async def run(self) -> Outcome:
        try:
            outcome = await (self._confirm_known() if self._search.reused_from else self._find())
        except Stopped as error:
            if error.failure.status in ("build_error", "runtime_error"):  # no kernel has run yet
                error.failure.status = "bad_task"
            outcome = Outcome(failure=error.failure)
        finally:
            self._device.pool.refill()
        outcome.searched = outcome.searched or Searched(attempts=self._attempts)
        return outcome

    async def _confirm_known(self) -> Outcome:
        self._attempts = [Attempt(configuration=self._search.configurations[0])]
        if outcome := await self._confirm(self._attempts[0]):
            return outcome
        return self._none_passed("Send it with its space and reuse=false, to search again.")

    async def _find(self) -> Outcome:
        device = self._device
        screening = Screening(device, self._job, self._search, self._variant, self._observer)
        self._attempts = screening.attempts
        await screening.run(on_last_round=lambda: device.pool.stock(_WORKERS_NEEDED))
        is_last_chance = False
        while not is_last_chance:
            is_last_chance = time.monotonic() > screening.deadline
            if not (finalists := self._finalists(with_original=is_last_chance)):
                break
            candidates = [self._variant(each.configuration) for each in finalists]
            outcome = await self._judge(candidates, seed=self._job.seed ^ 1)
            if outcome.failure:
                return outcome
            pairs = list(zip(finalists, outcome.candidates, strict=True))
            for attempt, found in pairs:
                attempt.is_checked, attempt.failure = True, found.failure
            for attempt, _ in sorted(pairs, key=lambda each: _typical_us(each[1])):
                if not attempt.failure and (confirmed := await self._confirm(attempt)):
                    return confirmed
        return self._none_passed("Mend the kernel with build_and_test, or change the space.")

    def _finalists(self, *, with_original: bool) -> list[Attempt]:
        """A wrong configuration is often the fastest, so the next few may be needed too."""
        left = [each for each in self._attempts if not (each.is_checked or each.failure)]
        left.sort(key=lambda each: each.screened_us or 0)
        limit_us = _NEAR * (left[0].screened_us or 0) if left else 0
        if any(each.is_checked for each in self._attempts):
            limit_us = math.inf
        chosen = [each for each in left[:_MAX_FINALISTS] if (each.screened_us or 0) <= limit_us]
        original = [each for each in left if each.configuration == self._search.as_sent]
        return chosen + [each for each in original if with_original and each not in chosen]

    async def _confirm(self, winner: Attempt) -> Outcome | None:
        """In new processes and on new inputs: the least of several times is partly luck."""
        candidates = [self._variant(winner.configuration), self._baseline]
        as_sent = self._search.as_sent
        is_broken = any(each.failure for each in self._attempts if each.configuration == as_sent)
        if winner.configuration != as_sent and not is_broken:
            original = {"label": "the kernel as sent", "is_baseline": True}
            candidates.append(self._kernel.model_copy(update=original))
        outcome = await self._judge(candidates, seed=self._job.seed)
        if outcome.failure:
            return outcome
        winner.is_checked, winner.failure = True, outcome.candidates[0].failure
        if winner.failure:
            return None
        outcome.searched = Searched(
            attempts=self._attempts, winner=winner.configuration, candidates=candidates
        )
        outcome.files = _tuned_files(self._kernel, candidates[0])
        return outcome

    async def _judge(self, candidates: list[Candidate], seed: int) -> Outcome:
        job = self._job.model_copy(update={"candidates": candidates, "search": None, "seed": seed})
        return await self._device.evaluate(job, self._observer)

    def _none_passed(self, next_step: str) -> Outcome:
        failed = [each for each in self._attempts if each.failure]
        failed.sort(key=lambda each: each.configuration != self._search.as_sent)
        if not (failed and (first := failed[0].failure)):
            summary = f"No configuration had been timed after {self._search.budget_s:g} s."
            return Outcome(
                failure=Failure(status="timeout", summary=summary, next_step="Raise budget_s.")
            )
        if first.status in ("unavailable", "bad_task"):
            return Outcome(failure=first)
        where = describe(failed[0].configuration)
        words = {
            "summary": f"No configuration passed. With {where}: {first.summary}",
            "next_step": f"{first.next_step} {next_step}",
        }
        return Outcome(failure=first.model_copy(update=words))

    def _variant(self, configuration: Configuration) -> Candidate:
        return Candidate(
            label=describe(configuration), source=self._constants.set_to(configuration)
        )


def _typical_us(outcome: CandidateOutcome) -> float:
    medians = [median(case.timing.samples_us) for case in outcome.cases if case.timing]
    return geometric_mean(medians) if medians and all(medians) else math.inf


def _tuned_files(original: Candidate, tuned: Candidate) -> dict[str, bytes]:
    assert original.source and tuned.source
    files = checker_of(tuned.source).tuned_files(original.source, tuned.source)
    return {
        "tuned_" + re.sub(r"[^\w.-]", "_", name)[-100:]: text.encode()
        for name, text in files.items()
    }
