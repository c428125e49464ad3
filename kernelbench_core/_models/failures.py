"""Failures that both the engine and the judge can find."""

import signal

from .job import Ending, Failure

STAY_WITHIN_LIMITS = (
    "Look for a loop that keeps allocating, forking, writing or printing. `environment` gives "
    "the limits, and the settings that raise them."
)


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


def describe_exit(ending: Ending) -> str:
    if ending.excess:
        return f"was killed for {ending.excess}"
    if (code := ending.code) >= 0:
        return f"exited with code {code}"
    known = -code in set(signal.Signals)
    return f"was killed by {signal.Signals(-code).name if known else f'signal {-code}'}"
