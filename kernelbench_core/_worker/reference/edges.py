"""Edge values in place of some that a task's generator draws.

The generator builds its inputs from them as from any others, so whatever structure it makes is
still there: probabilities sum to one, lengths fit, and offsets rise.
"""

import contextlib
import functools
import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch

from ..._device.tensors.dispatch import Operation, OperatorMode
from ..._device.tensors.values import is_wide_float
from .branches import Branches

_MAX_SOURCES = 256  # so that a loop which draws until it gets something new ends
_MIN_ELEMENTS, _MIN_ROWS = 8, 4
_OUTLIER_DEVIATIONS = 12
_PEAK_DEVIATIONS = 128  # beside which a softmax gives exact zeros
_MAX_THRESHOLDS = 4
_CHIEF_INTEGERS, _MAX_INTEGER_DRAWS = 8, 6


@dataclass(frozen=True)
class Edge:
    name: str
    advice: str
    zeros: bool = False
    ties: bool = False
    outliers: bool = False
    peaks: bool = False
    integers: int | None = None  # which of the draws that share out the edges of a range
    repeats: bool = False

    @property
    def is_on_grid(self) -> bool:
        return self.zeros or self.ties or self.peaks


ZERO_ROWS = Edge(
    "inputs with rows of zeros",
    "It is wrong where values are exactly zero, as padding is. Keep the reference's floors, "
    "epsilons and special cases.",
    zeros=True,
)
TIES = Edge(
    "inputs with ties",
    "It is wrong where values are equal, or lie exactly on a threshold.",
    ties=True,
)
OUTLIERS = Edge(
    "inputs with outliers",
    "It is wrong where one value in a row is far larger than the rest.",
    outliers=True,
)
FLOAT_EDGES = (ZERO_ROWS, TIES, OUTLIERS)
ALL_FLOAT_EDGES = Edge("inputs with zeros, ties and outliers", "", True, True, True)
PEAKS = Edge(
    "probabilities of 0 and 1",
    "It is wrong where a probability is exactly zero: 0 * log(0) is NaN.",
    peaks=True,
)
REPEATS = Edge(
    "repeated integers", "It is wrong when all the integers drawn are the same.", repeats=True
)


def integer_edge(draw: int) -> Edge:
    return Edge(
        "integers at the edges of their range" + f" ({draw + 1})" * bool(draw),
        "The generator drew the ends of its range, and values at and around multiples of a block.",
        integers=draw,
    )


