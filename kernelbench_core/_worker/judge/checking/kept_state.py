"""Which of the reference's state a kernel keeps. What it keeps must be right."""

from ...._contracts.errors import shorten
from ...._contracts.messages.protocol import Exported
from ...._contracts.results import Limit
from ...._device.tensors.weights import checkpoint_of
from ...reference.answers import Tensors
from ..candidate import RemoteCandidate
from ..trial import Trial


def kept_state(
    trial: Trial, candidate: RemoteCandidate, exported: Exported, actual: Tensors
) -> Tensors:
    """The part of the answer's state to hold the kernel to. It learns the rest on a first call."""
    answer = trial.answer
    if candidate.unkept_state is None:
        before, names = checkpoint_of(answer.model_before), answer.state_names

        def is_updated(label: str) -> bool:
            old, new = before.get(names[label]), actual[label]
            is_as_before = old is not None and old.shape == new.shape and old.equal(new)
            return label in exported.state and not is_as_before

        def module_of(label: str) -> str:
            return names[label].rpartition(".")[0]

        # To update a mean and not the variance beside it is a mistake. A count is bookkeeping.
        updated = set(filter(is_updated, answer.state))
        modules = {module_of(each) for each in updated if actual[each].is_floating_point()}
        candidate.unkept_state = set()
        for label in answer.state.keys() - updated:
            is_held = exported.state.get(label) == "named" and actual[label].is_floating_point()
            if not (is_held and module_of(label) in modules):
                candidate.unkept_state.add(label)
    return {
        label: each
        for label, each in answer.state.items()
        if label in exported.state and label not in candidate.unkept_state
    }


def note_unkept_state(trial: Trial, candidate: RemoteCandidate) -> None:
    if trial.reference.is_stateful:  # its outputs show that it keeps the state, in some form
        return
    names, state = trial.answer.state_names, trial.answer.state
    floats = [label for label in state if state[label].is_floating_point()]  # the rest are counts
    missed = candidate.unkept_state or ()
    if unkept := [names[label] for label in floats or state if label in missed]:
        message = f"It does not update {shorten(', '.join(unkept), 200)} as the reference does."
        candidate.note(Limit(code="state", message=message, input=trial.name))
