"""Where the reference turns a real number into a discrete one, and how else it could have.

It rounds, compares or chooses. A value within noise of a boundary may fall on either side of it,
and of equal values any may be chosen. `Decisions` finds those places, and `Nudge` and `Retake`
run the reference with them decided otherwise.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ..._device.tensors.dispatch import Operation, OperatorMode
from ..._device.tensors.values import holds_fractions, is_wide_float, sample
from ..._internals import of_torch
from . import operators
from .noise import finite_part
from .perturbation import Jitter

Kind = Literal["rounding", "comparison", "choice"]

_NOISE_FACTOR = 3
_MAX_CHOICES_KEPT = 8
_TIE_BREAK = 2.0**-30  # less than any gap between two float32 values
_HUGE = 2.0**500
_MIN_CLAMPED_ELEMENTS = 64


@dataclass(frozen=True)
class Margin:
    """How far noise may move an operand."""

    absolute: float = 0.0
    relative: float = 0.0

    @classmethod
    def between(cls, steady: torch.Tensor, moved: torch.Tensor) -> "Margin":
        if steady.shape != moved.shape or not holds_fractions(steady):
            return cls()
        counts = (steady != 0) & steady.isfinite()
        sizes, errors = steady[counts].double().abs(), finite_part(moved - steady)[counts].double()
        smallest = errors[sizes <= sizes.quantile(0.25)]  # where only cancellation shows
        absolute, relative = smallest.square().mean().sqrt(), errors.norm() / sizes.norm()
        return cls(_NOISE_FACTOR * float(absolute), _NOISE_FACTOR * float(relative))

    def __bool__(self) -> bool:
        return bool(self.absolute or self.relative)

    def __mul__(self, share: float) -> "Margin":
        return Margin(self.absolute * share, self.relative * share)

    def of(self, values: torch.Tensor) -> torch.Tensor:
        return finite_part(values.abs() * self.relative + self.absolute) * (values != 0)


@dataclass(frozen=True)
class Choice:
    """Indices that the reference chose, with the dimension that they run over put last."""

    values: torch.Tensor
    indices: torch.Tensor
    layout: "Rows"
    is_ordered: bool
    is_stable: bool  # then the order of equal values is given
    may_repeat: bool

    @classmethod
    def of(cls, operation: Operation, result: Any) -> "Choice":
        operand, layout = operation.positional[0], Rows.of(operation)
        return cls(
            values=layout.rows(operand, operand).clone(),
            indices=layout.rows(_indices_in(result), operand).clone(),
            layout=layout,
            is_ordered=operation.arguments.get("sorted", True),
            is_stable=bool(operation.arguments.get("stable")),
            may_repeat=operation.name in operators.WINDOWED_CHOICES,
        )

    def span_of(self, output: torch.Tensor) -> slice | None:
        """Which of each row's indices an output of the reference holds, if it holds any."""
        width = self.indices.shape[-1]
        count, rest = divmod(output.numel() * width, self.indices.numel())
        for span in (slice(count), slice(width - count, None)) if 0 < count <= width else ():
            if not rest and self.arranged(output, span).equal(self.indices[..., span]):
                return span
        return None

    def arranged(self, output: torch.Tensor, span: slice) -> torch.Tensor:
        shape = self.indices[..., span].movedim(-1, self.layout.dimension).shape
        return output.long().view(shape).movedim(self.layout.dimension, -1)

    def right_rows(self, taken: torch.Tensor, span: slice, margin: Margin) -> torch.Tensor:
        """Where other indices, each used once, select values equal to within the margin."""
        inside = taken.clamp(0, self.values.shape[-1] - 1)
        ours, theirs = (self.values.gather(-1, each) for each in (self.indices[..., span], inside))
        if not self.is_ordered:
            ours, theirs = ours.sort().values, theirs.sort().values
        is_equal = taken == self.indices[..., span] if self.is_stable else ours == theirs
        if margin:
            is_equal |= (ours.double() - theirs.double()).abs() <= margin.of(ours.double())
        is_right = is_equal & (inside == taken)
        if self.may_repeat:
            return is_right
        is_distinct = taken.sort().values.diff().ne(0).all(-1, keepdim=True)
        return (is_right.all(-1, keepdim=True) & is_distinct).expand_as(taken)


