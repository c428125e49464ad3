"""What a model remembers from one call to the next."""

import contextlib
import copy
from collections.abc import Callable, Collection
from typing import Any

import torch

from ..._device.tensors.tiles import same_bits
from ..._device.tensors.weights import checkpoint_of, other_tensors_of, weights_of

Model = Callable[..., Any]

_MAX_WATCHED_PARAMETER_BYTES = 256 << 20  # larger ones are taken to be left alone


def state_name(tensor_name: str) -> str:
    return f"the state {tensor_name}"


def snapshot(model: Model, changing: Collection[str] | None) -> Model:
    """A copy that shares the parameters, but for those `changing`. None means any might be.

    A function, or a model that cannot be copied, is returned as it is.
    """
    weights = weights_of(model)
    if changing is None:
        is_small = sum(each.nbytes for each in weights.values()) <= _MAX_WATCHED_PARAMETER_BYTES
        changing = weights if is_small else ()
    shared = {id(each): each for name, each in weights.items() if name not in changing}
    with contextlib.suppress(TypeError, RuntimeError):
        if isinstance(model, torch.nn.Module):
            return copy.deepcopy(model, shared)
    return model


def changed_tensors(before: Model, after: Model) -> set[str]:
    old, new = (checkpoint_of(each) | other_tensors_of(each) for each in (before, after))
    return {name for name, each in new.items() if name not in old or not _is_same(old[name], each)}


def has_changed_settings(before: Model, after: Model) -> bool:
    """Like a count of steps that is a plain number."""

    def numbers(model: Model) -> list[object]:
        modules = model.modules() if isinstance(model, torch.nn.Module) else ()
        values = (each for module in modules for each in vars(module).values())
        return [each for each in values if isinstance(each, int | float)]

    return numbers(before) != numbers(after)


def _is_same(old: torch.Tensor, new: torch.Tensor) -> bool:
    if old is new or new.layout != torch.strided:
        return True
    if (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
        return False
    return same_bits(old.detach().contiguous(), new.detach().contiguous())
