"""Describing one call that a kernel has passed, with all that a guard must know of it."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ...._contracts.failures import Unshippable
from ...._contracts.job import Failure
from ...._contracts.messages.protocol import Bound, DescribeBinding
from ...._contracts.shipping import Binding, Calls, Cover
from ...._device.tensors.bundle import Bundle
from ...._device.tensors.tiles import same_bits
from ...._device.tensors.values import is_wide_float
from ...._shipping.runtime.guards import Module, Tensor, flatten, storage_of
from ...._tasks.sources.importing import describe_error
from ...reference.outside import Probe
from ..candidate import RemoteCandidate
from ..limits.probing import Prober
from ..trial import Trial
from . import examples
from .forms import Form, source_of_spec, words_for
from .interfaces import Function
from .ranges import Finding, General

_OTHER_DRAWS = 3
_REUSES_OUTPUT = Failure(
    status="incorrect",
    summary="The kernel returns the same buffer twice, so a later call overwrites a result that "
    "its caller still holds.",
    next_step="Allocate the output in each call. torch's allocator makes that cheap.",
)


@dataclass(frozen=True)
class PassedCall:
    """It holds no tensors, so that a model's many calls take no room."""

    case: str
    form: Form
    marks: list[dict[str, Any]]  # for each leaf, what only the kernel's own call could show
    binding: Binding
    has_tensor_scalar: bool
    example: bytes | None

    def cover(self, general: General | None, modules: Sequence[str] = ()) -> Cover:
        leaves = self.form.leaves
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        return Cover(
            **dict(self._calls(self.form, {})),
            around=self._calls(general.form, general.ranges) if general else None,
            case=self.case,
            binding=self.binding,
            elements=sum(math.prod(map(int, each.shape)) for each in tensors),
            outline=hashlib.sha256(repr(self.form.outline).encode()).hexdigest()[:16],
            has_gradients=any(each.get("has_gradient") for each in self.marks),
            takes_module=any(isinstance(each, Module) for each in leaves),
            has_tensor_scalar=self.has_tensor_scalar,
            example=self.example,
            modules=list(modules),
        )

    def _calls(self, form: Form, ranges: dict[str, Any]) -> Calls:
        pairs = zip(form.leaves, self.marks, strict=True)
        form = form.with_leaves(replace(each, **marks) if marks else each for each, marks in pairs)
        spans = (f"{least:.12g} <= {name} <= {most:.12g}" for name, (least, most) in ranges.items())
        return Calls(
            arguments={name: source_of_spec(each) for name, each in form.arguments.items()},
            result=source_of_spec(form.result),
            sizes=ranges,
            words="; ".join([words_for(form.arguments), *spans]),
        )


