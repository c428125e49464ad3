"""The reference in float64. It must stay the same function, and only round less."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from ..._device.tensors.dispatch import Operation, OperatorMode
from . import operators
from .perturbation import changed_operands


def widened(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128, copy=True)
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


def in_float64(model: Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(model, torch.nn.Module):
        return model
    wide = copy.deepcopy(model).double()
    for module in wide.modules():  # `double` passes over tensors kept as plain attributes
        tensors = {name: value for name, value in vars(module).items() if torch.is_tensor(value)}
        vars(module).update({name: widened(value) for name, value in tensors.items()})
    return wide


class WideCasts(OperatorMode):
    """Gives float64 where the reference asks for float32, as by `.float()`.

    A cast to a narrower type may be what the task is about, so that stands.
    """

    def handle(self, operation: Operation) -> Any:
        if operators.is_product(operation.name):  # they refuse operands of two types
            return operation.run(changed_operands(operation, torch.Tensor.double))
        if "dtype" not in operation.arguments:
            return operation.run()
        if operation.operator.is_view and operation.positional[0].dtype == torch.float64:
            raise NotImplementedError("The reference reads the bits of a float32.")
        widens = operation.arguments["dtype"] == torch.float32 and not operation.operator.is_view
        return operation.run({"dtype": torch.float64} if widens else None)


@contextlib.contextmanager
def finfo_from(earlier: list[torch.finfo]) -> Iterator[list[torch.finfo]]:
    """`torch.finfo` repeats the answers of an earlier run, and its own are noted for a later one.

    With float64's epsilon, the reference would be another function, and the gap pass for noise.
    """
    finfo, answers = torch.finfo, list[torch.finfo]()

    def answer(*dtype: torch.dtype) -> torch.finfo:
        answers.append(earlier[len(answers)] if len(answers) < len(earlier) else finfo(*dtype))
        return answers[-1]

    with mock.patch.object(torch, "finfo", answer), _ExplicitEpsilon():
        yield answers


class _ExplicitEpsilon(TorchFunctionMode):
    """`rms_norm` looks up its default in C++."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func not in (torch.rms_norm, torch.nn.functional.rms_norm):
            return func(*args, **(kwargs or {}))
        named = dict(zip(("input", "normalized_shape", "weight", "eps"), args, strict=False))
        named |= kwargs or {}
        if named.get("eps") is None:
            named["eps"] = torch.finfo(torch.promote_types(named["input"].dtype, torch.float32)).eps
        return func(**named)
