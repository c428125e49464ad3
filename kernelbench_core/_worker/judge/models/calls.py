"""Taking down calls of a model's modules while it runs."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import torch

from ...._device.current import device
from ...._tasks.formats.recorded.recording import Invocation, Recorded
from ...._tasks.sources.importing import describe_error
from ...reference.survey import Survey
from ...task.passes import CallId, Pass


def record_calls(
    model_pass: Pass,
    survey: Survey,
    wanted: Collection[CallId],
    take: Callable[[CallId, Recorded], object],
    refuse: Callable[[CallId, str], object],
) -> None:
    """Each is handed over as it returns, so that one call's activations are held at a time."""

    def around(own: CallId, invocation: Invocation, call: Callable[[], Any]) -> Any:
        if own not in wanted:
            return call()
        recorded = None
        with _refusing(partial(refuse, own)), torch.no_grad():
            recorded = Recorded.start(invocation)
        result = call()
        if recorded and finish(own, recorded, result):
            with _outside_the_model():
                take(own, recorded)
        return result

    def finish(own: CallId, recorded: Recorded, result: Any) -> bool:
        with _refusing(partial(refuse, own)), torch.no_grad():
            recorded.finish(result, backward=model_pass.tracked is not None)
            recorded.call.structural = survey.structural.get(own, [])
            if own in survey.makes_structure:  # or a kernel could return a constant
                weights, recorded.call.varies_weights = recorded.call.replay.weights, True
                recorded.call.structural = [
                    each for each in recorded.call.structural if each not in weights
                ]
            return True
        return False

    model_pass.watched(around, forward_only=True)


@contextlib.contextmanager
def _refusing(refuse: Callable[[str], object]) -> Iterator[None]:
    """A module, an input or a result may hold what cannot be pickled."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        refuse(describe_error(error))


@contextlib.contextmanager
def _outside_the_model() -> Iterator[None]:
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(device().place.type, enabled=False),
        torch.autograd.graph.saved_tensors_hooks(
            torch.Tensor.detach, lambda kept: kept
        ),  # not a checkpoint's
    ):
        yield
