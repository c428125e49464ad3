"""Comparing one output with its answer under a rule, in tiles on the device."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from ...._contracts.tolerance import Rule
from ...._device.tensors.tiles import Tile, as_real, as_rows, same_bits, tiles
from ...._device.tensors.values import is_surely_finite, within_slack
from ...reference.noise import (
    Noise,
    finite_part,
    rms_of,
    rounding_noise,
    row_squares,
    working_dtype,
)
from ...reference.operators import is_discrete
from .mismatch import Mismatch, locate

# Two right results each carry the noise, so they differ by about 1.4 times it. Four times
# leaves under 1% of normally distributed errors outside; sixteen leaves none in billions.
NOISE_FACTOR = 4
STRICT_NOISE_FACTOR = 16
REDUCED_PRECISION_FACTOR = 100
_ZERO_ROW_SHARE = 1 / 16  # of the RMS, which stands for that of a row of exact zeros
_RELATIVE_EPSILON = 1e-8  # as FlashInfer Trace has it

# For one tile: the elements that miss, of which a small share is forgiven, and those that fail
# the output outright.
Marks = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Agreement:
    """Errors are over the elements that are finite on both sides."""

    mismatch: Mismatch | None = None
    max_abs_error: float = 0.0
    max_relative_error: float = 0.0
    relative_rms_error: float | None = 0.0  # None where the answer is all zeros
    times_noise: float = 0.0
    noise_assumed: bool = False

    @property
    def reduced_precision(self) -> bool:
        return self.times_noise > REDUCED_PRECISION_FACTOR


def compare(
    actual: torch.Tensor,
    expected: torch.Tensor,
    rule: Rule,
    precise: Callable[[], torch.Tensor | None] = lambda: None,
    on_tensor_cores: Callable[[], torch.Tensor | None] = lambda: None,
    roundings: int = 1,
) -> Agreement:
    """Compare contiguous tensors of one shape and dtype. `precise` gives the float64 answer.

    The noise is never less than rounding, and more noise only loosens a rule. So an output that
    passes on rounding alone is done, and `precise` is called only for the others. So is
    `on_tensor_cores`, for the answer with its matrix operands rounded. Under `only_cap`, the errors
    of an output that passes may go unmeasured.
    """
    if expected.numel() == 0 or (rule.uses_noise and same_bits(actual, expected)):
        return Agreement()
    actual, expected = as_real(actual), as_real(expected)
    is_close = rule.name == "guarded" and _is_within_rtol(actual, expected, rule.rtol)
    if is_close and rule.only_cap:
        return Agreement()
    if rule.name == "sol" and _is_all_zeros(actual) and not _is_all_zeros(expected):
        rule = Rule("allclose", rtol=0)  # however small the answer is
    pair = _Pair(as_rows(actual), as_rows(expected), tuple(expected.shape), rule)
    if is_close and not (agreement := pair.errors(roundings)).reduced_precision:
        return agreement
    measure = partial(Noise.measure, roundings=roundings)
    noise = measure(pair.expected) if expected.is_floating_point() else None
    agreement = pair.agreement(noise)
    if not rule.uses_noise or not _is_doubtful(agreement, rule):
        return agreement

    truth = _as_rows(precise())
    if is_discrete(expected.dtype):
        return agreement if truth is None else pair.agreement(noise, truth)
    if truth is not None and not is_surely_finite(expected):
        pair = pair.without_overflow(truth)
    if truth is not None and (noise := measure(pair.expected, truth)).credible:
        agreement = pair.agreement(noise)
    else:
        truth = pair.expected
        agreement = pair.agreement(measure(truth, assumed=True), assumed=True)
    if _is_doubtful(agreement, rule) and (rival := _as_rows(on_tensor_cores())) is not None:
        assumed = agreement.noise_assumed
        if (noise := measure(pair.expected, truth, rival, assumed=assumed)).credible:
            return pair.agreement(noise, assumed=assumed)
    return agreement


def error_of(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The RMS of the errors, as a share of the answer's."""
    if expected.numel() == 0:
        return 0.0
    pair = _Pair(as_rows(as_real(actual)), as_rows(as_real(expected)), (), Rule())
    return pair.errors(roundings=1).relative_rms_error or 0.0


def count_wrong(agreements: Iterable[Agreement]) -> int:
    return sum(each.mismatch.count for each in agreements if each.mismatch)


def _is_doubtful(agreement: Agreement, rule: Rule) -> bool:
    return bool(agreement.mismatch) or (agreement.reduced_precision and not rule.only_cap)


