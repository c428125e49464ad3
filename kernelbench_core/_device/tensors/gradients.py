"""The backward pass, made and named the same way on both sides."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import torch

from ..current import device
from .bundle import View
from .outputs import is_plain_tensor
from .settings import private_generator
from .values import sliced, with_other_strides

GradientLayout = Literal["contiguous", "strided", "sliced", "expanded", "repeated"]


def track(
    tensors: list[torch.Tensor], views: Sequence[View], numbers: Iterable[int] | None
) -> dict[str, torch.Tensor]:
    """Have autograd follow some of a bundle's `tensors`. Returns them by their gradients' names."""
    if numbers is None:
        return {}
    tensors[:] = [each.detach() for each in tensors]  # any may have a tracked value written to it
    sources, seen = {}, Counter[int]()
    for number in numbers:
        argument = views[number].argument
        seen[argument] += 1
        which = f", tensor {seen[argument]}" if seen[argument] > 1 else ""
        sources[gradient_name(f"input {argument}{which}")] = tensors[number].requires_grad_()
    return sources


# Parameters that match none of the reference's, end to end, and their gradients in the same order.
REPACKED = ("repacked weights", "repacked gradients")


def unpack_like(
    weights: Sequence[torch.Tensor],
    expected: Sequence[torch.Tensor],
    packed_weights: torch.Tensor,
    packed_gradients: torch.Tensor,
) -> list[torch.Tensor] | None:
    """The gradient for each of `weights`, from the same values in any other layout.

    An element is known by its weight's value. Equal weights are paired in the order of their
    gradients. None if the values are not the same.
    """

    def order(values: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
        by_slope = slopes.argsort()
        return by_slope[values[by_slope].argsort(stable=True)]

    values, slopes = (end_to_end(each, packed_weights.dtype) for each in (weights, expected))
    ours, theirs = order(values, slopes), order(packed_weights, packed_gradients)
    if not values[ours].equal(packed_weights[theirs]):
        return None
    slopes[ours] = packed_gradients[theirs]
    parts = slopes.split([each.numel() for each in expected])
    return [part.view_as(like).to(like.dtype) for part, like in zip(parts, expected, strict=True)]


def end_to_end(tensors: Iterable[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    return torch.cat([each.detach().to_dense().reshape(-1).to(dtype) for each in tensors])


def gradient_name(source: str) -> str:
    return f"the gradient of {source}"


def differentiable(leaves: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {
        name: leaf for name, leaf in leaves.items() if is_plain_tensor(leaf) and leaf.requires_grad
    }


def draw_like(
    outputs: Mapping[str, torch.Tensor], seed: int, layout: GradientLayout = "contiguous"
) -> dict[str, torch.Tensor]:
    """Random, since a gradient of ones is zero after a softmax, and hides a wrong index."""
    generator = private_generator(seed)

    def draw(like: torch.Tensor) -> torch.Tensor:
        dtype = torch.float32 if like.itemsize == 1 else like.dtype
        values = torch.randn(like.shape, dtype=dtype, device=device().place, generator=generator)
        if like.numel() == 1 or layout == "expanded":
            # One number scales every gradient. Near 0, they would all underflow in float16. Far
            # above 1, it would magnify the rounding of any that the forward pass worked out.
            values = values.sgn() * (1 + values.abs().tanh() / 2)
        return _laid_out(values.to(like.dtype), layout)

    return {name: draw(each) for name, each in outputs.items()}


def _laid_out(values: torch.Tensor, layout: GradientLayout) -> torch.Tensor:
    """As it comes back through a transpose or a slice, from `.sum()`, or from a sum over rows."""
    if layout == "contiguous" or values.numel() < 2:
        return values
    long = [dimension for dimension, size in enumerate(values.shape) if size > 1]
    if layout == "strided":
        return with_other_strides(values)
    if layout == "sliced":  # with heads and positions swapped too, as attention leaves them
        pair = long[-3:-1] if len(long) > 2 else [0, 0]
        return sliced(values.transpose(*pair)).transpose(*pair)
    # It keeps its memory, so that a kernel which ignores the strides reads numbers and no more.
    varying = long[-1] if layout == "repeated" and len(long) > 1 else None
    return values.as_strided(values.shape, [int(each == varying) for each in range(values.dim())])


def differentiate(
    leaves: Mapping[str, Any], incoming: Mapping[str, torch.Tensor], sources: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor | None]:
    """A gradient for each source. Outputs that autograd cannot follow contribute none."""
    pairs = [
        (output, incoming[name])
        for name, output in differentiable(leaves).items()
        if name in incoming and incoming[name].shape == output.shape
    ]
    if not pairs or not sources:
        return [None] * len(sources)
    outputs, gradients = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, sources, gradients, allow_unused=True)
