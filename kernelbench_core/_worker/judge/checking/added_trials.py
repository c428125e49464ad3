"""Which trials a case gets beyond those on the task's own inputs."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...._contracts.failures import JobFailed
from ...._device.tensors.bundle import Bundle
from ...._device.tensors.tiles import same_bits
from ...reference import edges
from ...reference import variations as v
from ...reference.answers import Reference
from ...reference.branches import Branches, BranchTrace
from ...reference.steering import Goal, Steering
from ..comparison.sketch import count_non_finite
from ..trial import Trial
from .sound_trials import SoundTrials

_MAX_STEERED_TRIALS = _MAX_STEERED_ALONE = 4
_MAX_PLANTED_VALUES = 8
_DRAWS_AFTER_A_NEAR_MISS = 6
_DECLARE_RANGE = "If such inputs cannot occur, name them in the task's KEEP_RANGE."
_START_OF_A_MAXIMUM = "A maximum must start from -inf, not 0, and so must its padding."
_ON_A_THRESHOLD = (
    "It is wrong on values that equal one of the reference's thresholds: check each > against >=."
)
_GRADIENT_STRIDES = (
    "It is wrong when the incoming gradient is not contiguous, as after a transpose or a sum. Use "
    "its strides, or call .contiguous() on it."
)


class AddedTrials:
    """A trial advances the reference's state, so each is made only once the last is done with."""

    def __init__(self, sound: SoundTrials, branches: Branches) -> None:
        self._sound, self._branches = sound, branches
        inputs, self._problem = sound.inputs(), sound.reference.problem
        self._kept_blocks = inputs.blocks_of(self._problem.keep_range)
        self._variables = v.find_variables(inputs, self._kept_blocks)
        self._edge_draw = partial(edges.EdgeDraw, branches=branches, sizes=_uneven_sizes(inputs))
        kept = self._kept_blocks | {each.view.block for each in self._variables}
        self._normalised = v.normalised_blocks(inputs, kept)
        self._own_non_finite = count_non_finite(inputs.blocks)
        self._varied: dict[v.Variation, list[v.Variable]] = defaultdict(list)
        in_float16 = any(each.dtype == torch.float16 for each in self._variables)
        self._steering = Steering(branches, in_float16=in_float16)
        self._too_large: set[v.Variable] = set()  # for the reference, once scaled up
        self._at_scale: dict[float, Branches] = {}

    def __iter__(self) -> Iterator[Trial]:
        for stage in (self._rescaled, self._steered, self._with_edges, self._with_gradient_layouts):
            yield from filter(None, stage())

    def parts_of(self, trial: Trial) -> Iterator[Trial]:
        """Where a trial has several kinds of edge, one with each kind alone."""
        if trial.name.endswith(edges.ALL_FLOAT_EDGES.name):
            yield from filter(None, (self._drawn(edge)[0] for edge in edges.FLOAT_EDGES))

    def with_other_weights(self, reference: Reference, seed: int) -> Trial | None:
        """`reference` has its constant weights varied, if it has any. So have the inputs."""
        problem, plain = reference.problem, self._sound.inputs()
        kept = self._kept_blocks | plain.blocks_of(problem.in_place)
        inputs = v.vary_constants(plain, plain.blocks_of(problem.constant), kept, seed)
        if inputs is plain and reference is self._sound.reference:
            return None
        return self._sound.make("other weights", lambda: inputs, reference=reference)

    def _rescaled(self) -> Iterator[Trial | None]:
        everything = self._variables
        yield self._varying(v.SIGNED, everything)
        negative = v.NEGATIVE
        if self._branches.has_maxima:
            negative = replace(negative, advice=f"{negative.advice} {_START_OF_A_MAXIMUM}")
            if not self._branches.has_products:  # so that a score stays negative after a squashing
                negative = replace(negative, scale=v.LARGE.scale)
        signed = [each for each in everything if each.has_both_signs] + self._varied[v.SIGNED]
        yield self._varying(negative, signed)
        for variation in (v.UNEVEN, v.SMALL, v.LARGE):
            yield self._varying(variation, everything)
        if self._branches.has_norm and (activations := self._float16_activations()):
            yield self._varying(v.SMALL_BEFORE_A_NORM, activations)
        # The product of two negative inputs is positive.
        if self._branches.has_softmax_of_scores and len(signed) > 1:
            advice = f"{v.OPPOSED.advice} {_START_OF_A_MAXIMUM}"
            yield self._varying(replace(v.OPPOSED, advice=advice), signed)

    def _float16_activations(self) -> list[v.Variable]:
        """As many as can be small together: an input and its residual, but no second factor."""
        if self._branches.has_products:
            found = self._variables[:1]
        else:
            rank = max((len(each.view.shape) for each in self._variables), default=0)
            found = [each for each in self._variables if len(each.view.shape) == rank]
        return found if any(each.dtype == torch.float16 for each in found) else []

    def _steered(self) -> Iterator[Trial | None]:
        steering, tried = self._steering, set[float]()
        for goal in list(steering.goals):
            if goal not in steering.goals or len(tried) >= _MAX_STEERED_TRIALS:
                continue
            scale, variables = self._route_to(goal)
            if scale and scale not in tried:
                tried.add(scale)
                yield self._varying(_towards(goal, scale), variables)
        # Scores a million times the task's say nothing of attention but how it rounds them.
        if not self._branches.has_scores and max(tried, default=0) <= v.LARGE.scale:
            yield self._varying(v.EXTREME, self._varied[v.LARGE])
        if self._too_large & set(self._varied[v.SIGNED]):  # like a decay's logarithm
            yield self._varying(v.LARGE_WITH_OWN_SIGNS, self._variables)
        free = [each for each in self._variables if each.form == "free"]
        if (values := self._branches.jumps[:_MAX_PLANTED_VALUES]) and free:
            yield self._sound.with_most_of(
                free,
                "inputs on the reference's thresholds",
                lambda chosen: v.plant(self._sound.inputs(), chosen, values),
                advice=f"{_ON_A_THRESHOLD} {_DECLARE_RANGE}",
                is_on_grid=True,
            )[0]

    def _route_to(self, goal: Goal) -> tuple[float | None, list[v.Variable]]:
        """By all the variables, or else by one: a ratio of two stays put when both grow."""
        variables = self._varied[v.LARGE] or self._varied[v.SMALL]
        if scale := self._steering.scale_for(goal, self._at_scale):
            return scale, variables
        for variable in variables[:_MAX_STEERED_ALONE] if len(variables) > 1 else ():
            branches = self._sound.trace(variable, partial(self._vary, v.LARGE, [variable]))
            if branches and (scale := self._steering.scale_for(goal, {v.LARGE.scale: branches})):
                return scale, [variable]
        return None, []

    def _varying(self, variation: v.Variation, variables: list[v.Variable]) -> Trial | None:
        is_traced = bool(self._steering.goals) and variation.scale != 1
        has_common_mean = variation.signs in ("negative", "opposed")
        changed = [each for each in variables if each.is_changed_by(variation)]
        trial, self._varied[variation] = self._sound.with_most_of(
            changed,
            variation.name,
            partial(self._vary, variation),
            is_extreme=variation is v.EXTREME,
            # A fused backward pass subtracts the values' common mean only after rounding it.
            has_loose_gradients=has_common_mean and self._branches.has_scores,
            trace=BranchTrace if is_traced else None,
            advice=f"{variation.advice} {_DECLARE_RANGE}",
        )
        if variation.scale > 1:
            self._too_large |= set(changed) - set(self._varied[variation])
        if trial and trial.trace:
            self._steering.see(branches := trial.trace.read())
            if variation in (v.SMALL, v.LARGE):
                first, *_ = self._varied[variation]
                self._at_scale[variation.scale_in(first.dtype)] = branches
        return trial

    def _vary(self, variation: v.Variation, chosen: list[v.Variable]) -> Bundle:
        seed = self._sound.seed_for(variation.name)
        return v.vary(self._sound.inputs(), variation, chosen, self._varied[v.SIGNED], seed)

    def _with_edges(self) -> Iterator[Trial | None]:
        trial, survey = self._drawn(edges.ALL_FLOAT_EDGES, all_or_none=True)
        is_sound = trial is not None
        yield trial
        del trial
        further = [] if is_sound or not survey.changed else list(edges.FLOAT_EDGES)
        if self._normalised:
            further.append(edges.PEAKS)
        if survey.integers_drawn:
            further += [*map(edges.integer_edge, range(survey.integer_draws)), edges.REPEATS]
        for edge in further:
            yield (trial := self._drawn(edge)[0])
            # A few values that one length leaves out of a sum can happen to add up to little.
            is_doubtful = bool(trial and trial.was_near_miss)
            del trial
            for again in range(1, 1 + _DRAWS_AFTER_A_NEAR_MISS * is_doubtful):
                yield self._drawn(edge, again=again)[0]

    def _drawn(
        self, edge: edges.Edge, *, all_or_none: bool = False, again: int = 0
    ) -> tuple[Trial | None, edges.EdgeDraw]:
        """With the draw that changed every source, and so has seen them all."""
        everywhere = self._edge_draw(edge)
        seed = self._sound.input_seed ^ again
        make = partial(self._draw, edge, seed, survey=everywhere)
        fields: dict[str, Any] = {
            "advice": f"{edge.advice} {_DECLARE_RANGE}".strip(),
            "is_on_grid": edge.is_on_grid,
            "may_be_drawn_again": edge.integers is not None and not again,
        }
        trial = self._sound.make(edge.name, make, has_new_places=True, **fields)
        if not (trial or all_or_none) and len(sources := everywhere.changed) > 1:
            make_some = partial(self._draw, edge, seed)
            trial, _ = self._sound.with_some_of(
                sources, edge.name, make_some, has_new_places=True, **fields
            )
        return trial, everywhere

    def _draw(
        self,
        edge: edges.Edge,
        seed: int,
        sources: list[int] | None = None,
        survey: edges.EdgeDraw | None = None,
    ) -> Bundle | None:
        draw = survey or self._edge_draw(edge, sources=sources)
        try:
            inputs = self._sound.reference.generator.draw_under(draw, seed)
        except JobFailed:
            return None
        if not draw.changed or count_non_finite(inputs.blocks) > self._own_non_finite:
            return None
        if edge.peaks:  # the other inputs would be beyond any range
            if not (own := self._sound.inputs()).lies_like(inputs):
                return None
            return own.with_blocks({each: inputs.blocks[each] for each in self._normalised})
        return inputs if self._keeps_ranges(inputs) else None

    def _keeps_ranges(self, inputs: Bundle) -> bool:
        if not self._kept_blocks:
            return True
        own = self._sound.inputs()
        return own.lies_like(inputs) and all(
            same_bits(own.blocks[each], inputs.blocks[each]) for each in self._kept_blocks
        )

    def _with_gradient_layouts(self) -> Iterator[Trial | None]:
        for layout in ("strided", "expanded") if self._sound.reference.backward else ():
            yield self._sound.make(
                f"{layout} gradients",
                self._sound.inputs,
                advice=_GRADIENT_STRIDES,
                gradient_layout=layout,
            )


def _towards(goal: Goal, scale: float) -> v.Variation:
    operator, octaves = goal.place[0].strip("_"), round(math.log2(scale))
    factor = f"{scale:g}" if 0 < octaves < 20 else f"2^{octaves}"
    advice = (
        f"It is wrong once the operand of the reference's {operator} passes {goal.threshold:g}."
    )
    if goal.is_epsilon or goal.is_raised:
        advice = v.SMALL.advice
    elif goal.is_overflow:
        advice = (
            f"It is wrong once the operand of the reference's {operator} is large enough for exp "
            "to overflow. Subtract the maximum first, or use a form that takes exp of -abs(x)."
        )
    return v.Variation(f"inputs times {factor}", advice, scale=scale)


def _uneven_sizes(inputs: Bundle) -> list[int]:
    """Those that could be a page's. Powers of two are tried anyway."""
    sizes = {size for view in inputs.views for size in view.shape}
    return sorted(size for size in sizes if size >= 8 and size & (size - 1))
