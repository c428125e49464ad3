"""Failures that both the engine and the judge can find."""

import signal

from .job import Failure


class JobFailed(Exception):
    """Carries a failure out of the code that found it."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.summary)
        self.failure = failure


def internal_error(cause: str) -> Failure:
    return Failure(
        status="internal_error",
        summary=f"The evaluator failed, through no fault of the kernel: {cause}",
        next_step="Send the same request again. If it recurs, report it with the log from get_run.",
    )


def timeout(phase: str, limit_s: float) -> Failure:
    return Failure(
        status="timeout",
        summary=f"The time limit of {limit_s:g} s ran out while {phase}.",
        next_step="Look for a loop or a wait that never ends. If the work is only slow, raise "
        "timeout_s, autotune over fewer configurations, or pass smaller `cases`.",
    )


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    known = -code in set(signal.Signals)
    return f"was killed by {signal.Signals(-code).name if known else f'signal {-code}'}"
