"""Failures that both the scheduler and the judge can find."""

import signal

from .job import Ending, Failure

# What a process that has run the kernel may say of it.
REPORTABLE = ("build_error", "runtime_error", "unavailable")
STAY_WITHIN_LIMITS = (
    "Look for a loop that keeps allocating, forking, writing or printing. `environment` gives "
    "the limits, and the settings that raise them."
)
NO_SKIPPING = (
    "Make the kernel handle that input. A test that runs for the reference must run for it."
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


class Unshippable(Exception):
    """Its text completes "It cannot be shipped, since", and may go on with a sentence of advice."""

    @property
    def failure(self) -> Failure:
        why, _, advice = str(self).partition(". ")
        return Failure(
            status="rejected",
            summary=f"It passed its task, but cannot be shipped, since {why}.",
            next_step=f"{advice}." if advice else "Change that in the task or the kernel.",
        )


def no_benchmark() -> Failure:
    return Failure(
        status="bad_task",
        summary="The package has no benchmark, so there is no call to profile or to tune by.",
        next_step="Mark a test with pytest.mark.performance, and have it pass the kernel to the "
        "fixture measure_runtime_torch.",
    )


def describe_exit(ending: Ending) -> str:
    if ending.excess:
        return f"was killed for {ending.excess}"
    if (code := ending.code) >= 0:
        return f"exited with code {code}"
    known = -code in set(signal.Signals)
    return f"was killed by {signal.Signals(-code).name if known else f'signal {-code}'}"


def timed_out(phase: str, limit_s: float) -> Failure:
    return Failure(
        status="timeout",
        summary=f"The time limit of {limit_s:g} s ran out while {phase}.",
        next_step="Look for a loop or a wait that never ends. If the work is only slow, raise "
        "timeout_s, build or try fewer variants of it, or pass smaller `cases`.",
    )


def crashed(phase: str, ending: Ending) -> Failure:
    if ending.excess:
        next_step = STAY_WITHIN_LIMITS
    elif ending.code == -signal.SIGKILL:
        next_step = "The system may have run out of memory: allocate less on the host."
    else:
        next_step = (
            "Look for an out-of-bounds access, a pointer that is not to host memory, or a call to "
            "exit. The log from get_run has its last output."
        )
    summary = f"The kernel's process {describe_exit(ending)} while {phase}."
    return Failure(status="runtime_error", summary=summary, next_step=next_step)
