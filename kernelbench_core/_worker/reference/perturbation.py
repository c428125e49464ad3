"""The reference as another right implementation might compute it."""

from collections.abc import Callable
from typing import Any

import torch

from ..._device.tensors.dispatch import Operation, OperatorMode
from ..._device.tensors.values import extremes, holds_fractions, is_wide_float
from . import operators

FEW_FLOAT32_STEPS = 2.0**-21
_FLOAT32_FRACTION_BITS, _BFLOAT16_DROPPED_BITS = 23, 16


def jitter(block: torch.Tensor, step: float, generator: torch.Generator) -> torch.Tensor:
    """Move each value by up to `step` of itself, or one rounding step, within the block's range."""
    if not holds_fractions(block):
        return block.clone()
    moved = _moved(block, max(step, torch.finfo(block.dtype).eps), generator)
    low, high = extremes(block)
    return moved.clamp_(low, high) if low <= high else moved  # both are NaN, if any value is


class Jitter(OperatorMode):
    """Moves the operands of each operator that rounds.

    Moves of the inputs average out in a long sum, and so miss what rounding that sum does to a
    later difference. Comparisons of the inputs themselves stay exact.
    """

    def __init__(self, step: float, generator: torch.Generator, *, on_grid: bool = False) -> None:
        """`on_grid` says that the inputs are short fractions, whose sums and products are exact."""
        super().__init__()
        self._step, self._generator, self._on_grid = step, generator, on_grid

    def handle(self, operation: Operation) -> Any:
        if operators.is_exact(operation):
            return operation.run()
        if self._on_grid and operation.name in operators.ARITHMETIC:
            return operation.run()
        return operation.run(changed_operands(operation, self._move))

    def _move(self, operand: torch.Tensor) -> torch.Tensor:
        if operand.device != self._generator.device:
            return operand
        eps = torch.finfo(operand.dtype).eps
        moved = _moved(operand, max(self._step, 0.75 * eps), self._generator)
        # Small whole numbers are counts and masks. The range may be that of an index.
        is_count = (operand.frac() == 0) & (operand.abs() * eps < 1 / 16)
        low, high = operand.aminmax()
        return torch.where(
            is_count, operand, moved.fmax(low).fmin(high).where(moved == moved, moved)
        )


class Float32Jitter(Jitter):
    """By a few of its steps, which is what another order of operations does."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__(FEW_FLOAT32_STEPS, generator)

    def _move(self, operand: torch.Tensor) -> torch.Tensor:
        return super()._move(operand) if operand.dtype == torch.float32 else operand


class RoundedProducts(OperatorMode):
    """Feeds matrix products what tensor cores take: operands with `fraction_bits`."""

    def __init__(self, fraction_bits: int, *, only_where_torch_may: bool = False) -> None:
        """By default torch may in a convolution, and whether it does is cuDNN's choice."""
        super().__init__()
        self._only_where_torch_may = only_where_torch_may
        self._dropped_bits = _FLOAT32_FRACTION_BITS - fraction_bits
        self.has_rounded = False

    def handle(self, operation: Operation) -> Any:
        # A recurrence spells its products out as `(a * b).sum()`.
        if not (operators.is_product(operation.name) or operation.name == "sum"):
            return operation.run()
        is_convolution = operation.name.startswith("convolution")
        if self._only_where_torch_may and not (
            is_convolution and operators.may_use_tf32(operation.name)
        ):
            return operation.run()
        result = operation.run(changed_operands(operation, self._round))
        if operators.is_attention(operation.name):  # stands for its rounded probabilities
            return self._round(result[0]), *result[1:]
        return result

    def _round(self, operand: torch.Tensor) -> torch.Tensor:
        if operand.dtype not in (torch.float32, torch.float64):
            return operand
        self.has_rounded, unit = True, 1 << self._dropped_bits
        # A cast to bfloat16 rounds to nearest, but for TF32 the hardware drops the bits.
        half = unit // 2 if self._dropped_bits == _BFLOAT16_DROPPED_BITS else 0
        bits = (operand.float().view(torch.int32) + half) & -unit
        return bits.view(torch.float32).to(operand.dtype).where(operand.isfinite(), operand)


def _moved(values: torch.Tensor, step: float, generator: torch.Generator) -> torch.Tensor:
    factors = torch.empty_like(values).uniform_(-step, step, generator=generator)
    return factors.mul_(values).nan_to_num_(0, 0, 0).add_(values)


def changed_operands(
    operation: Operation, change: Callable[[torch.Tensor], torch.Tensor]
) -> dict[str, torch.Tensor]:
    # Batch norm writes its running statistics, though its schema does not say so.
    kept = operation.written | {"running_mean", "running_var", "logsumexp"}
    return {
        name: change(value)
        for name, value in operation.arguments.items()
        if torch.is_tensor(value) and name not in kept and _is_dense_float(value)
    }


def _is_dense_float(tensor: torch.Tensor) -> bool:
    return is_wide_float(tensor) and tensor.layout == torch.strided and tensor.numel() > 0