def _as_rows(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return None if tensor is None else as_rows(as_real(tensor))


@dataclass(frozen=True)
class _Pair:
    actual: torch.Tensor
    expected: torch.Tensor
    shape: tuple[int, ...]
    rule: Rule

    def agreement(
        self, noise: Noise | None, truth: torch.Tensor | None = None, *, assumed: bool = False
    ) -> Agreement:
        mark = partial(self._mark_steps, truth)
        if noise and not is_discrete(self.expected.dtype):
            mark = partial(self._mark_floats, noise)
        marks = map(mark, tiles(self.expected))
        counts = [torch.stack([(missed | failed).sum(), failed.sum()]) for missed, failed in marks]
        misses, failures = torch.stack(counts).sum(dim=0).tolist()
        too_many = not self.rule.forgives(misses, self.expected.numel())

        def wrong_elements() -> Iterator[torch.Tensor]:
            for missed, failed in map(mark, tiles(self.expected)):
                yield (missed | failed) if too_many else failed

        errors = self._errors(noise.rms, noise.rms_noise) if noise else self._errors(0, 0)
        if not (failures or too_many):
            return replace(errors, noise_assumed=assumed)
        mismatch = locate(wrong_elements(), self.actual, self.expected, self.shape)
        return replace(errors, mismatch=mismatch, noise_assumed=assumed)

    def without_overflow(self, truth: torch.Tensor) -> "_Pair":
        """Where only the reference overflowed on its way to a number, that number is the answer."""
        expected = self.expected.clone()
        for tile in tiles(expected):
            got, want, true = self.actual[tile], expected[tile], truth[tile].to(expected.dtype)
            overflowed = ~want.isfinite() & true.isfinite()
            # A kernel may overflow there too, to an infinity or a NaN.
            expected[tile] = true.where(got.isfinite(), got).where(overflowed, want)
        return replace(self, expected=expected)

    def errors(self, roundings: int) -> Agreement:
        """Of an output that is known to pass, which spares most passes over it."""
        rms = rms_of(self.expected)
        return self._errors(rms, rounding_noise(self.expected.dtype, rms, roundings))

    def _errors(self, rms: float, rms_noise: float) -> Agreement:
        found = []
        for got, want in map(self._floats, tiles(self.expected)):
            error = finite_part(got - want).abs_()
            relative = finite_part(error / want.abs().add_(_RELATIVE_EPSILON))
            found.append(torch.stack([error.amax(), relative.amax(), row_squares(error).sum()]))
        absolutes, relatives, squares = torch.stack(found, dim=1).tolist()
        rms_error = math.sqrt(sum(squares) / self.expected.numel())
        return Agreement(
            max_abs_error=max(absolutes),
            max_relative_error=max(relatives),
            relative_rms_error=_ratio(rms_error, rms),
            times_noise=(_ratio(rms_error, rms_noise) or 0.0) if self.rule.uses_noise else 0.0,
        )

    def _floats(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        dtype = working_dtype(self.expected.dtype)
        return self.actual[tile].to(dtype), self.expected[tile].to(dtype)

    def _mark_steps(self, truth: torch.Tensor | None, tile: Tile) -> Marks:
        got, want = self.actual[tile], self.expected[tile]
        if not self.rule.uses_noise:
            return _mark_by_fixed_rule(got.double(), want.double(), self.rule)
        differs = _differs(got, want)
        if truth is not None:  # rounding decides a near tie, and may decide it either way
            differs &= _differs(got, truth[tile].to(got.dtype))
        return torch.zeros_like(differs), differs

    def _mark_floats(self, noise: Noise, tile: Tile) -> Marks:
        got, want = self._floats(tile)
        rule = self.rule
        if not rule.uses_noise:
            return _mark_by_fixed_rule(got, want, rule)
        error, relative = (got - want).abs(), rule.rtol * want.abs()
        own_noise = noise.of_elements(tile, want)
        floor = NOISE_FACTOR * own_noise
        row_rms = noise.row_rms[tile[0]].clamp(max=noise.rms)
        allowance = rule.rtol * row_rms.where(row_rms > 0, noise.rms * _ZERO_ROW_SHARE)
        cap = relative + allowance.clamp(min=NOISE_FACTOR * noise.worst_noise)
        if rule.name == "strict":
            cap = cap.minimum(STRICT_NOISE_FACTOR * own_noise)
        identical = (got == want) | (got.isnan() & want.isnan())
        within_cap = (error <= cap) & want.isfinite()
        return error > relative.maximum(floor), ~(identical | within_cap)


def _differs(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    if not got.is_floating_point():
        return got != want
    return ~torch.isclose(got.float(), want.float(), rtol=0, atol=0, equal_nan=True)


def _mark_by_fixed_rule(got: torch.Tensor, want: torch.Tensor, rule: Rule) -> Marks:
    if rule.name == "slack":
        missed = ~within_slack(got, want, rule.rtol)
        return missed, torch.zeros_like(missed)
    if rule.share is not None:
        return _mark_by_share_rule(got, want, rule)
    if rule.name == "origin":
        failed = ~torch.isclose(want, got, rule.rtol, rule.atol)
    else:
        failed = ~torch.isclose(got, want, rule.rtol, rule.atol, equal_nan=True)
    return failed, failed


def _mark_by_share_rule(got: torch.Tensor, want: torch.Tensor, rule: Rule) -> Marks:
    error = (got - want).abs()
    if rule.name == "flashinfer":
        relative = error / (want.abs() + _RELATIVE_EPSILON)
        return (error > rule.atol) & (relative > rule.rtol), ~got.isfinite()
    failed = ~error.isfinite() | (error > rule.max_error)
    if rule.allows_negative_infinity:
        failed &= ~(got.isneginf() & want.isneginf())
    return error > rule.atol + rule.rtol * want.abs(), failed


def _is_within_rtol(actual: torch.Tensor, expected: torch.Tensor, rtol: float) -> bool:
    """Then `guarded` passes it, whatever the noise. A NaN or an infinity gives False."""
    actual, expected = as_rows(actual), as_rows(expected)
    dtype = working_dtype(expected.dtype)
    pairs = ((actual[tile].to(dtype), expected[tile].to(dtype)) for tile in tiles(expected))
    return not is_discrete(expected.dtype) and all(
        float(((got - want).abs_() - rtol * want.abs()).amax()) <= 0 for got, want in pairs
    )


def _is_all_zeros(tensor: torch.Tensor) -> bool:
    rows = as_rows(tensor)
    return not any(rows[tile].to(working_dtype(rows.dtype)).any() for tile in tiles(rows))


def _ratio(error: float, scale: float) -> float | None:
    if error == 0:
        return 0.0
    return error / scale if scale > 0 and math.isfinite(error / scale) else None
