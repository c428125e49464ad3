"""One set of inputs, with the reference's answers to it, and an entrant's call on it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from .._checking.compare import compare
from .._checking.rule import Rule
from .._checking.sensitivity import Distance
from .._checking.variations import jitter
from .._tensors import gradients
from .._tensors.bundle import Bundle
from .._tensors.device import hand_back_large_cache
from .._workers.protocol import Backward, Call, Manner, Reading
from .conduct import Conduct
from .contestant import Contestant
from .reference import Answer, Question, Reference, Tensors

# How far inputs are moved to see how sensitive the answer is. An added trial looks for gross
# errors, so allows TF32's step. The task's own inputs allow a hundred steps of float32.
_ADDED_JITTER, _OWN_JITTER = 2.0**-11, 2.0**-16


@dataclass(frozen=True)
class Standard:
    """What a case's outputs are held to."""

    rule: Rule
    check: Callable[..., object] | None  # the task's own, in place of the rule
    as_origin: bool  # only the checks that the format's own evaluator makes

    def __str__(self) -> str:
        return "the task's check" if self.check else str(self.rule)


@dataclass
class Trial:
    """Answers are worked out when first needed, and never leave the judge."""

    conduct: Conduct
    reference: Reference
    standard: Standard
    name: str
    inputs: Bundle
    call_seed: int
    kind: Literal["own", "added", "timed"] = "own"
    unchanged_blocks: Collection[int] = ()  # since the call before

    @cached_property
    def answer(self) -> Answer:
        return self.reference.answer(self._question)

    @cached_property
    def precise(self) -> Tensors:
        return self.reference.precise_answer(self._question, self.answer)

    @cached_property
    def wobbles(self) -> dict[str, Distance]:
        """How far each output and gradient moves when the inputs barely do."""
        step = _ADDED_JITTER if self.kind == "added" else _OWN_JITTER
        seed = self._question.gradient_seed
        found = self.reference.wobbles(
            self._question, self.answer, partial(jitter, step=step, seed=seed)
        )
        hand_back_large_cache()
        return found

    def reference_repeats_itself(self) -> bool:
        """False for a reference with state. The call puts that out of step with the kernels'."""
        first = self.answer.outputs
        second = self.reference.answer(self._question).outputs
        return not any(compare(second[name], first[name], Rule()).mismatch for name in first)

    def call(self, contestant: Contestant, manner: Manner, *, cold: bool = False) -> list[Reading]:
        """The forward pass, and any backward pass. Its gradients are staged only in between."""
        stage = self.conduct.exchange.stage
        tracked = self.reference.tracked_views(self.inputs)

        def forward() -> Call:
            staged = stage(self.inputs, unchanged=self.unchanged_blocks, cold=cold)
            return Call(inputs=staged, seed=self.call_seed, manner=manner, tracked=tracked)

        def backward() -> Backward:
            return Backward(gradients=stage(self._incoming, "gradients", cold=cold), manner=manner)

        return contestant.call([forward, backward] if self.reference.backward else [forward])

    @cached_property
    def _question(self) -> Question:
        gradient_seed = self.conduct.seed_for("gradients", self.name, self.call_seed)
        return Question(self.inputs, self.call_seed, gradient_seed)

    @cached_property
    def _incoming(self) -> Bundle:
        """Most timed calls are not checked, so this does without the answer where it can."""
        shapes = self.reference.output_shapes(self.inputs) if self.kind == "timed" else None
        if shapes is None:
            return Bundle.pack([self.answer.incoming])
        return Bundle.pack([gradients.draw_like(shapes, self._question.gradient_seed)])