class EdgeDraw(OperatorMode):
    """For one call of the generator. A source is one call of a random function, by its number."""

    def __init__(
        self,
        edge: Edge,
        branches: Branches,
        sizes: Sequence[int],
        sources: Collection[int] | None = None,
    ) -> None:
        """It changes only `sources`, if given. Lengths may be cut into blocks of those `sizes`."""
        super().__init__()
        self._edge, self._branches, self._sources = edge, branches, sources
        self._blocks = [*sorted(branches.divisors), *sizes]
        self._count = 0
        self._planted = Counter[tuple[int, int]]()  # by range
        self.changed: list[int] = []
        self.integers_drawn = Counter[tuple[int, int]]()  # by range

    @property
    def integer_draws(self) -> int:
        """How many it takes for the chief edges of each range to have had a place."""
        needs = (
            math.ceil(len(self._integer_edges(*span)[:_CHIEF_INTEGERS]) / _places_in(count))
            for span, count in self.integers_drawn.items()
        )
        return min(_MAX_INTEGER_DRAWS, max(needs, default=0))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        in_python, in_numpy = random.Random.randrange, np.random.randint

        def randrange(generator: random.Random, *span: int) -> int:
            drawn, values = in_python(generator, *span), range(*span)
            is_plain = values.step == 1 and max(abs(values.start), abs(values.stop)) < 2**62
            return self._with_edges(drawn, values.start, values.stop) if is_plain else drawn

        def randint(low: Any, high: Any = None, *more: Any, **options: Any) -> Any:
            span = (0, low) if high is None else (low, high)
            drawn = in_numpy(low, high, *more, **options)
            return self._with_edges(drawn, *span) if np.ndim(low) == np.ndim(high) == 0 else drawn

        with (
            mock.patch.object(random.Random, "randrange", randrange),
            mock.patch.object(random, "randrange", functools.partial(randrange, random._inst)),
            mock.patch.object(np.random, "randint", randint),
            super().applied(),
        ):
            yield

    def handle(self, operation: Operation) -> Any:
        result = operation.run()
        if torch.Tag.nondeterministic_seeded not in operation.operator.tags:
            return result
        name, arguments = operation.name.removesuffix("_like"), operation.arguments
        if name in ("rand", "uniform"):
            self._change_floats(
                result, _uniform_edges, arguments.get("from", 0), arguments.get("to", 1)
            )
        elif name in ("randn", "normal"):
            mean, deviation = arguments.get("mean", 0), arguments.get("std", 1)
            if not (torch.is_tensor(mean) or torch.is_tensor(deviation)):
                self._change_floats(result, _normal_edges, mean, mean + deviation)
        elif name in ("randint", "random"):
            low, high = arguments.get("low", arguments.get("from", 0)), arguments.get("high")
            if type(high := arguments.get("to") if high is None else high) is int:
                self._change_integers(result, low, high)
        elif name == "randperm":
            self._change_order(result)
        return result

    def _is_next_chosen(self) -> bool:
        self._count += 1
        is_chosen = self._sources is None or self._count in self._sources
        return is_chosen and self._count <= _MAX_SOURCES

    def _change_floats(
        self, drawn: torch.Tensor, change: "_Change", zero: float, one: float
    ) -> None:
        """`zero` and `one` are where those of the standard distribution lie in this one."""
        edge, is_chosen = self._edge, self._is_next_chosen()
        if not (is_chosen and (edge.is_on_grid or edge.outliers) and one != zero):
            return
        if is_wide_float(drawn) and drawn.numel() >= _MIN_ELEMENTS:
            flat, is_standard = drawn.reshape(-1), (zero, one) == (0, 1)
            if not is_standard:
                flat = (flat - zero) / (one - zero)
            change(edge, *_bands(flat, drawn.shape))
            if not is_standard or not drawn.is_contiguous():
                drawn.copy_((flat * (one - zero) + zero).view(drawn.shape))
            self.changed.append(self._count)

    def _change_order(self, drawn: torch.Tensor) -> None:
        """The ends of a permutation come first, since a generator may keep only its start."""
        is_chosen, count = self._is_next_chosen(), len(drawn)
        if count <= 2:
            return
        self.integers_drawn[0, 2] += 2  # two edges, which one draw holds
        if is_chosen and self._edge.integers == 0:
            is_inner = (drawn > 0) & (drawn < count - 1)
            drawn.copy_(drawn[is_inner.argsort(stable=True)])
            self.changed.append(self._count)

    def _with_edges(self, drawn: Any, low: int, high: int) -> Any:
        """For integers that are not in a tensor."""
        values = torch.from_numpy(np.array(drawn, dtype=np.int64))
        self._change_integers(values, int(low), int(high))
        return values.numpy().astype(drawn.dtype) if np.ndim(drawn) else type(drawn)(values.item())

    def _change_integers(self, drawn: torch.Tensor, low: int, high: int) -> None:
        edge, is_chosen, count = self._edge, self._is_next_chosen(), drawn.numel()
        if not count or high - low < 2 or drawn.dtype == torch.bool:
            return
        self.integers_drawn[low, high] += count
        if not is_chosen or (edge.integers is None and not edge.repeats):
            return
        flat = drawn.reshape(-1)
        # Indices that are distinct by luck may be places to write to, and stay distinct.
        are_distinct = count <= high - low and len(flat.unique()) == count
        if edge.integers is None:
            if are_distinct and self._branches.overwrites:
                return
            flat.fill_(high - 1)
        else:
            edges, places = self._integer_edges(low, high), _places_in(count)
            first = edge.integers * places + self._planted[low, high]
            self._planted[low, high] += places
            wanted = [edges[(first + at) % len(edges)] for at in range(min(places, len(edges)))]
            _plant(flat, wanted, are_distinct=are_distinct)
        drawn.copy_(flat.view(drawn.shape))
        self.changed.append(self._count)

    def _integer_edges(self, low: int, high: int) -> list[int]:
        """The likeliest to matter first. A multiple of a power of two is one of all smaller."""
        last = high - 1
        powers = [last >> bits << bits for bits in range(abs(last).bit_length() - 1, 0, -1)]
        roundest = [each for each in powers if each >= low][:1]
        multiples = [*roundest, *(last // size * size for size in self._blocks if size < high)]
        multiples += [1 << bits for bits in range(abs(last).bit_length() - 1, 2, -1)]
        chief, rest = multiples[:3], multiples[3:]
        near = [[each + 1, each - 1] for each in multiples]
        thresholds = [each for each in self._branches.integers if low < each < last]
        edges = [
            last,
            low,
            *thresholds[:_MAX_THRESHOLDS],
            *chief,
            *(near[0] if near else ()),
            0,
            1,  # as the end of a first group, it leaves that a single row
            *rest,
        ]
        edges += [each for pair in near for each in pair]
        return [each for each in dict.fromkeys(edges) if low <= each < high]


_Change = Callable[[Edge, torch.Tensor, torch.Tensor, torch.Tensor], None]


def _bands(flat: torch.Tensor, shape: Sequence[int]) -> tuple[torch.Tensor, ...]:
    """Views of the parts that get zeros, ties and outliers. The last is a matrix."""
    size, outermost = len(flat), next(each for each in shape if each > 1)
    rows = flat.view(-1, shape[-1] if shape[-1] > 1 else size)
    zeros = flat[: size // outermost if len(rows) > 1 else size // _MIN_ELEMENTS]
    if (count := len(rows)) < _MIN_ROWS:
        return zeros, flat[size // 2 : size * 3 // 4], flat[size * 3 // 4 :].view(1, -1)
    return zeros, rows[count // 2 : count * 3 // 4], rows[count * 3 // 4 :]


def _normal_edges(edge: Edge, zeros: torch.Tensor, ties: torch.Tensor, rest: torch.Tensor) -> None:
    if edge.zeros:
        zeros.zero_()
    if edge.ties:
        ties.mul_(2).round_().clamp_(-3, 3).div_(2).add_(0)  # the sum turns -0 into 0
    if edge.outliers:
        rest[::2, -1], rest[1::2, 0] = _OUTLIER_DEVIATIONS, -_OUTLIER_DEVIATIONS
    if edge.peaks:
        rest.mul_(_PEAK_DEVIATIONS)


def _uniform_edges(edge: Edge, zeros: torch.Tensor, ties: torch.Tensor, rest: torch.Tensor) -> None:
    if edge.zeros:
        zeros.zero_()
    if edge.ties:
        ties.mul_(4).floor_().clamp_(max=3).div_(4)
    if edge.outliers:
        rest.div_(64)[:, -1] = 1 - 2**-7
    if edge.peaks:
        rest[:, :-1] = 0


def _places_in(count: int) -> int:
    return count if count < _MIN_ELEMENTS else count // 2


def _plant(flat: torch.Tensor, values: list[int], *, are_distinct: bool) -> None:
    new = torch.tensor(values, device=flat.device).to(flat.dtype)
    places = torch.arange(len(new), device=flat.device) * (len(flat) // len(new))
    if are_distinct and len(new) < len(flat):
        is_drawn = torch.isin(flat, new)
        new = new[~torch.isin(new, flat)]
        places = (~is_drawn).nonzero()[: len(new), 0]
    flat[places] = new[: len(places)]
