"""One set of inputs, and whether an entrant's last call on them was right."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch

from .._checking.compare import Agreement, compare
from .._checking.mismatch import TF32_ADVICE
from .._checking.rule import Rule
from .._checking.tiles import same_bits
from .._models.errors import shorten
from .._models.job import Failure
from .._sources.importing import describe_error
from .._tensors.bundle import Bundle
from .._tensors.device import synchronize
from .._tensors.outputs import kind_of
from .._workers.protocol import Export, Exported, OutputKind
from .conduct import Conduct, bad_task
from .contestant import Contestant
from .reference import Answer, Reference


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

    @cached_property
    def answer(self) -> Answer:
        return self.reference.answer(self.inputs, self.call_seed)

    @cached_property
    def _precise(self) -> dict[str, torch.Tensor]:
        return self.reference.precise_answer(self.inputs, self.answer)

    def find_fault(self, contestant: Contestant) -> Failure | None:
        expected = self.answer.outputs
        layout, slots = self.conduct.exchange.poisoned_outputs(expected.values())
        order = Export(
            layout=layout.encode(),
            names=list(expected),
            changed_arguments=sorted(self.answer.updated_arguments),
        )
        kinds = contestant.ask(order, Exported).outputs
        actual = dict(zip(expected, slots, strict=True))
        return (
            self._wrong_kind(kinds)
            or self._failed_check(actual, contestant)
            or self._wrong_values(actual, contestant)
            or self._overwritten_input()
        )

    def reference_repeats_itself(self) -> bool:
        """False for a reference with state, whose answer depends on how often it was called."""
        first = self.answer.outputs
        second = self.reference.answer(self.inputs, self.call_seed).outputs
        return not any(compare(second[name], first[name], Rule()).mismatch for name in first)

    def _incorrect(self, what: str, next_step: str) -> Failure:
        return Failure(status="incorrect", summary=f"On {self.name}, {what}.", next_step=next_step)

    def _wrong_kind(self, kinds: dict[str, OutputKind]) -> Failure | None:
        advice = "Return what the reference returns: the same structure, shapes, dtypes and device."
        if kinds.keys() != self.answer.outputs.keys():
            got, wanted = (", ".join(names) or "nothing" for names in (kinds, self.answer.outputs))
            what = f"the kernel returned {shorten(got, 200)}; expected {shorten(wanted, 200)}"
            return self._incorrect(what, advice)
        for name, expected in self.answer.outputs.items():
            for aspect, wanted in kind_of(expected):
                if (got := getattr(kinds[name], aspect)) != wanted:
                    return self._incorrect(f"{name} has {aspect} {got}; expected {wanted}", advice)
        return None

    def _failed_check(
        self, actual: dict[str, torch.Tensor], contestant: Contestant
    ) -> Failure | None:
        if self.standard.check is None:
            return None
        # Tried on the answer first, so that whatever goes wrong next is down to the kernel.
        with self.conduct.blaming_task("The task's check"):
            if objection := self._objection(self.answer.outputs):
                raise bad_task(f"The task's check refuses the reference's output: {objection}.")
        try:
            objection = self._objection(actual)
        except Exception as error:
            objection = f"it raised {describe_error(error)}"
            # After a device assert, such as from a bad index, the judge itself cannot go on.
            with self.conduct.blaming_task(f"On {contestant.entrant.label}, the task's check"):
                synchronize()
        if not objection:
            return None
        advice = "Read `check` in the task's source, from get_task, for what it requires."
        return self._incorrect(f"the task's check refused the output: {objection}", advice)

    def _objection(self, outputs: dict[str, torch.Tensor]) -> str | None:
        assert self.standard.check
        pair = [
            each["output"] if list(each) == ["output"] else tuple(each.values())
            for each in (outputs, self.answer.outputs)
        ]
        try:
            verdict = self.standard.check(*pair, *self.inputs.unpack())
        except AssertionError as error:
            return shorten(str(error), 500) or "an assertion failed"
        return None if verdict is None or verdict else "it returned False"

    def _wrong_values(
        self, actual: dict[str, torch.Tensor], contestant: Contestant
    ) -> Failure | None:
        if self.standard.check:
            return None
        for name, expected in self.answer.outputs.items():
            precise = partial(lambda name: self._precise.get(name), name)
            agreement = compare(actual[name], expected, self.standard.rule, precise)
            _record(agreement, contestant)
            if mismatch := agreement.mismatch:
                advice = mismatch.advice(expected.dtype, agreement.relative_rms_error)
                return self._incorrect(f"{name} {mismatch.describe()}", advice)
            if agreement.reduced_precision:
                contestant.warn(
                    "reduced_precision",
                    f"The error in {name} is within the tolerance, but "
                    f"{agreement.times_noise:,.0f} times the reference's own. "
                    + (
                        TF32_ADVICE if expected.dtype == torch.float32 else "Accumulate in float32."
                    ),
                )
        return None

    def _overwritten_input(self) -> Failure | None:
        if self.standard.as_origin:
            return None
        free = self.answer.changed_blocks | self.inputs.blocks_of(self.reference.problem.in_place)
        pairs = enumerate(zip(self.conduct.exchange.staged_blocks, self.inputs.blocks, strict=True))
        written = {number for number, pair in pairs if number not in free and not same_bits(*pair)}
        if not written:
            return None
        return self._incorrect(
            f"the kernel overwrote input {min(self.inputs.arguments_of(written))} (counting from "
            "0), which the reference leaves alone",
            "Write to a new tensor. If you already do, look for a store that runs out of bounds.",
        )


def _record(agreement: Agreement, contestant: Contestant) -> None:
    """Keep the worst errors over a case's trials and outputs."""
    case = contestant.case
    assert case
    if math.isfinite(agreement.max_abs_error):
        case.max_abs_error = max(case.max_abs_error or 0.0, agreement.max_abs_error)
    if agreement.relative_rms_error is not None:
        case.relative_rms_error = max(case.relative_rms_error or 0.0, agreement.relative_rms_error)
    if agreement.noise_assumed:
        contestant.warn(
            "no_float64",
            "The reference could not be run in float64 (no room, an unsupported operator, "
            "randomness or state), so its rounding noise was estimated from the dtype. If memory "
            "is the cause, smaller `cases` give a sharper check.",
        )
