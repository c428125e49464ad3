"""Putting kernels in the place of a model's modules."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from ..._tasks.formats.base import Kernel
from ..._tasks.formats.recorded.arguments import original_of
from ..._tasks.formats.recorded.calling import as_forward


def swap_in(model: Callable[..., Any], kernels: Mapping[str, Kernel]) -> None:
    assert isinstance(model, nn.Module)
    for module in model.modules():
        if kernel := kernels.get(type(module).__name__):
            vars(module)["forward"] = _Forward(as_forward(kernel, module), original_of(module))


class _Forward:
    """A kernel that calls its own module gets the original code."""

    def __init__(self, kernel: Callable[..., Any], original: Callable[..., Any]) -> None:
        self._next, self._original = kernel, original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call, self._next = self._next, self._original
        try:
            return call(*args, **kwargs)
        finally:
            self._next = call
