"""Holding random outputs to the task's `output_cdf`, so that any stream of random numbers will do.

A value taken evenly from between P(X < x) and P(X <= x) is uniform if x is drawn as X is. So draws
from any number of distributions, discrete or not, make one sample.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ...._contracts.errors import shorten
from ...._device.current import device
from ...._device.tensors.settings import private_generator
from ...._tasks.sources.importing import describe_error
from ...reference.answers import Tensors
from ...task.context import bad_task
from ..comparison.uniformity import Departure, worst_departure
from ..trial import Trial
from .fault import Fault

_READ_IT = "Read output_cdf in the task's source, from get_task, for what it requires."
_NEW_SEED = (
    "Each call needs new random numbers. Take the seed from torch's generator, as torch.randint "
    "does, and not from a constant or from its initial seed."
)
_OWN_NUMBERS = (
    "Each element needs a random number of its own. Make the generator's offset depend on the "
    "program and on the place in it."
)
_WRONG_ODDS = (
    "The draws are possible, but their odds are wrong: check each scale and cut-off, and that "
    f"what is kept is normalised again. {_READ_IT}"
)


def wrong_distribution(trial: Trial, calls: Sequence[Tensors]) -> Fault | None:
    """`calls` holds the outputs of one or more calls on the trial's inputs."""
    if trial.criteria.check or trial.reference.backward:
        raise bad_task("A task with output_cdf can have neither a check nor a backward pass.")
    if not (fault := _fault_in(trial, calls)):
        return None
    controls = [trial.answer.outputs]
    for number in range(1, len(calls)):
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
        return Fault(f"the distribution is wrong: {what}", _WRONG_ODDS)
    evidence = f"{seen} pairs are as close as {due} should be"
    if departure.lag % draws_in_a_call == 0:
        return Fault(f"the draws repeat from call to call: {evidence}", _NEW_SEED)
    what = f"draws that lie {departure.lag:,} apart in the output are not independent"
    return Fault(f"{what}: {evidence}", _OWN_NUMBERS)
