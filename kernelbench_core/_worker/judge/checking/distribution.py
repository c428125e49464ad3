"""Holding random outputs to the task's `output_cdf`, so that any stream of random numbers will do.

A value taken evenly from between P(X < x) and P(X <= x) is uniform if x is drawn as X is. So draws
from any number of distributions, discrete or not, make one sample.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from ...._contracts.errors import shorten
from ...._device.current import device
from ...._device.tensors.settings import private_generator
from ...._tasks.sources.importing import describe_error
from ...reference.answers import Tensors
from ...task.context import bad_task
from ..comparison.sketch import count_non_finite
from ..comparison.uniformity import Departure, worst_departure
from ..trial import Trial
from .fault import Fault

# A sampler is called again on one set of inputs, until it reaches any of these.
_MAX_CALLS, _MAX_DRAWS, _MAX_SAMPLING_S = 256, 1 << 22, 3
# Time ends it only after this many. With a few dozen, a sampler that is not random at all can pass.
_MIN_DRAWS = 1024

_READ_IT = "Read output_cdf in the task's source, from get_task, for what it requires."
_NEW_SEED = (
    "Each call needs new random numbers. Take the seed from torch's generator, as torch.randint "
    "does, and not from a constant or from its initial seed."
)
_OWN_NUMBERS = (
    "Each element needs a random number of its own. Make the generator's offset depend on the "
    "program and on the place in it."
)
_ONE_PLACE = "If that is at an edge, look at the masks and the grid."
_INFINITE = "A uniform number can be exactly 0, so keep it from a logarithm or a division."
_WRONG_ODDS = f"Check each scale and cut-off, and that what is kept is normalised again. {_READ_IT}"


def repeats(trial: Trial) -> Iterator[int]:
    """The numbers of as many calls as there is room and time for, or as a test needs."""
    draws = max(1, *(each.numel() for each in trial.answer.outputs.values()))
    deadline = time.monotonic() + _MAX_SAMPLING_S
    for number in range(_MAX_CALLS):
        is_needed = number < 2 or number * draws < _MIN_DRAWS
        if is_needed or (number * draws < _MAX_DRAWS and time.monotonic() < deadline):
            yield number


def wrong_distribution(trial: Trial, calls: Sequence[Tensors]) -> Fault | None:
    """`calls` holds the outputs of one or more calls on the trial's inputs."""
    if trial.criteria.check or trial.reference.backward:
        raise bad_task("A task with output_cdf can have neither a check nor a backward pass.")
    if not (fault := _fault_in(trial, calls)):
        return None
    controls = []
    for number, _ in zip(repeats(trial), calls, strict=False):
        again = replace(trial, call_seed=trial.call_seed ^ number)
        controls.append({name: each.clone() for name, each in again.answer.outputs.items()})
    if not (own_fault := _fault_in(trial, controls)):
        return fault
    if trial.kind == "added":  # it was written for the task's own inputs
        return None
    raise bad_task(f"The reference does not follow the task's output_cdf: {own_fault.what}.")


def _fault_in(trial: Trial, calls: Sequence[Tensors]) -> Fault | None:
    try:
        below, through = _bounds(trial, calls)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        why = shorten(str(error), 500) if type(error) is AssertionError else describe_error(error)
        return Fault(f"output_cdf refused the output: {why or 'an assertion failed'}", _READ_IT)
    finally:
        with trial.context.blaming_task("The task's output_cdf"):  # for a device assert
            device().synchronize()
    drawn = (each for outputs in calls for each in outputs.values())
    is_continuous = below.equal(through)
    if (
        is_continuous
        and not count_non_finite(trial.answer.outputs.values())
        and count_non_finite(drawn)
    ):
        return Fault("a draw is not finite", _INFINITE)
    generator = private_generator(trial.context.seed_for("quantiles", trial.call_seed))
    within = torch.empty_like(below).uniform_(generator=generator)
    departure = worst_departure(below.lerp(through, within))
    return _explained(departure, below.numel() // len(calls)) if departure else None


def _bounds(trial: Trial, calls: Sequence[Tensors]) -> Sequence[torch.Tensor]:
    cdf = trial.reference.problem.output_cdf
    assert cdf
    draws = tuple(torch.stack([each[name] for each in calls]) for name in calls[0])
    result = cdf(draws[0] if len(draws) == 1 else draws, *trial.inputs.unpack())
    pair = (result, result) if torch.is_tensor(result) else result
    below, through = torch.broadcast_tensors(*(each.double() for each in pair))
    if below.shape[:1] != (len(calls),):
        raise ValueError("its results must keep the first dimension, which counts the calls")
    if (below + through).isnan().any():
        raise ValueError("a draw's probability is NaN")
    return below, through


def _explained(departure: Departure, draws_in_a_call: int) -> Fault:
    seen = f"{departure.count / departure.total:.2%} of {departure.total:,}"
    due = f"{100 * departure.cut:.4g}%"
    if not departure.lag:
        what = f"{seen} draws lie in the first {due} of the task's output_cdf"
        if departure.place:
            advice = f"{_ONE_PLACE} {_WRONG_ODDS}"
            return Fault(
                f"the distribution is wrong, most of all {departure.place}: {what}", advice
            )
        return Fault(f"the distribution is wrong: {what}", _WRONG_ODDS)
    evidence = f"{seen} pairs are as alike, or as opposite, as {due} should be"
    if departure.lag > draws_in_a_call / 2:
        return Fault(f"the draws repeat from call to call: {evidence}", _NEW_SEED)
    what = f"draws that lie {departure.lag:,} apart in the output are not independent"
    return Fault(f"{what}: {evidence}", _OWN_NUMBERS)
