"""Other values for a task's inputs, to reach what its own distribution never does.

Every variation multiplies, so zeros, masks and triangles survive. Structure that a right kernel
may rely on is looked for first, and kept.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch

from ..._device.tensors.bundle import Bundle, View
from ..._device.tensors.outputs import probe
from ..._device.tensors.settings import private_generator
from ..._device.tensors.values import extremes, holds_fractions, is_wide_float, sample

_MIN_SORTED_LENGTH = 8  # a shorter run can be in order by chance
_UNEVEN_OCTAVES = 4


@dataclass(frozen=True)
class Variation:
    name: str
    advice: str
    signs: Literal["mixed", "negative", "opposed", "own"] | None = None
    scale: float = 1.0
    float16_scale: float | None = None  # where it differs
    uneven: bool = False

    def scale_in(self, dtype: torch.dtype) -> float:
        return self.float16_scale if self.float16_scale and dtype == torch.float16 else self.scale


SIGNED = Variation(
    "signed inputs",
    "It is wrong once signs are mixed: look for a missing abs, max or branch.",
    signs="mixed",
)
NEGATIVE = Variation(
    "negative inputs",
    "It is wrong when every value is negative.",
    signs="negative",
)
# Only the first is negative, and twice as large again. Attention's scores then lie below where exp
# gives 0, but for the most part above the finite numbers that kernels use for a mask.
OPPOSED = Variation(
    "inputs of opposite signs",
    "It is wrong when every score is far below zero.",
    signs="opposed",
    scale=4.0,
)
UNEVEN = Variation(
    "unevenly scaled inputs",
    "It is wrong when rows and columns differ in size: look for a swapped axis or stride, a "
    "statistic shared where each row needs its own, or a branch that the task's values miss.",
    uneven=True,
)
SMALL = Variation(
    "small inputs",
    "It is wrong on small values: check each epsilon, and look for an assumed mean or variance.",
    scale=2.0**-8,
    float16_scale=2.0**-4,  # products of smaller values are subnormal
)
# In float16, SMALL leaves a variance far above any epsilon.
SMALL_BEFORE_A_NORM = replace(SMALL, name="small inputs to a norm", float16_scale=None)
LARGE = Variation(
    "large inputs",
    "It is wrong on large values: look for a missing clamp or branch, or an approximation that "
    "holds only near zero.",
    scale=2.0**4,
)
LARGE_WITH_OWN_SIGNS = Variation(
    "large inputs with their own signs",
    "It is wrong on large values: look for an exponential that overflows before it is masked or "
    "multiplied by another, or for a missing clamp.",
    signs="own",
    scale=LARGE.scale,
)
EXTREME = Variation("extreme inputs", LARGE.advice, scale=2.0**10)


@dataclass(frozen=True)
class Variable:
    """A block of an input that may be varied, seen through the first view of it."""

    view: View
    dtype: torch.dtype
    form: Literal["free", "symmetric", "sorted"]
    has_both_signs: bool

    def is_changed_by(self, variation: Variation) -> bool:
        if variation.signs == "mixed" and self.has_both_signs:
            return False
        keeps_order = variation.scale != 1 and variation.signs not in ("negative", "opposed")
        return self.form != "sorted" or keeps_order


def find_variables(inputs: Bundle, kept_blocks: Collection[int]) -> list[Variable]:
    variables = []
    for view in _first_views(inputs):
        block, tensor = inputs.blocks[view.block], view.of(inputs.blocks)
        # A lone number is more likely a setting, like a rate or an exponent, than data.
        if view.block in kept_blocks or tensor.numel() < 2 or not holds_fractions(block):
            continue
        if not _is_normalised(tensor) and not _is_doubled(tensor):
            low, high = extremes(sample(block))
            variables.append(Variable(view, block.dtype, _form_of(tensor), low < 0 < high))
    return variables


def normalised_blocks(inputs: Bundle, kept_blocks: Collection[int]) -> list[int]:
    views = (each for each in _first_views(inputs) if each.block not in kept_blocks)
    tensors = {view.block: view.of(inputs.blocks) for view in views}
    return [
        block
        for block, each in tensors.items()
        if is_wide_float(each) and each.numel() > 1 and _is_normalised(each)
    ]


def vary(
    inputs: Bundle,
    variation: Variation,
    variables: Collection[Variable],
    signed: Collection[Variable],
    seed: int,
) -> Bundle:
    """Those of the `variables` that are in `signed` get mixed signs as well."""
    generator, changed = private_generator(seed), dict[int, torch.Tensor]()
    for variable in variables:
        block = inputs.blocks[variable.view.block]
        scale = variation.scale_in(block.dtype)
        signs = variation.signs or ("mixed" if variable in signed else None)
        if signs == "negative":
            block = block.abs().mul_(-scale)
        elif signs == "opposed":
            block = block.abs().mul_(scale if changed else -2 * scale)
        elif signs == "mixed" and variable.form == "free":
            random = torch.empty_like(block).uniform_(-1, 1, generator=generator)
            block = torch.copysign(block, random, out=random).mul_(scale)
        else:
            block = block * scale
        changed[variable.view.block] = block
        tensor = _without_repeats(variable.view.of(inputs.with_blocks(changed).blocks))
        if variation.uneven:
            _scale_unevenly(tensor, variable.form == "symmetric", generator)
        if signs == "mixed" and variable.form == "symmetric":
            flips = _uniform(tensor.shape[-1], tensor, generator).lt(0.5) * 2 - 1
            tensor.mul_(flips).mul_(flips[:, None])  # which keeps it definite, if it was
    return inputs.with_blocks(changed)


def vary_constants(
    inputs: Bundle, weights: Collection[int], kept_blocks: Collection[int], seed: int
) -> Bundle:
    """Random values for inputs that hold one value and are `weights`, or look it: vectors."""
    generator, changed = private_generator(seed), {}
    for view in _first_views(inputs):
        block = inputs.blocks[view.block]
        is_weight = view.block in weights or (len(view.shape) == 1 and len(block) > 1)
        can_vary = is_wide_float(block) and len(block)
        if is_weight and can_vary and view.block not in kept_blocks:
            low, high = extremes(block)
            if low == high:
                changed[view.block] = (_uniform(len(block), block, generator) + 0.5) * (low or 0.5)
    return inputs.with_blocks(changed) if changed else inputs


def is_table(buffer: torch.Tensor) -> bool:
    """Whether a model's buffer holds numbers to be looked up: not a mask, a filter or a basis."""
    if not is_wide_float(buffer) or buffer.layout != torch.strided or buffer.numel() < 4:
        return False
    if len(sample(buffer.reshape(-1)).abs().unique()) <= 2 or 0 in buffer.stride():
        return False
    return not (_is_normalised(buffer) or _is_doubled(buffer) or _form_of(buffer) == "symmetric")


