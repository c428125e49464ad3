"""One set of inputs, with the reference's answers to it, and a candidate's call on it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch

from ..._contracts.messages.protocol import Backward, Call, CallOptions, Reading, Staged
from ..._contracts.tolerance import DEFAULT_RTOL, Rule
from ..._device.current import device
from ..._device.interface import POISON_BYTE
from ..._device.tensors.bundle import Bundle
from ..._device.tensors.dispatch import OperatorMode
from ..._device.tensors.gradients import GradientLayout
from ..._device.tensors.weights import checkpoint_of, fingerprint, weights_of
from ..reference.answers import Answer, Change, Reference, SeededInputs, Tensors
from ..reference.branches import Branches, BranchTrace
from ..reference.perturbation import RoundedProducts
from .buffers import FINITE_BYTE
from .candidate import RemoteCandidate
from .comparison.sketch import Sketch
from .context import JudgeContext

# How far values are moved to test the answer. An added trial looks for gross errors, so allows
# TF32's step. The task's own inputs allow about a hundred steps of float32.
_ADDED_STEP, _OWN_STEP = 2.0**-11, 2.0**-16
_TF32_FRACTION_BITS, _BFLOAT16_FRACTION_BITS = 10, 7
_DECIDING_REPEATS = 3


@dataclass(frozen=True)
class Criteria:
    """What a case's outputs are held to."""

    rule: Rule
    check: Callable[..., object] | None  # the task's own, in place of the rule
    as_origin: bool  # only the checks that the format's own evaluator makes
    is_declared: bool = False  # the task chose them, not the caller
    guards: dict[str, Rule] = field(default_factory=dict)  # also applied, by output
    own_peaks: dict[str, float] = field(default_factory=dict)  # of outputs, on the task's inputs

    @property
    def may_be_absolute(self) -> bool:
        return self.check is not None or not self.rule.uses_noise

    def __str__(self) -> str:
        return "the task's check" if self.check else str(self.rule)


