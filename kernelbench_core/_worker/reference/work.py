"""Counting the least that a case must do, by watching one call of its reference.

Where it must guess it guesses low, so that no kernel is told too soon that it is at the limit.
It cannot know of work that the reference does and that a better algorithm would leave out.
"""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from ..._contracts.job import Work
from ..._device.tensors import outputs
from ..._device.tensors.bundle import Bundle
from ..._device.tensors.dispatch import Operation, OperatorMode
from ..._device.tensors.values import dtype_name
from ..._internals.of_torch import identity_of_storage, tree_leaves
from . import operators
from .answers import Reference
from .fresh_inputs import FreshInputs

_PRECISIONS = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
}
# These touch only as much of their first argument as their other tensors are large.
_SPARSE = {
    *("embedding", "_embedding_bag", "_embedding_bag_forward_only", "nll_loss_forward"),
    *("gather", "index", "index_select", "searchsorted", "take"),
    *("cudnn_grid_sampler", "grid_sampler_2d", "grid_sampler_3d"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"),
    *("index_add_", "index_copy_", "index_fill_", "index_put_", "index_reduce_"),
    *("scatter_", "scatter_add_", "scatter_reduce_"),
}
# An unknown part of a product next to one of these is known to be zero, or is thrown away.
_TRIANGULAR = {"tril", "tril_", "triu", "triu_"}
_OVERWRITES = {"copy_", "fill_", "zero_", "index_copy_", "index_fill_", "index_put_", "scatter_"}
_NO_ARITHMETIC = {
    *_SPARSE,
    *_OVERWRITES,
    *("_to_copy", "_unsafe_view", "cat", "clone", "constant_pad_nd", "flip", "repeat", "roll"),
    "stack",
}


def describe_work(reference: Reference, timed: FreshInputs, seed: int) -> tuple[Work, str | None]:
    """With the inputs' dtype. The task's own counts win. It calls the reference, so comes last."""
    work, dtype, problem = Work(), None, reference.problem
    with contextlib.suppress(Exception):  # there is no room, or an operator cannot be watched
        inputs = reference.generator.draw(seed)
        floats = (each.dtype for each in inputs.blocks if each.is_floating_point())
        dtype = next(map(_precision_name, floats), None)
        if timed.were_all_sized_like(inputs):  # or its count would not fit the median time
            work = _count(reference.model, inputs, is_declared=problem.flops is not None)
    for name in ("flops", "bytes_moved"):
        if (declared := getattr(problem, name)) is not None:
            setattr(work, name, declared)
    more_flops, more_bytes = problem.backward_flops, problem.backward_bytes_moved
    if reference.backward and more_flops is not None and more_bytes is not None:
        work.flops = (work.flops or 0) + more_flops
        work.bytes_moved = work.bytes_moved and work.bytes_moved + more_bytes
        work.has_backward = True
    return work, dtype


def _count(model: Any, inputs: Bundle, *, is_declared: bool) -> Work:
    state = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    arguments = inputs.unpack()
    sources = set(map(storage_of, [*inputs.blocks, *state]))
    tally = Tally(sources.__contains__)
    with _Counting(tally).applied():
        results = outputs.flatten(model(*arguments))
    if not tally.read.size_bytes:  # they went to code that cannot be watched, such as Triton's
        for tensor in inputs.tensors():
            tally.read.add(tensor)
    for result in tensors_in(results):
        if storage_of(result) not in sources:
            tally.written.add(result)
    tally.is_triangular &= not is_declared  # the task has counted only the part that is needed
    work = tally.work
    if tally.has_products and work.precision:
        work.precision = _narrow_precision([*inputs.blocks, *state]) or work.precision
    return work


def _narrow_precision(held: list[torch.Tensor]) -> str | None:
    """A reference widens its operands to be exact, and a kernel multiplies them as they come."""
    elements = Counter[torch.dtype]()
    for tensor in (each for each in held if each.is_floating_point()):
        elements[tensor.dtype] += tensor.numel()
    commonest = max(elements, key=elements.__getitem__, default=torch.float32)
    return (
        _product_precision("", commonest) if commonest.itemsize < torch.float32.itemsize else None
    )


class _Traffic:
    """Bytes of memory, each counted once however often it is touched."""

    def __init__(self) -> None:
        self._views: dict[int, dict[object, int]] = defaultdict(dict)  # by storage
        self._capacity_bytes: dict[int, int] = {}

    def add(self, tensor: torch.Tensor, at_most_bytes: float = math.inf) -> None:
        steps = sorted(each for each in zip(tensor.stride(), tensor.shape, strict=True) if each[0])
        size_bytes = math.prod(size for _, size in steps) * tensor.itemsize
        view = tensor.storage_offset(), size_bytes
        self._views[storage_of(tensor)][view] = int(min(size_bytes, at_most_bytes))
        self._capacity_bytes[storage_of(tensor)] = tensor.untyped_storage().nbytes()

    @property
    def size_bytes(self) -> int:
        return sum(
            min(sum(views.values()), self._capacity_bytes[storage])
            for storage, views in self._views.items()
        )


class _Counting(OperatorMode):
    def __init__(self, tally: "Tally") -> None:
        super().__init__()
        self._tally = tally

    def handle(self, operation: Operation) -> Any:
        self._tally.note(operation, result := operation.run())
        return result


class Tally:
    """Counts arithmetic, and traffic to sources. A fused kernel need store nothing between."""

    def __init__(self, is_source: Callable[[int], bool]) -> None:
        self._is_source = is_source  # takes a storage
        self.is_triangular = self.has_products = False
        self.read, self.written = _Traffic(), _Traffic()
        self.flops = Counter[str]()  # by precision

    @property
    def work(self) -> Work:
        has_ceiling = self.flops and not self.is_triangular
        return Work(
            flops=self.flops.total() or None,
            bytes_moved=self.read.size_bytes + self.written.size_bytes,
            precision=self.flops.most_common(1)[0][0] if has_ceiling else None,
        )

    def note(self, operation: Operation, result: Any) -> None:
        func, args, kwargs = operation.operator, operation.positional, operation.keywords
        name, operands = func.overloadpacket.__name__, tensors_in([args, kwargs])
        self.is_triangular |= name in _TRIANGULAR
        if operands and not (func.is_view or operation.reads_only_shapes):
            self._note_traffic(name, operands, tensors_in(result))
            if count := _product_flops(operation, result):
                self.has_products = True
                self.flops[_product_precision(name, operands[0].dtype)] += count
            elif name not in _NO_ARITHMETIC:
                self._note_elementwise([*operands, *tensors_in(result)])

    def _note_traffic(
        self, name: str, operands: list[torch.Tensor], results: list[torch.Tensor]
    ) -> None:
        first = operands[0]
        others = [each for each in (*operands, *results) if storage_of(each) != storage_of(first)]
        for operand in operands:
            if not self._is_source(storage_of(operand)):
                continue
            at_most_bytes = math.inf
            if operand is first and name in _SPARSE:
                at_most_bytes = max((each.numel() for each in others), default=0) * first.itemsize
            if not (operand is first and name in _OVERWRITES):
                self.read.add(operand, at_most_bytes)
            if any(operand is each for each in results):
                self.written.add(operand, at_most_bytes)

    def _note_elementwise(self, tensors: list[torch.Tensor]) -> None:
        largest = max(tensors, key=torch.Tensor.numel)
        if largest.is_floating_point():
            self.flops["fp64" if largest.dtype == torch.float64 else "fp32"] += largest.numel()


def _product_flops(operation: Operation, result: Any) -> int:
    """0 for any other operator, and where torch's formula refuses the shapes."""
    given = operation.arguments if "scaled_dot_product" in operation.name else {}
    if given.keys() >= {"query", "key", "value"}:  # torch's own may not know of grouped heads
        query, key, value = given["query"], given["key"], given["value"]
        scores = query.numel() // query.shape[-1] * key.shape[-2]
        count = 2 * scores * (query.shape[-1] + value.shape[-1])
        count = count * 5 // 2 if "backward" in operation.name else count
        return int(count // 2 if given.get("is_causal") else count)
    if formula := flop_registry.get(operation.operator.overloadpacket):
        with contextlib.suppress(AssertionError):
            count = formula(*operation.positional, **operation.keywords, out_val=result)
            return int(count // 2 if operation.arguments.get("is_causal") else count)
    return 0


def _product_precision(operator: str, dtype: torch.dtype) -> str:
    if dtype == torch.float32 and operators.may_use_tf32(operator):
        return "tf32"
    return "fp8" if dtype.is_floating_point and dtype.itemsize == 1 else _precision_name(dtype)


def _precision_name(dtype: torch.dtype) -> str:
    return _PRECISIONS.get(dtype, dtype_name(dtype))


def tensors_in(tree: object) -> list[torch.Tensor]:
    return list(filter(outputs.is_plain_tensor, tree_leaves(tree)))


def storage_of(tensor: torch.Tensor) -> int:
    return int(identity_of_storage(tensor.untyped_storage()))