def plant(inputs: Bundle, variables: Sequence[Variable], values: Sequence[float]) -> Bundle:
    """Put `values` among the inputs' own, with zeros at the same places of the other variables.

    So a sum or a difference of the variables lands on each value too.
    """
    changed = {}
    period = 2 * len(values) * len(variables) + 1
    for number, variable in enumerate(variables):
        block = changed[variable.view.block] = inputs.blocks[variable.view.block].clone()
        limit = torch.finfo(block.dtype).max
        for turn, (owner, value) in enumerate(itertools.product(range(len(variables)), values)):
            if abs(value) <= limit:
                block[2 * turn :: period] = value if owner == number else 0
    return inputs.with_blocks(changed)


def _first_views(inputs: Bundle) -> Collection[View]:
    firsts: dict[int, View] = {}
    for view in inputs.views:
        firsts.setdefault(view.block, view)
    return firsts.values()


def _uniform(size: int, like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return like.new_empty(size).uniform_(generator=generator)


def _fibres(tensor: torch.Tensor, dimension: int) -> Iterator[torch.Tensor]:
    """The first and the last run of elements along a dimension."""
    for end in (0, -1):
        yield tensor.movedim(dimension, -1)[(end,) * (tensor.dim() - 1)]


def _is_normalised(tensor: torch.Tensor) -> bool:
    """Probabilities, their logarithms, or unit vectors, along any dimension."""
    tolerance = max(1e-4, torch.finfo(tensor.dtype).eps)

    def distances(fibre: torch.Tensor) -> torch.Tensor:
        sums = (fibre.norm(1), fibre.norm(2), fibre.exp().sum())
        return (torch.stack(sums) - 1).abs()

    for dimension, size in enumerate(tensor.shape):
        if 1 < size <= 1 << 20:
            first, last = (distances(each.float()) for each in _fibres(tensor, dimension))
            if first.maximum(last).min() < tolerance:
                return True
    return False


def _is_doubled(tensor: torch.Tensor) -> bool:
    """Rotary tables hold each value twice, and a kernel may read only one of the two."""
    *_, row = _fibres(tensor, -1)
    if len(row) % 2 or not tensor.stride(-1):
        return False
    return torch.equal(*row.chunk(2)) or row[::2].equal(row[1::2])


def _form_of(tensor: torch.Tensor) -> Literal["free", "symmetric", "sorted"]:
    if tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] > 1:
        corner = probe(tensor).float()
        if torch.allclose(corner, corner.mT, rtol=1e-4, atol=0):
            return "symmetric"
    if tensor.shape[-1] >= _MIN_SORTED_LENGTH:
        steps = torch.cat([sample(each).diff() for each in _fibres(tensor, -1)])
        low, high = extremes(steps)
        if low * high >= 0 and (low or high):
            return "sorted"
    return "free"


def _without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """An expanded tensor cannot be written to as a whole."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _scale_unevenly(tensor: torch.Tensor, symmetric: bool, generator: torch.Generator) -> None:
    """Each index of each dimension gets a factor of its own."""
    octaves = _UNEVEN_OCTAVES / tensor.dim()
    factors = [_uniform(size, tensor, generator).mul_(-octaves).exp2_() for size in tensor.shape]
    if symmetric:
        factors[-2] = factors[-1]
    for dimension, factor in enumerate(factors):
        tensor.movedim(dimension, -1).mul_(factor)
