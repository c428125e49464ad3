"""Calling a task's own `check`."""

from ...._contracts.errors import shorten
from ...._tasks.sources.importing import describe_error
from ...reference.answers import Tensors
from ..trial import Trial


def objection_to(
    trial: Trial,
    outputs: Tensors,
    expected: Tensors | None = None,
    catching: type[Exception] = Exception,
) -> str | None:
    """Why it refuses `outputs`, if it does. `expected` is the trial's answer by default."""
    assert trial.criteria.check
    pair = [
        each["output"] if list(each) == ["output"] else tuple(each.values())
        for each in (outputs, expected or trial.answer.outputs)
    ]
    try:
        verdict = trial.criteria.check(*pair, *trial.inputs.unpack())
        return None if verdict is None or verdict else "it returned False"
    except AssertionError as error:
        return shorten(str(error), 500) or "an assertion failed"
    except catching as error:
        return f"it raised {describe_error(error)}"