@dataclass
class Trial:
    """Answers are worked out when first needed, and never leave the judge."""

    context: JudgeContext
    reference: Reference
    criteria: Criteria
    name: str
    inputs: Bundle
    call_seed: int
    kind: Literal["own", "added", "timed"] = "own"
    unchanged_blocks: Collection[int] = ()  # since the call before
    advice: str = ""  # what it says of a kernel that fails this trial and no earlier one
    gradient_layout: GradientLayout = "contiguous"
    has_new_places: bool = False  # may lead a kernel to other addresses, so its tensors are padded
    is_on_grid: bool = False  # its inputs lie exactly on ties, kinks and thresholds
    has_loose_gradients: bool = False  # as on a grid, they need only be finite
    is_extreme: bool = False  # beyond any threshold, so that only overflow fails a kernel
    has_planted_nan: bool = False  # which need not reach the results that owe nothing to its place
    may_be_drawn_again: bool = False  # with other floats, after a near miss
    was_near_miss: bool = False  # a kernel passed it, with far more error than on the task's inputs
    checks_state: bool = True
    fixed_step: float | None = None
    trace: BranchTrace | None = None  # watches the call that gives the answer

    @cached_property
    def answer(self) -> Answer:
        return self.reference.answer(self._seeded, self.trace)

    @cached_property
    def precise(self) -> Tensors:
        return self.reference.precise_answer(self._seeded, self.answer)

    @cached_property
    def weight_prints(self) -> dict[str, str]:
        weights = weights_of(self.reference.model) if self.reference.backward else {}
        return {name: fingerprint(weight) for name, weight in weights.items()}

    @cached_property
    def on_tensor_cores(self) -> Tensors:
        """The answer with matrix operands as short as the inputs, if that changes any."""
        held = (*self.inputs.blocks, *checkpoint_of(self.answer.model_before).values())
        dtypes = {each.dtype for each in held if each.is_floating_point() and each.numel() > 1}
        if any(each == torch.bfloat16 or each.itemsize == 1 for each in dtypes):
            rounding = RoundedProducts(_BFLOAT16_FRACTION_BITS)
        elif torch.float16 in dtypes or self.context.job.setup.dtype == "tf32":
            rounding = RoundedProducts(_TF32_FRACTION_BITS)
        elif device().is_gpu:
            rounding = RoundedProducts(_TF32_FRACTION_BITS, only_where_torch_may=True)
        else:
            return {}
        answer = self.answer_aside(mode=rounding)
        return answer if rounding.has_rounded else {}

    @property
    def branches(self) -> Branches:
        return self._again[1]

    @property
    def step(self) -> float:
        """How far another right implementation may move a value, as a share of it."""
        if self.kind != "added":
            return _OWN_STEP
        return self.fixed_step or _ADDED_STEP * max(1, self.criteria.rule.rtol / DEFAULT_RTOL)

    def answer_aside(
        self, change: Change | None = None, mode: OperatorMode | None = None
    ) -> Tensors:
        """It is empty where the reference fails."""
        return self.reference.answer_aside(self._seeded, self.answer, change, mode)

    def take_back(self) -> None:
        self.reference.take_back(self.answer)

    def reference_repeats_itself(self) -> bool:
        """From the same state of its module. If not, the call has put it out of step."""
        return self._again[0]

    def answer_varies(self) -> bool:
        """By a majority: random answers can lie close by chance, and atomic sums far apart."""
        first, close, far = Sketch.of(self.answer.outputs.values()), 0, 0
        while max(close, far) < _DECIDING_REPEATS:
            again = self._sketch_outputs(self.answer_aside())
            if again.equals(first):
                return False
            if again.passes_for(first, Rule()):
                close += 1
            else:
                far += 1
        return far > close

    def next_answer_differs(self) -> bool:
        if self.answer.model_before is self.reference.model:
            return False
        later = self.reference.answer_aside(self._seeded, self.answer, afterwards=True)
        return not self._passes_for_answer(later, Sketch.of(self.answer.outputs.values()))

    def order(self, staged: Staged, options: CallOptions) -> Call:
        return Call(
            inputs=staged,
            seed=self.call_seed,
            options=options,
            tracked=self.reference.tracked_views(self.inputs),
            stored_outputs=dict(self.reference.stored_outputs),
        )

    def call(
        self, candidate: RemoteCandidate, options: CallOptions, *, cold: bool = False
    ) -> list[Reading]:
        """The forward pass, and any backward pass. Its gradients are staged only in between."""
        shared, unchanged, byte = self.context.shared, self.unchanged_blocks, None
        if options.poison:
            byte = FINITE_BYTE if self.has_new_places else POISON_BYTE

        def forward() -> Call:
            staged = shared.stage(self.inputs, unchanged=unchanged, cold=cold, red_zone_byte=byte)
            return self.order(staged, options)

        def backward() -> Backward:
            incoming = Bundle.pack([self.answer.incoming])
            staged = shared.stage(incoming, "gradients", cold=cold, red_zone_byte=byte)
            return Backward(gradients=staged, options=options)

        return candidate.call([forward, backward] if self.reference.backward else [forward])

    @cached_property
    def _again(self) -> tuple[bool, Branches]:
        """One more call serves both to see if the answer repeats and to trace it."""
        first = Sketch.of(self.answer.outputs.values())  # now, as the output may be the state
        if self._passes_for_answer(self.answer_aside(mode=(trace := BranchTrace())), first):
            return True, trace.read()
        return self._passes_for_answer(self.answer_aside(), first), Branches()

    def _passes_for_answer(self, other: Tensors, first: Sketch) -> bool:
        return self._sketch_outputs(other).passes_for(first, Rule())

    def _sketch_outputs(self, other: Tensors) -> Sketch:
        return Sketch.of(other[name] for name in self.answer.outputs if name in other)

    @cached_property
    def _seeded(self) -> SeededInputs:
        gradient_seed = self.context.seed_for("gradients", self.name, self.call_seed)
        return SeededInputs(self.inputs, self.call_seed, gradient_seed, self.gradient_layout)