@dataclass(frozen=True)
class Rows:
    """From an operator's operand and results to rows, and back."""

    dimension: int
    joined: int = 0  # last dimensions that count as one

    @classmethod
    def of(cls, operation: Operation) -> "Rows":
        rank = operation.positional[0].dim()
        if joined := operators.WINDOWED_CHOICES.get(operation.name):
            return cls(rank - joined, joined)
        dimension = operation.arguments.get("dim")
        return cls(0, rank) if dimension is None else cls(dimension % rank)

    def rows(self, tensor: torch.Tensor, operand: torch.Tensor) -> torch.Tensor:
        if self.joined:
            return tensor.reshape(*operand.shape[: self.dimension], -1)
        kept = tensor if tensor.dim() == operand.dim() else tensor.unsqueeze(self.dimension)
        return kept.movedim(self.dimension, -1)

    def restored(self, rows: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        return rows.movedim(-1, self.dimension).reshape(like.shape)


class _Numbering(OperatorMode):
    """Gives each decision the same number in every run."""

    def __init__(self, jitter: Jitter | None = None) -> None:
        """`jitter` applies to all other operators."""
        super().__init__()
        self._jitter, self._count = jitter, 0

    def handle(self, operation: Operation) -> Any:
        if not (found := _decision_in(operation)):
            return self._jitter.handle(operation) if self._jitter else operation.run()
        self._count += 1
        return self.decide(self._count, operation, *found)

    def decide(self, number: int, operation: Operation, kind: Kind, operands: list[str]) -> Any:
        raise NotImplementedError


class Decisions(_Numbering):
    """Notes each decision. With a `jitter`, it shows how far their operands move."""

    def __init__(self, jitter: Jitter | None = None) -> None:
        super().__init__(jitter)
        self.kinds: dict[int, Kind] = {}
        self.choices: dict[int, Choice] = {}
        self._samples: dict[tuple[int, str], torch.Tensor] = {}

    def margins_against(self, moved: "Decisions") -> dict[int, dict[str, Margin]]:
        margins: dict[int, dict[str, Margin]] = {number: {} for number in self.kinds}
        for (number, name), steady in self._samples.items():
            if margin := Margin.between(steady, moved._samples.get((number, name), steady)):
                margins[number][name] = margin
        return margins

    def decide(self, number: int, operation: Operation, kind: Kind, operands: list[str]) -> Any:
        self.kinds[number] = kind
        for name in operands:
            self._samples[number, name] = sample(operation.arguments[name].reshape(-1)).clone()
        result = operation.run()
        if kind == "choice" and not self._jitter:
            self.choices[number] = Choice.of(operation, result)
            if len(self.choices) > _MAX_CHOICES_KEPT:
                del self.choices[min(self.choices)]
        return result


class Nudge(_Numbering):
    """Moves operands to one end of their margins, `direction` being 1 or -1."""

    def __init__(self, margins: Mapping[int, Mapping[str, Margin]], direction: int) -> None:
        super().__init__()
        self._margins, self._direction = margins, direction

    def decide(self, number: int, operation: Operation, kind: Kind, operands: list[str]) -> Any:
        changed = {}
        for name, margin in self._margins.get(number, {}).items():
            if name in operands:
                operand = operation.arguments[name]
                sign = -self._direction if name == "other" else self._direction
                moved = operand + sign * margin.of(operand)
                if operand.numel() >= _MIN_CLAMPED_ELEMENTS and kind == "rounding":
                    # It may become an index. A NaN would otherwise make all of them NaN.
                    moved = moved.clamp(*operand.masked_fill(operand.isnan(), 0).aminmax())
                changed[name] = operand.copy_(moved) if name in operation.written else moved
        return operation.run(changed)


class Retake(_Numbering):
    """Makes the choices in `forced` as told, and those in `redrawn` with ties broken otherwise.

    They are broken at random or, with a `slope` of 1 or -1, by their places from one end.
    """

    def __init__(
        self,
        forced: Mapping[int, torch.Tensor],
        redrawn: Collection[int],
        margins: Mapping[int, Mapping[str, Margin]],
        generator: torch.Generator,
        slope: int = 0,
        jitter: Jitter | None = None,
    ) -> None:
        super().__init__(jitter)
        self._forced, self._redrawn, self._slope = forced, redrawn, slope
        self._margins, self._generator = margins, generator

    def decide(self, number: int, operation: Operation, kind: Kind, operands: list[str]) -> Any:
        result, operand = operation.run(), operation.positional[0]
        if kind != "choice" or not (number in self._forced or number in self._redrawn):
            return result
        layout, rows = Rows.of(operation), self._forced.get(number)
        if rows is None:
            shaken = self._shaken(operation, self._margins[number].get("self", Margin()))
            rows = layout.rows(_indices_in(operation.run({"self": shaken})), operand)
        indices = _indices_in(result)
        indices.copy_(layout.restored(rows, indices))
        if indices is not result:
            result[0].copy_(
                layout.restored(layout.rows(operand, operand).gather(-1, rows), indices)
            )
        return result

    def _shaken(self, operation: Operation, margin: Margin) -> torch.Tensor:
        values: torch.Tensor = operation.positional[0].double()
        reach = margin.of(values) / 2 * (not self._slope)
        if not operation.arguments.get("stable"):
            values = values.clamp(-_HUGE, _HUGE)  # infinities tie too
            reach += finite_part(values.abs()) * _TIE_BREAK + 1 / _HUGE
        if not self._slope:
            return values + reach * torch.empty_like(values).uniform_(
                -1, 1, generator=self._generator
            )
        layout = Rows.of(operation)
        rows = layout.rows(values, values)
        ramp = torch.linspace(0, self._slope, rows.shape[-1], dtype=rows.dtype, device=rows.device)
        return values + reach * layout.restored(ramp.expand_as(rows), values)


class RetakeBefore(Retake):
    """Breaks the ties of all choices before one otherwise, and notes what that one then is."""

    def __init__(
        self,
        number: int,
        margins: Mapping[int, Mapping[str, Margin]],
        generator: torch.Generator,
        slope: int,
    ) -> None:
        super().__init__({}, range(number), margins, generator, slope)
        self._number = number
        self.choice: Choice | None = None

    def decide(self, number: int, operation: Operation, kind: Kind, operands: list[str]) -> Any:
        result = super().decide(number, operation, kind, operands)
        if number == self._number and kind == "choice":
            self.choice = Choice.of(operation, result)
        return result


def _decision_in(operation: Operation) -> tuple[Kind, list[str]] | None:
    """Its kind, and the names of the operands that noise can move."""
    name = operation.name
    kind: Kind
    if name in ("_to_copy", "copy"):
        arguments = operation.arguments
        dtype = arguments["self"].dtype if name == "copy" else arguments["dtype"]
        if dtype in (None, torch.bool) or not operators.is_discrete(dtype):
            return None
        kind, names = "rounding", ["src" if name == "copy" else "self"]
    elif name in operators.ROUNDINGS:
        kind, names = "rounding", ["self"]
    elif name in operators.JUMPS or name in operators.SEARCHES:
        kind, names = "comparison", ["self", "other"]
    elif name in operators.CHOICES or name in operators.WINDOWED_CHOICES:
        has_indices = (
            name.startswith("arg") or len(of_torch.schema_of(operation.operator).returns) > 1
        )
        if not (has_indices and operation.positional[0].numel() > 1):
            return None
        kind, names = "choice", ["self"]
    else:
        return None
    values = ((each, operation.arguments.get(each)) for each in names)
    operands = [each for each, value in values if torch.is_tensor(value) and is_wide_float(value)]
    return (kind, operands) if operands or kind == "choice" else None


def _indices_in(result: Any) -> torch.Tensor:
    indices: torch.Tensor = result if torch.is_tensor(result) else result[1]
    return indices
