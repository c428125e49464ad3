"""Inputs that a task never draws, but that a kernel's users will bring."""

import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import torch

from ..._contracts.results import LimitCode
from ..._device.tensors.bundle import Bundle, View
from ..._device.tensors.gradients import GradientLayout
from ..._device.tensors.values import is_packed, is_wide_float, sample, sliced, with_other_strides
from ..._tasks.formats.base import Problem
from .branches import Branches
from .variations import Variable, find_variables

_MAX_ARGUMENTS = 4  # that are changed one at a time
_MAX_LABELS = 3
_MAX_MEAN_OCTAVES = 12
# Not trials, since torch's own cuDNN attention fails them.
_GRADIENT_LAYOUTS: dict[GradientLayout, str] = {
    "sliced": "cut from wider rows, with the two dimensions before them swapped in memory",
    "repeated": "whose rows share their memory, as from `.sum(0)`",
}
# A mean over many random losses hardly changes with which of them it takes.
_LABELLED = {
    "every third element": slice(1, None, 3),
    "all but the last element": slice(-1),
    "all but the first two elements": slice(2, None),
}


@dataclass(frozen=True)
class Probe:
    code: LimitCode
    words: str  # complete "case N with ..."
    inputs: Callable[[], Bundle | None]
    gradient_layout: GradientLayout = "contiguous"


def probes_around(
    own: Bundle, problem: Problem, branches: Branches, *, backward: bool
) -> Iterator[Probe]:
    """The likeliest first."""
    # A kernel may choose the layout of what it is handed as weights, or has to write to.
    fixed = own.blocks_of(problem.constant | problem.in_place | problem.scratch)
    alone = [each for each in own.views if _is_alone(own, each) and each.block not in fixed]
    layouts: list[tuple[LimitCode, str, Callable[[torch.Tensor], torch.Tensor]]] = [
        ("strides", "transposed in memory, or a vector with a step of 2", with_other_strides),
        ("strides", "sliced from a wider tensor", sliced),
        ("alignment", "starting one element into its storage", _shifted),
    ]
    for code, words, change in layouts if alone else ():
        yield Probe(code, f"each input {words}", partial(_laid_out, own, alone, change))
    for layout, words in _GRADIENT_LAYOUTS.items() if backward else ():
        yield Probe("strides", f"an incoming gradient {words}", partial(replace, own), layout)
    for label in branches.labels[:_MAX_LABELS]:
        for view in [each for each in own.views if _may_hold_labels(own, each, label.elements)][:2]:
            for which, places in _LABELLED.items():
                words = f"{which} of input {view.argument} set to {label.value}"
                labelled = partial(_labelled, own, view, places, label.value)
                yield Probe("ignored_label", words, labelled)
    variables = find_variables(own, own.blocks_of(problem.keep_range | problem.constant))
    free = [each for each in variables if each.form == "free"][:_MAX_ARGUMENTS]
    for variable in free[:1]:
        mean = _large_mean(own.blocks[variable.view.block])
        words = f"{mean:g} added to input {variable.view.argument}"
        yield Probe(
            "large_mean", words, partial(_changed, own, variable, methodcaller("add_", mean))
        )
    for variable in free:
        for row in ("first", "last"):
            words = f"-inf in the first half of the {row} row of input {variable.view.argument}"
            yield Probe(
                "negative_infinity", words, partial(_changed, own, variable, partial(_mask, row))
            )
    for variable in free[:1]:
        for place in ("first", "last"):  # a mask may leave either of no account
            words = f"NaN as the {place} element of input {variable.view.argument}"
            yield Probe("nan", words, partial(_changed, own, variable, partial(_with_nan, place)))
    yield from _other_scalars(own)


def _is_alone(inputs: Bundle, view: View) -> bool:
    """Contiguous, and with no other view of its memory."""
    tensor = view.of(inputs.blocks)
    is_shared = sum(each.block == view.block for each in inputs.views) > 1
    return tensor.numel() > 1 and tensor.is_contiguous() and not (is_shared or is_packed(tensor))


def _laid_out(
    inputs: Bundle, views: list[View], change: Callable[[torch.Tensor], torch.Tensor]
) -> Bundle:
    blocks, new_views = {}, {}
    for view in views:
        changed = Bundle.pack([change(view.of(inputs.blocks))])
        blocks[view.block] = changed.blocks[0]
        new_views[view] = replace(changed.views[0], argument=view.argument, block=view.block)
    moved = inputs.with_blocks(blocks)
    return replace(moved, views=tuple(new_views.get(each, each) for each in inputs.views))


def _shifted(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def _may_hold_labels(inputs: Bundle, view: View, elements: int) -> bool:
    is_signed = inputs.blocks[view.block].dtype in (torch.int32, torch.int64)
    return is_signed and elements <= math.prod(view.shape) <= 2 * elements  # they may be shifted


def _labelled(inputs: Bundle, view: View, places: slice, value: int) -> Bundle:
    block = inputs.blocks[view.block].clone()
    block[places] = value
    return inputs.with_blocks({view.block: block})


def _large_mean(block: torch.Tensor) -> float:
    """As large as leaves the values a few bits of their own."""
    octaves = min(_MAX_MEAN_OCTAVES, round(-math.log2(torch.finfo(block.dtype).eps)) - 3)
    spread = float(sample(block).float().nan_to_num(0, 0, 0).std()) or 1.0
    return 2.0 ** (octaves + round(math.log2(spread)))


def _changed(
    inputs: Bundle, variable: Variable, change: Callable[[torch.Tensor], object]
) -> Bundle | None:
    if 0 in variable.view.stride:
        return None
    changed = inputs.with_blocks({variable.view.block: inputs.blocks[variable.view.block].clone()})
    change(variable.view.of(changed.blocks))
    return changed


def _mask(row: str, tensor: torch.Tensor) -> None:
    values = tensor[(0 if row == "first" else -1,) * (tensor.dim() - 1)]
    values[: len(values) // 2] = -math.inf


def _with_nan(place: str, tensor: torch.Tensor) -> None:
    tensor[(0 if place == "first" else -1,) * tensor.dim()] = math.nan


def _other_scalars(own: Bundle) -> Iterator[Probe]:
    for position, value in enumerate(own.unpack()):
        if torch.is_tensor(value) and value.numel() == 1 and is_wide_float(value):
            block = next(each.block for each in own.views if each.argument == position)
            other = _other_value(value.item())
            changed = own.with_blocks({block: torch.full_like(own.blocks[block], other)})
        elif type(value) in (bool, int, float):
            other, skeletons = _other_value(value), list(own.skeletons)
            skeletons[position] = pickle.dumps(other)
            changed = replace(own, skeletons=tuple(skeletons))
        else:
            continue
        words = f"input {position} set to {other}"
        yield Probe("scalar_arguments", words, partial(replace, changed))


def _other_value(value: float) -> float:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value // 2 if value > 1 else value + 1
    return value * 0.75 if 0.01 < abs(value) < math.inf else 0.25
