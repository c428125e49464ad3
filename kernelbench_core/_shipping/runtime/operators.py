"""`torch.library` operators, so that torch.compile and profilers know of the kernel."""

import itertools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .guards import Guard, Number, Sizes, Tensor, fill, flatten, is_constant, storage_of

_SCHEMA_TYPES = {bool: "bool", int: "SymInt", float: "float"}


class Admitted(NamedTuple):
    """A call that a guard has just admitted, down to its addresses."""

    guard: Guard
    leaves: list[Any]
    sizes: Sizes
    arguments: dict[str, Any]


def signature_of(guard: Guard) -> tuple[object, ...]:
    """Equal for guards that one operator can serve."""
    results = (each if not isinstance(each, Tensor) else "Tensor" for each in guard.results)
    return fill(guard.arguments, iter(_types_of(guard))), fill(guard.result, results)


class Operator:
    """It takes the leaves of a call's arguments, and returns the tensors that the call makes."""

    def __init__(
        self,
        name: str,
        guards: list[Guard],
        reference: Callable[..., Any] | None,
        runs_on: Callable[[Sequence[torch.Tensor]], bool],
    ) -> None:
        self._name, self._guards, self._reference, self._runs_on = name, guards, reference, runs_on
        self._in_progress = threading.local()
        first = guards[0]
        names = _distinct([*_names_in(first.arguments, "")])
        parameters = ", ".join(map("{} {}".format, _types_of(first), names))
        results = ", ".join(["Tensor"] * len(first.outputs))
        results = results if len(first.outputs) == 1 else f"({results})"
        self.overload = _define(name, f"({parameters}) -> {results}", self._run, self._fake)
        if first.outputs and not first.mutates:
            schema = f"(Tensor[] _gradients, bool[] _needs, {parameters}) -> Tensor[]"
            self._backward = _define(
                f"{name}_backward", schema, self._differentiate, _fake_gradients
            )
            torch.library.register_autograd(name, self._call_backward, setup_context=_keep_inputs)

    def __call__(self, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
        returned = self.overload(*leaves)
        return [returned] if isinstance(returned, torch.Tensor) else returned or []

    def call_admitted(self, call: Admitted) -> Sequence[torch.Tensor]:
        """One that needs no gradients. It is not matched again, nor seen by autograd."""
        self._in_progress.call = call
        try:
            with torch._C._AutoDispatchBelowAutograd():
                return self(call.leaves)
        finally:
            self._in_progress.call = None

    def _run(self, *leaves: Any) -> Any:
        first, call = self._guards[0], vars(self._in_progress).pop("call", None)
        if call and all(leaves[at] is call.leaves[at] for at, _ in first.tensors):
            outputs = call.guard.run(leaves, call.sizes, call.arguments)
        else:
            guard, sizes = self._find(leaves)
            if guard and not guard.overlaps(leaves):
                outputs = guard.run(leaves, sizes)
            else:
                outputs = self._by_reference(guard, leaves, sizes)
        for at, spec in first.tensors if first.mutates else ():
            if spec.use == "mutated":  # or autograd would not know
                torch.autograd.graph.increment_version(leaves[at])
        return _returned(outputs)

    def _fake(self, *leaves: Any) -> Any:
        guard, sizes = self._find(leaves)
        if not guard:
            return _returned(self._by_reference(None, leaves, sizes))
        return _returned([each.empty(sizes, leaves[guard.tensors[0][0]]) for each in guard.outputs])

    def _find(self, leaves: Sequence[Any]) -> tuple[Guard | None, Sizes]:
        first = self._guards[0]
        arguments = fill(first.arguments, iter(leaves))
        for guard in self._guards if self._runs_on([leaves[at] for at, _ in first.tensors]) else ():
            if admitted := guard.admit(arguments):
                return guard, admitted[1]
        return None, {}

    def _by_reference(
        self, guard: Guard | None, leaves: Sequence[Any], sizes: Sizes
    ) -> list[torch.Tensor]:
        if not self._reference:
            raise ValueError(f"{self._name} was not checked on such arguments. Call its module.")
        first = self._guards[0]
        returned = self._reference(**fill(first.arguments, iter(leaves)))
        if guard:
            return guard.conform(returned, leaves, sizes)
        pairs = zip(first.results, flatten(returned), strict=True)
        return [
            each.clone(memory_format=torch.contiguous_format)
            for spec, each in pairs
            if isinstance(spec, Tensor)
        ]

    def _call_backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        saved = iter(ctx.saved_tensors)
        leaves = [next(saved) if each is None else each for each in ctx.numbers]
        found = iter(self._backward(list(gradients), list(ctx.needs_input_grad), *leaves))
        return tuple(next(found) if needs else None for needs in ctx.needs_input_grad)

    def _differentiate(
        self, gradients: list[torch.Tensor], needs: list[bool], *given: Any
    ) -> list[torch.Tensor]:
        """The forward pass is made again, since an operator can keep only its arguments."""
        with torch.inference_mode(False), torch.enable_grad():  # an operator has autograd off
            leaves = [each.detach() if torch.is_tensor(each) else each for each in given]
            wanted = [each.requires_grad_() for each in itertools.compress(leaves, needs)]
            guard, sizes = self._find(leaves)
            if guard and guard.has_gradients_for(leaves):
                outputs = guard.run(tracked(guard, leaves), sizes)
            else:
                outputs = self._by_reference(guard, leaves, sizes)
            found = gradients_of(outputs, wanted, gradients)
        taken = [storage_of(each) for each in (*gradients, *filter(torch.is_tensor, given))]
        results = []
        for each, like in zip(found, wanted, strict=True):
            if each is None:
                each = like.new_zeros(like.shape)
            elif storage_of(each) in taken or each.storage_offset() or not each.is_contiguous():
                each = each.clone(memory_format=torch.contiguous_format)
            taken.append(storage_of(each))
            results.append(each)
        return results


def tracked(guard: Guard, leaves: Sequence[Any]) -> list[Any]:
    """The kernel was checked with all of these asking for gradients, and so it is called."""
    found = list(leaves)
    for at, spec in guard.tensors:
        if spec.has_gradient and not found[at].requires_grad:
            found[at] = found[at].detach().requires_grad_()
    return found


def gradients_of(
    outputs: Sequence[Any], sources: Sequence[Any], incoming: Sequence[Any], **options: Any
) -> Sequence[torch.Tensor | None]:
    """Incoming gradients are made contiguous and aligned, as a kernel may need them to be."""
    pairs = [
        (output, each.contiguous() if not each.storage_offset() else each.clone().contiguous())
        for output, each in zip(outputs, incoming, strict=True)
        if output is not None and getattr(output, "requires_grad", True)
    ]
    if not pairs:
        return [None] * len(sources)
    smooth, gradients = zip(*pairs, strict=True)
    return torch.autograd.grad(smooth, sources, gradients, allow_unused=True, **options)


def _define(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Not by `custom_op`, whose wrappers would cost each call more than a short kernel takes."""
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    torch.library.define(name, schema, tags=tags)
    torch.library.impl(name, "default", run)
    torch.library.register_fake(name, fake)
    namespace, _, operator = name.partition("::")
    return getattr(getattr(torch.ops, namespace), operator).default


def _keep_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*filter(torch.is_tensor, inputs))
    ctx.numbers = [None if torch.is_tensor(each) else each for each in inputs]


def _fake_gradients(_gradients: Any, needs: list[bool], *leaves: Any) -> list[torch.Tensor]:
    return [each.new_empty(each.shape) for each in itertools.compress(leaves, needs)]


def _returned(outputs: list[torch.Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _types_of(guard: Guard) -> list[str]:
    return [
        (f"Tensor(a{at}!)" if each.use == "mutated" else "Tensor")
        if isinstance(each, Tensor)
        else _SCHEMA_TYPES[each.kind if isinstance(each, Number) else type(each)]
        for at, each in enumerate(guard.leaves)
    ]


def _names_in(structure: Any, name: str) -> Iterator[str]:
    if isinstance(structure, dict | tuple | list):
        for key, each in structure.items() if isinstance(structure, dict) else enumerate(structure):
            yield from _names_in(each, f"{name}_{key}" if name else str(key))
    elif not is_constant(structure):
        yield re.sub(r"\W", "_", name, flags=re.ASCII)


def _distinct(names: list[str]) -> list[str]:
    return [f"{each}_{at}" if names.count(each) > 1 else each for at, each in enumerate(names)]
