"""Constructing the reference and a kernel so that they draw the same weights."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._formats.base import Problem
from .device import device, seed_generators


def construct(
    target: Callable[..., Any],
    problem: Problem,
    seed: int,
    *,
    on_host: bool,
    floats: torch.dtype | None,
) -> Callable[..., Any]:
    """Make `target` callable on the inputs. A function already is; a class is constructed."""
    if isinstance(target, type):
        with torch.device("cpu") if on_host else device():
            seed_generators(seed)
            arguments = problem.constructor_args()
            seed_generators(seed)
            target = target(*arguments)
    if isinstance(target, torch.nn.Module):
        target.to(device=device(), dtype=floats)
    return target


def weights_of(model: object) -> dict[str, torch.Tensor]:
    """Parameters only. Buffers, such as batch norm's statistics, change with every call."""
    if not isinstance(model, torch.nn.Module):
        return {}
    return dict(model.named_parameters())


def adopt_weights(model: object, wanted: Mapping[str, torch.Tensor]) -> tuple[list[str], list[str]]:
    """Copy `wanted` into `model` where they differ, pairing by name, then in order by shape.

    Returns the names that were copied and the names that found no place.
    """
    free = weights_of(model)
    pairs = {
        name: free.pop(name)
        for name, weight in wanted.items()
        if name in free and free[name].shape == weight.shape
    }
    for name, weight in wanted.items():
        fits = (key for key, own in free.items() if own.shape == weight.shape)
        if name not in pairs and (key := next(fits, None)) is not None:
            pairs[name] = free.pop(key)
    copied = [name for name, own in pairs.items() if not own.equal(wanted[name].to(own.dtype))]
    for name in copied:
        pairs[name].copy_(wanted[name])
    return copied, [name for name in wanted if name not in pairs]
