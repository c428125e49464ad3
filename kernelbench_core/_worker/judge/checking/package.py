"""What a package's own tests cannot see, and its kernel's run beside its reference's can."""

import re
from collections import Counter
from dataclasses import dataclass, field

from ...._contracts.failures import NO_SKIPPING
from ...._contracts.job import Failure
from ...._contracts.messages.protocol import Response, Tested
from ...._device.current import device
from ..candidate import RemoteCandidate


@dataclass
class PackageRun:
    tested: Tested
    responses: dict[tuple[str, str], Response] = field(default_factory=dict)

    @property
    def may_remember(self) -> bool:
        return not {"unchanged", "slower"}.isdisjoint(self.responses.values())

    @property
    def needs_reference(self) -> bool:
        tested = self.tested
        if tested.failure:
            return tested.failure.status == "unavailable" and bool(tested.skipped)
        return bool(tested.skipped) or tested.may_choose_tests or self.may_remember


def hold_to_reference(candidate: RemoteCandidate, own: PackageRun, reference: PackageRun) -> None:
    outcome = candidate.outcome
    failure = _skipped_test(own.tested, reference.tested)
    failure = failure or _uncollected_test(own.tested, reference.tested)
    for (test, output), response in own.responses.items():
        if reference.responses.get((test, output)) != "changed":
            continue
        if response == "unchanged":
            failure = failure or Failure(
                status="incorrect",
                summary=f"In {test}, {output} stays the same when the kernel's inputs are given "
                "other values in place. The reference's changes.",
                next_step="Compute the output on every call, and keep no earlier result.",
            )
        elif response == "slower":
            outcome.cases = [each for each in outcome.cases if each.name != test]
            outcome.untimeable.append(test)
            candidate.warn(
                "fixed_inputs",
                f"{test} gives no time. It repeats its inputs, and the kernel takes over twice as "
                "long on new ones, so it seems to remember its result.",
            )
    outcome.failure = failure or outcome.failure


def _skipped_test(own: Tested, reference: Tested) -> Failure | None:
    for skipped in own.skipped:  # which may be a whole file or class
        if any(f"{test}::".startswith(f"{skipped.name}::") for test in reference.passed):
            needs_gpu = not device().is_gpu and re.search("cuda|gpu", skipped.reason, re.IGNORECASE)
            return Failure(
                status="unavailable" if needs_gpu else "incorrect",
                summary=f"{skipped.name} passes for the reference, but did not for the kernel: "
                f"{skipped.reason}",
                next_step="Use a machine with a GPU." if needs_gpu else NO_SKIPPING,
            )
    return None


def _uncollected_test(own: Tested, reference: Tested) -> Failure | None:
    """Parameters are counted and not matched, as they may be named after the kernel, or drawn."""
    if own.interpreted or not own.may_choose_tests:  # the first runs no benchmarks
        return None
    lacking = Counter(map(_function_of, reference.passed)) - Counter(map(_function_of, own.passed))
    for test in reference.passed:
        if _function_of(test) in lacking and test not in own.passed:
            return Failure(
                status="incorrect",
                summary=f"{test} passes for the reference, but the kernel keeps pytest from "
                "collecting it.",
                next_step="Restore what task.py reads from the kernel to list its tests. "
                f"{NO_SKIPPING}",
            )
    return None


def _function_of(test: str) -> str:
    return test.partition("[")[0]
