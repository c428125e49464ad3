"""Checking entrants on one case, over several trials."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from .._models.errors import shorten
from .._models.job import Failure
from .._tensors.bundle import Bundle
from .._tensors.models import weights_of
from .._workers.protocol import Adopted, AdoptWeights, Call
from .conduct import Conduct
from .contestant import Contestant, Dropped
from .reference import Reference
from .trial import Standard, Trial

TRIALS = 3


def for_each(contestants: Sequence[Contestant], step: Callable[[Contestant], object]) -> None:
    """Take a step with all that are still in the case. One dropping out stops no other."""
    for contestant in contestants:
        if contestant.case:
            with contextlib.suppress(Dropped):
                step(contestant)


def check_case(
    conduct: Conduct,
    reference: Reference,
    standard: Standard,
    contestants: Sequence[Contestant],
    case: str,
    origin_seeds: list[int] | None,
) -> None:
    for number in range(len(origin_seeds) if origin_seeds else TRIALS):
        if origin_seeds:
            input_seed = call_seed = origin_seeds[number]
        else:
            input_seed, call_seed = (
                conduct.seed_for(use, case, number) for use in ("draw", "call")
            )
        name = f"case {case}, trial {number + 1}"
        conduct.begin(f"checking {name}")
        trial = Trial(conduct, reference, standard, name, reference.draw(input_seed), call_seed)
        for_each(contestants, partial(_check, trial, is_first=number == 0))
        if not any(each.case for each in contestants):
            if not contestants or not all(each.in_play for each in contestants):
                _ = trial.answer  # if the reference fails too, the task is to blame
            return
        del trial  # before the next draw, which may need its memory


def _check(trial: Trial, contestant: Contestant, *, is_first: bool) -> None:
    def attempt() -> Failure | None:
        stage = trial.conduct.exchange.stage
        contestant.call(lambda: Call(inputs=stage(trial.inputs), seed=trial.call_seed))
        return trial.find_fault(contestant)

    fault = attempt()
    # Weights are copied only after a failure. A kernel that repacks its weights when it is
    # constructed is right as it stands, and copying the plain ones over them would break it.
    if fault and is_first and not trial.standard.as_origin and _copy_weights(trial, contestant):
        assert contestant.case
        contestant.case.max_abs_error = contestant.case.relative_rms_error = None
        fault = attempt()
    if fault:
        contestant.fail(fault)


def _copy_weights(trial: Trial, contestant: Contestant) -> bool:
    weights = weights_of(trial.reference.model)
    if not weights:
        return False
    staged = trial.conduct.exchange.stage(Bundle.pack([weights]))
    adopted = contestant.ask(AdoptWeights(weights=staged), Adopted)
    advice = "Create the same layers as the reference, in the same order."
    if adopted.unmatched:
        names = shorten(", ".join(adopted.unmatched), 200)
        message = f"The kernel has nothing shaped like the reference's {names}. {advice}"
        contestant.warn("weights_unmatched", message)
    if adopted.copied:
        names = shorten(", ".join(adopted.copied), 200)
        message = f"The kernel drew other values for {names}, so they were copied in. {advice}"
        contestant.warn("weights_copied", message)
    return bool(adopted.copied)
