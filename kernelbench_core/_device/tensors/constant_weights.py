"""Making random the weights that start as constants, like a norm's ones and zeros.

It happens during construction, not after, so that a kernel which packs its weights in `__init__`
packs the random ones. The values depend only on a seed and the weight's size, so neither names
nor the order of creation matter, and torch's shared generators are left alone.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from .values import extremes, is_wide_float
from .weights import buffers_of, checkpoint_of, other_tensors_of, weights_of

Constant = tuple[int, bool]  # a tensor's size, and whether its one value is zero

_FILLS = ("fill_", "zero_", "constant_", "ones_", "zeros_")


@dataclass(frozen=True)
class Constants:
    """A model's constant tensors. A buffer counts only at 0 or 1: any other value is a setting."""

    parameters: Counter[Constant]
    buffers: Counter[Constant]
    others: Counter[Constant]
    twins: tuple[str, ...] = ()  # weights that `construct_varied` makes equal to another

    @classmethod
    def of(cls, model: object, state: Collection[str] = ()) -> "Constants":
        """It leaves out the tensors named in `state`, which each call changes."""
        parameters = {name: _as_constant(each) for name, each in weights_of(model).items()}
        held = {name: each for name, each in buffers_of(model).items() if name not in state}
        buffers = {name: _as_constant(each, only_neutral=True) for name, each in held.items()}
        others = [each for name, each in held.items() if not buffers[name]]
        others += other_tensors_of(model).values()
        weights = Counter(filter(None, (parameters | buffers).values()))
        return cls(
            Counter(filter(None, parameters.values())),
            Counter(filter(None, buffers.values())),
            Counter(filter(None, map(_as_constant, others))),
            tuple(
                name for name, each in (parameters | buffers).items() if each and weights[each] > 1
            ),
        )

    @property
    def weights(self) -> Counter[Constant]:
        return self.parameters + self.buffers

    def is_held_like(self, reference: "Constants") -> bool:
        return (self.parameters, self.buffers) == (reference.parameters, reference.buffers)


def has_stand_ins(model: object, reference: Constants) -> bool:
    """Whether varying `anywhere` may have missed a weight, or changed what is not one."""
    found, spare_elements = Counter[Constant](), -_total_size(reference.others)
    for tensor in (checkpoint_of(model) | other_tensors_of(model)).values():
        pieces = list(_pieces_of(tensor, reference.weights))
        for constant, places in pieces:
            found[constant] += int(places.sum()) // constant[0]
        if not pieces and _as_constant(tensor):
            spare_elements += tensor.numel()
    lacking = reference.weights - found
    return bool(found - reference.weights) or 0 < _total_size(lacking) <= spare_elements


def construct_varied(
    construct: Callable[[], Callable[..., Any]],
    wanted: Constants,
    seed: int,
    *,
    anywhere: bool = False,
) -> Callable[..., Any]:
    """Parameters are varied for parameters and buffers for buffers, or else `anywhere`."""
    randomiser = _Randomiser(wanted, seed, anywhere)
    with randomiser.watching_weights(), randomiser:
        model = construct()
    # For those that were filled in some other way.
    for weight in weights_of(model).values():
        weight.data = randomiser.varied(weight.data, wanted.parameters)
    for buffer in (buffers_of(model) | (other_tensors_of(model) if anywhere else {})).values():
        buffer.data = randomiser.varied(buffer.data, wanted.buffers)
    return model


def _total_size(constants: Counter[Constant]) -> int:
    return sum(size for size, _ in constants.elements())


def _is_dense_float(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and tensor.numel() > 0 and not tensor.is_meta
    return is_dense and is_wide_float(tensor)


def _as_constant(tensor: torch.Tensor, *, only_neutral: bool = False) -> Constant | None:
    if not _is_dense_float(tensor):
        return None
    low, high = extremes(tensor)
    # One random value is constant too. Only 0 and 1 let a kernel leave a scalar out.
    if low != high or ((only_neutral or tensor.numel() == 1) and low not in (0, 1)):
        return None
    return tensor.numel(), low == 0


def _pieces_of(
    tensor: torch.Tensor, wanted: Collection[Constant]
) -> Iterator[tuple[Constant, torch.Tensor]]:
    """Each value that it holds as often as some whole number of a wanted weight has elements."""
    if not _is_dense_float(tensor):
        return
    for value in {0.0, 1.0, *tensor.detach().reshape(-1)[[0, -1]].tolist()}:
        places = tensor == value
        count = int(places.sum())
        sizes = [size for size, is_zero in wanted if is_zero == (value == 0) and not count % size]
        is_chance = max(sizes, default=0) == 1 and (tensor.numel() > 1 or value not in (0, 1))
        if count and sizes and not is_chance:
            yield (max(sizes), value == 0), places


class _Randomiser(TorchFunctionMode):
    """Sees a constant as it becomes a parameter or a buffer, or as one is filled with it."""

    def __init__(self, wanted: Constants, seed: int, anywhere: bool) -> None:
        super().__init__()
        self._wanted, self._seed, self._anywhere = wanted, seed, anywhere
        self._weights: list[tuple[torch.Tensor, Collection[Constant]]] = []

    def varied(self, tensor: torch.Tensor, wanted: Collection[Constant]) -> torch.Tensor:
        if self._anywhere:
            pieces = list(_pieces_of(tensor, self._wanted.weights))
        elif any(size == tensor.numel() for size, _ in wanted) and _as_constant(tensor) in wanted:
            pieces = list(_pieces_of(tensor, wanted))
        else:
            return tensor
        for (size, is_zero), places in pieces:
            generator = torch.Generator().manual_seed(self._seed + 2 * size + is_zero)
            draws = torch.rand(size, generator=generator, device="cpu", dtype=torch.float32) - 0.5
            offsets, copies = draws.sign() / 4 + draws / 2, int(places.sum()) // size
            are_columns = tensor.dim() > 1 and len(tensor) == size
            offsets = offsets.repeat_interleave(copies) if are_columns else offsets.repeat(copies)
            offsets = offsets.to(tensor.device)
            values = offsets if is_zero else tensor[places] * (1 + offsets)
            tensor = tensor.masked_scatter(places, values.to(tensor.dtype))
        return tensor

    @contextlib.contextmanager
    def watching_weights(self) -> Iterator[None]:
        create, register = torch.nn.Parameter.__new__, torch.nn.Module.register_buffer

        def create_varied(cls: Any, data: Any = None, requires_grad: bool = True) -> Any:
            if type(data) is torch.Tensor:
                data = self.varied(data, self._wanted.parameters)
            parameter = create(cls, data, requires_grad)
            self._weights.append((parameter, self._wanted.parameters))
            return parameter

        def register_varied(module: Any, name: str, tensor: Any, persistent: bool = True) -> None:
            if torch.is_tensor(tensor) and (persistent or self._anywhere):
                tensor = self.varied(tensor, self._wanted.buffers)
                self._weights.append((tensor, self._wanted.buffers))
            register(module, name, tensor, persistent)

        with (
            mock.patch.object(torch.nn.Parameter, "__new__", create_varied),
            mock.patch.object(torch.nn.Module, "register_buffer", register_varied),
        ):
            yield

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _FILLS and (wanted := self._wanted_for(result)):
            result.data.copy_(self.varied(result.data, wanted))
        return result

    def _wanted_for(self, tensor: torch.Tensor) -> Collection[Constant]:
        place = tensor.data_ptr(), tensor.numel()
        for weight, wanted in reversed(self._weights):
            if (weight.data_ptr(), weight.numel()) == place:
                return self._wanted.weights if self._anywhere else wanted
        return ()
