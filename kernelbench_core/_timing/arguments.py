"""The arguments of the library's timed calls, made off the clock."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map


class Arguments(NamedTuple):
    positional: Sequence[Any]
    named: Mapping[str, Any]

    @property
    def size_bytes(self) -> int:
        """Of its torch, NumPy and CuPy arrays."""
        leaves = tree_leaves([list(self.positional), dict(self.named)])
        return sum(getattr(leaf, "nbytes", 0) for leaf in leaves)

    def copy(self) -> "Arguments":
        memo: dict[int, Any] = {}  # one for all, so that arguments that alias still do

        def copied(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor) and not leaf.is_leaf:  # `deepcopy` refuses these
                return leaf.detach().clone().requires_grad_()
            return copy.deepcopy(leaf, memo)

        return Arguments(*tree_map(copied, [list(self.positional), dict(self.named)]))


def in_rotation(arguments: Arguments, sets: int) -> Iterator[Arguments]:
    return itertools.cycle([arguments, *(arguments.copy() for _ in range(sets - 1))])


def drawn(make_inputs: Callable[[], Any], named: Mapping[str, Any]) -> Iterator[Arguments]:
    while True:
        inputs = make_inputs()
        yield Arguments(inputs if isinstance(inputs, tuple | list) else (inputs,), named)