class CallDescriber:
    def __init__(self, own: Trial, prober: Prober, kernel: RemoteCandidate) -> None:
        self._own, self._prober, self._kernel = own, prober, kernel

    def binding(self, function: Function) -> Binding:
        own = self._own
        arguments = function.named(own.inputs.unpack())
        self._prober.get_ready_for_orders()
        order = DescribeBinding(
            inputs=own.context.shared.stage(own.inputs),
            positions=function.positions,
            weights={
                path: (name, list(arguments[name].shape)) for path, name in function.weights.items()
            },
        )
        bound = self._kernel.ask(order, Bound)
        if bound.reuses_output:
            self._kernel.fail(_REUSES_OUTPUT)
        if not bound.binding:
            raise Unshippable(bound.why_not)
        return bound.binding

    def describe(
        self, case: str, function: Function, binding: Binding, error: float | None
    ) -> PassedCall:
        own = self._own
        leaves = flatten(function.named(own.inputs.unpack()))
        form, afterwards = _form_of(function, own.inputs)
        are_changed = [
            torch.is_tensor(before) and not same_bits(before.contiguous(), after.contiguous())
            for before, after in zip(leaves, afterwards, strict=True)
        ]
        counters = _counters(function, binding, leaves, afterwards)
        del afterwards
        self._require_fixed_shapes(function, form)
        if not self._prober.passes(Probe("sizes", "its own inputs", lambda: own.inputs)):
            raise Unshippable(f"it did not pass case {case} a second time. Look for a race")
        marks = list(self._marks(leaves, are_changed))
        for at in counters:
            marks[at]["counts_calls"] = True
        has_scalar = any(torch.is_tensor(x) and x.numel() == 1 and is_wide_float(x) for x in leaves)
        example = self._example(leaves, None if own.criteria.check else error or 0.0)
        return PassedCall(case, form, marks, binding, has_scalar, example)

    def finding(self, function: Function, words: str, inputs: Bundle) -> Finding | None:
        if not (passes := self._prober.passes(Probe("sizes", words, lambda: inputs))):
            return None if passes is None else "wrong"
        try:
            return _form_of(function, inputs)[0]
        except Unshippable:
            return "wrong"

    def _require_fixed_shapes(self, function: Function, form: Form) -> None:
        own = self._own
        seeds = (own.context.seed_for("shapes", each) for each in range(_OTHER_DRAWS))
        draws: list[Callable[[], Bundle]] = [partial(own.inputs.map, _negated)]
        for draw in draws + [partial(own.reference.generator.draw, each) for each in seeds]:
            try:
                other = _form_of(function, draw())[0]
            except Unshippable:  # it may refuse negative values
                continue
            if other.arguments == form.arguments and other.result != form.result:
                raise Unshippable(
                    "the shape of its result depends on its inputs' values, which torch.compile "
                    "cannot be told. Return a result of fixed size, with a count or a mask"
                )

    def _marks(self, leaves: list[Any], are_changed: list[bool]) -> Iterable[dict[str, Any]]:
        """The staged inputs are still as the kernel's call left them."""
        own, reference = self._own, self._own.reference
        blocks = list(map(storage_of, own.inputs.blocks))
        pairs = zip(blocks, own.context.shared.staged_inputs, own.inputs.blocks, strict=True)
        written = {address for address, now, then in pairs if not same_bits(now, then)}
        declared = {blocks[at] for at in own.inputs.blocks_of(reference.problem.in_place)}
        views = reference.tracked_views(own.inputs)
        tracked = {blocks[own.inputs.views[at].block] for at in views or ()}
        needs_allocation = any(each.code == "alignment" for each in self._kernel.outcome.limits)
        for leaf, is_changed in zip(leaves, are_changed, strict=True):
            marks: dict[str, Any] = {}
            if torch.is_tensor(leaf):
                address = storage_of(leaf)
                if address in declared or is_changed:
                    marks["use"] = "mutated"
                elif address in written:
                    marks["use"] = "scratch"
                if views is not None and (address in tracked or leaf.requires_grad):
                    marks["has_gradient"] = True
                if needs_allocation and not leaf.storage_offset():
                    marks["starts"] = "allocation"
            yield marks

    def _example(self, leaves: list[Any], error: float | None) -> bytes | None:
        """Values are drawn only if the kernel passes on such values, which may lack structure."""
        if not all(torch.is_tensor(each) or isinstance(each, int | float) for each in leaves):
            return None
        for kept_bytes in examples.KEPT_BYTES:
            drawn = partial(self._own.inputs.map, partial(examples.as_drawn, kept_bytes))
            if self._prober.passes(Probe("sizes", "values for its tests", drawn)):
                return examples.example_of(leaves, error, kept_bytes)
        return None


def _negated(block: torch.Tensor) -> torch.Tensor:
    return -block if is_wide_float(block) else block


def _counters(
    function: Function, binding: Binding, leaves: list[Any], afterwards: list[Any]
) -> list[int]:
    """The places of weights that count calls, and that the kernel is not given. They come last."""
    names, given = list(dict.fromkeys(function.weights.values())), re.findall(r"\w+", binding.call)
    return [
        at
        for at, name in enumerate(names, len(leaves) - len(names))
        if name not in given
        and not leaves[at].is_floating_point()
        and afterwards[at].equal(leaves[at] + 1)
    ]


def _form_of(function: Function, inputs: Bundle) -> tuple[Form, list[Any]]:
    """With the arguments' leaves as the reference left them. It is called on copies."""
    named = function.named(inputs.unpack())
    copies = dict(zip(named, Bundle.pack([*named.values()]).map(torch.clone).unpack(), strict=True))
    try:
        return Form.of_call(copies, function.call), flatten(copies)
    except (Unshippable, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = describe_error(error).replace(". ", "; ")
        raise Unshippable(f"its reference fails as a plain function, with {cause}") from error
