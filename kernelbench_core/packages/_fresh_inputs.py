"""New values in a benchmark's own tensors, so that a kernel gains nothing by remembering a result.

The outputs cannot be compared with the reference's, as only the package knows what counts as equal.
"""

import contextlib
import random
from collections.abc import Callable, Iterator

import torch
from torch.utils._pytree import tree_leaves

from .._contracts.messages.protocol import Response
from .._device.tensors.values import holds_fractions, is_wide_float, sample
from .._device.timing.arguments import Arguments

# Shrinking keeps signs, zeros and upper bounds, such as a coordinate's or a probability's.
_LEAST_TIMED_FACTOR, _LEAST_PROBE_FACTOR = 0.9, 0.5
# A change of the output that neither rounding nor a random reference explains.
_CLEAR_CHANGE, _CLEAR_OVER_NOISE = 0.01, 10


class FreshInputs(Iterator[Arguments]):
    """Each set that it gives has been scaled in place by a new factor.

    It writes through `.data`, as a version counter would be one more key to remember a result by.
    """

    def __init__(self, target: Callable[..., object], sets: Iterator[Arguments]) -> None:
        self._target, self._sets = target, sets
        self._originals: dict[torch.Tensor, torch.Tensor] = {}
        self._random = random.Random(0)
        self.is_rewriting = True

    def __next__(self) -> Arguments:
        factor = self._random.uniform(_LEAST_TIMED_FACTOR, 1)
        return self._scaled(next(self._sets), lambda _: factor)

    def __enter__(self) -> "FreshInputs":
        try:
            self._call(self._scaled(next(self._sets), lambda _: _LEAST_TIMED_FACTOR))
        except Exception:  # no room for the copies, or a target that takes only the first values
            self._restore()
        self.is_rewriting = bool(self._originals)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self.is_rewriting and not error_type:
            self._restore()
            self._call(next(self._sets))  # the benchmark may go on to read what the call wrote

    def response(self) -> Response:
        """What other inputs do to the output. One factor would do nothing to a normalisation."""
        if self.is_rewriting:
            with contextlib.suppress(Exception):  # a matrix may have had to stay symmetric
                arguments = next(self._sets)
                first, again, other = (self._output(arguments, seed) for seed in (0, 0, 1))
                if len(first) == len(other) and all(map(torch.equal, first, other)):
                    return "unchanged"
                noise = _CLEAR_OVER_NOISE * _change(first, again)
                if _change(first, other) > max(_CLEAR_CHANGE, noise):
                    return "changed"
        return "unclear"

    def _output(self, arguments: Arguments, seed: int) -> list[torch.Tensor]:
        """A sample of each tensor that the call returns or writes."""

        def factors(tensor: torch.Tensor) -> torch.Tensor:
            generator = torch.Generator(tensor.device).manual_seed(seed)
            return torch.empty_like(tensor).uniform_(_LEAST_PROBE_FACTOR, 1, generator=generator)

        given = _tensors(self._scaled(arguments, factors))
        before = list(map(_sampled, given))
        returned = _tensors(self._call(arguments))
        pairs = zip(before, map(_sampled, given), strict=True)
        return [*map(_sampled, returned), *(new for old, new in pairs if not old.equal(new))]

    def _scaled(
        self, arguments: Arguments, factor: Callable[[torch.Tensor], torch.Tensor | float]
    ) -> Arguments:
        for tensor in _tensors(arguments) if self.is_rewriting else ():
            if tensor not in self._originals and _can_be_scaled(tensor):
                self._originals[tensor] = tensor.data.clone()
            if (original := self._originals.get(tensor)) is not None:
                torch.mul(original, factor(original), out=tensor.data)
        return arguments

    def _restore(self) -> None:
        while self._originals:
            tensor, original = self._originals.popitem()
            tensor.data.copy_(original)

    def _call(self, arguments: Arguments) -> object:
        return self._target(*arguments.positional, **arguments.named)


def _tensors(tree: object) -> list[torch.Tensor]:
    leaves = (each for each in tree_leaves(tree) if isinstance(each, torch.Tensor))
    return [each for each in leaves if each.layout == torch.strided and each.numel()]


def _can_be_scaled(tensor: torch.Tensor) -> bool:
    sizes_and_strides = zip(tensor.shape, tensor.stride(), strict=True)
    is_expanded = any(size > 1 and not stride for size, stride in sizes_and_strides)
    return is_wide_float(tensor) and not is_expanded and holds_fractions(tensor.data.flatten())


def _sampled(tensor: torch.Tensor) -> torch.Tensor:
    """A copy on the host. Floats become float64, with 0 for what is not finite."""
    values = sample(tensor.detach().flatten()).to("cpu", copy=True)
    return values.double().nan_to_num(0, 0, 0) if values.is_floating_point() else values


def _change(first: list[torch.Tensor], second: list[torch.Tensor]) -> float:
    """The greatest, relative to the norm. Integers are left out, as a tie may fall either way."""
    floats = ((a, b) for a, b in zip(first, second, strict=True) if a.is_floating_point())
    return max((float((a - b).norm() / a.norm()) for a, b in floats if a.any()), default=0)
