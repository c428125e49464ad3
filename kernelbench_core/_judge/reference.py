"""The task's side of one case: the answers to its inputs."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from .._checking.sensitivity import Distance
from .._checking.tiles import same_bits
from .._checking.variations import holds_fractions
from .._formats.base import Origin, Problem
from .._tensors import gradients, models, outputs
from .._tensors.bundle import Bundle, View, assemble
from .._tensors.constant_weights import Constants, construct_varied
from .._tensors.device import (
    device,
    hand_back_large_cache,
    has_gpu,
    seed_generators,
    synchronize,
    torch_generators,
)
from .._tensors.weights import fingerprint, weights_of
from .conduct import Conduct, bad_task
from .drawing import Generator

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Question:
    inputs: Bundle
    call_seed: int  # both sides get it
    gradient_seed: int  # only the judge knows it


@dataclass(frozen=True)
class Answer:
    outputs: Tensors
    changed_blocks: set[int]
    updated_arguments: frozenset[int]  # changed, and declared in place: compared like outputs
    incoming: Tensors = field(default_factory=dict)  # the gradients drawn for the outputs
    gradients: Tensors = field(default_factory=dict)

    @property
    def everything(self) -> Tensors:
        return self.outputs | self.gradients


class Reference:
    def __init__(
        self, conduct: Conduct, problem: Problem, origin: Origin | None, floats: torch.dtype | None
    ) -> None:
        self._conduct, self.problem, self._floats = conduct, problem, floats
        self.generator = Generator(conduct, problem, floats, on_host=origin is not None)
        self.backward = problem.backward if conduct.job.backward is None else conduct.job.backward
        self.is_stateful = False
        self._is_random = False
        self._may_change_inputs = True
        self._discrete_arguments: frozenset[int] | None = None
        # Shapes of the differentiable outputs for each layout of the inputs; None once they vary.
        self._output_shapes: dict[tuple[View, ...], Tensors | None] = {}
        self.weights_seed = origin.weights_seed if origin else conduct.seed_for("weights")
        self.built_on_host = origin is not None
        with conduct.blaming_task("Constructing the reference"):
            try:
                self.model = self._construct()
            except Exception:
                if self.built_on_host or not has_gpu():
                    raise
                self.built_on_host = True
                self.model = self._construct()

    @cached_property
    def weight_prints(self) -> dict[str, str]:
        weights = weights_of(self.model) if self.backward else {}
        return {name: fingerprint(weight) for name, weight in weights.items()}

    def with_varied_weights(self, constants: Constants, seed: int) -> "Reference":
        varied = copy.copy(self)
        vars(varied).pop("weight_prints", None)
        with self._conduct.blaming_task("Constructing the reference"):
            varied.model = construct_varied(self._construct, constants.parameters, seed)
        return varied

    def tracked_views(self, inputs: Bundle) -> list[int] | None:
        """Those that get gradients: what the task names, or else all that look like data."""
        if not self.backward:
            return None
        if self._discrete_arguments is None:
            smooth = {at for at, block in enumerate(inputs.blocks) if _is_smooth(block)}
            given = frozenset(range(len(inputs.skeletons)))
            self._discrete_arguments = given - inputs.arguments_of(smooth)
        left_out = self._discrete_arguments | self.problem.in_place
        named = self.problem.differentiable
        return [
            number
            for number, view in enumerate(inputs.views)
            if (view.argument in named if named else view.argument not in left_out)
            and _can_have_gradient(inputs.blocks[view.block])
        ]

    def output_shapes(self, inputs: Bundle) -> Tensors | None:
        """Empty tensors like the differentiable outputs, if those are known without a call."""
        return self._output_shapes.get(inputs.views)

    def answer(self, question: Question) -> Answer:
        inputs = question.inputs
        own = inputs.map(torch.clone) if self._may_change_inputs else inputs
        versions = [block._version for block in own.blocks]
        seed_generators(question.call_seed)
        states = _generator_states()
        with self._conduct.blaming_task("The reference"):
            call = self._call(self.model, own)
        if _generator_states() != states:
            self._is_random = True
            self._conduct.warn(
                "random_reference",
                "The reference draws random numbers. Both sides get the same seed before each "
                "call, so only a kernel that draws them through the same torch calls can match.",
            )
        changed = {
            number
            for number, (before, after) in enumerate(zip(inputs.blocks, own.blocks, strict=True))
            if after._version != versions[number]
            or not (after is before or same_bits(after, before))
        }
        self._may_change_inputs = bool(changed)
        updated = inputs.arguments_of(changed) & self.problem.in_place
        answer = Answer(call.outputs(updated), changed, updated)
        if self.backward:
            self._add_gradients(answer, call, question)
        del call, own
        hand_back_large_cache()
        return answer

    def wobbles(
        self, question: Question, like: Answer, move: Callable[[Bundle], Bundle]
    ) -> dict[str, Distance]:
        """How far the answer moves with the inputs, or nothing where that cannot be had.

        Copies of the model are called, so that any state stays in step with the kernels'.
        """
        inputs, seed = question.inputs, question.call_seed
        with contextlib.suppress(Exception):
            steady = self._rerun(_copy_of(self.model), inputs.map(torch.clone), seed, like)
            moved = self._rerun(_copy_of(self.model), move(inputs), seed, like)
            return {
                name: Distance.between(moved[name], each)
                for name, each in steady.items()
                if name in moved and each.numel()
            }
        return {}

    def precise_answer(self, question: Question, like: Answer) -> Tensors:
        """The answer in float64, or nothing where it cannot be had."""
        if self._is_random:  # other types draw other numbers
            return {}
        default_dtype = torch.get_default_dtype()
        try:
            with contextlib.suppress(Exception):  # an operator without float64, or no room
                torch.set_default_dtype(torch.float64)
                return self._rerun(
                    _in_float64(self.model), question.inputs.map(_widened), question.call_seed, like
                )
        finally:
            torch.set_default_dtype(default_dtype)
            hand_back_large_cache()
        return {}

    def _construct(self) -> Callable[..., Any]:
        problem, on_host = self.problem, self.built_on_host
        return models.construct(
            problem.reference, problem, self.weights_seed, on_host=on_host, floats=self._floats
        )

    def _call(self, model: Callable[..., Any], inputs: Bundle) -> "_Call":
        tensors = inputs.tensors()
        sources = gradients.track(tensors, inputs.views, self.tracked_views(inputs) or ())
        for name, weight in weights_of(model).items() if self.backward else ():
            if weight.requires_grad:
                sources[gradients.gradient_name(name)] = weight
        arguments = assemble(inputs.skeletons, tensors)
        with torch.set_grad_enabled(self.backward):
            leaves = outputs.flatten(model(*arguments))
        synchronize()
        return _Call(leaves, arguments, sources)

    def _add_gradients(self, answer: Answer, call: "_Call", question: Question) -> None:
        smooth = gradients.differentiable(call.leaves)
        answer.incoming.update(gradients.draw_like(smooth, question.gradient_seed))
        with self._conduct.blaming_task("The reference's backward pass"):
            answer.gradients.update(call.gradients(answer.incoming))
        if not answer.gradients:
            raise bad_task(
                "`backward` is on, but no output of the reference has a gradient with respect to "
                "a floating input or a parameter."
            )
        shapes = {name: torch.empty_like(each, device="meta") for name, each in smooth.items()}
        known = self._output_shapes.setdefault(question.inputs.views, shapes)
        if known is None or _sizes(known) != _sizes(shapes):
            self._output_shapes[question.inputs.views] = None

    def _rerun(self, model: Callable[..., Any], inputs: Bundle, seed: int, like: Answer) -> Tensors:
        seed_generators(seed)
        call = self._call(model, inputs)
        found = call.outputs(like.updated_arguments) | call.gradients(like.incoming)
        wanted = like.everything
        return {
            name: value
            for name, value in found.items()
            if name in wanted
            and (value.shape, value.is_complex()) == (wanted[name].shape, wanted[name].is_complex())
        }


@dataclass(frozen=True)
class _Call:
    leaves: dict[str, Any]
    arguments: list[Any]
    sources: Tensors

    def outputs(self, updated: frozenset[int]) -> Tensors:
        leaves = outputs.completed(self.leaves, self.arguments, updated)
        if not leaves:
            raise bad_task(
                "The reference returns nothing to compare. If it works in place, name the "
                "argument in INPLACE."
            )
        for name, leaf in leaves.items():
            if not outputs.is_plain_tensor(leaf):
                raise bad_task(
                    f"The reference's {name} is a {type(leaf).__name__}, not a dense tensor."
                )
        return {name: _settled(leaf) for name, leaf in leaves.items()}

    def gradients(self, incoming: Mapping[str, torch.Tensor]) -> Tensors:
        # Copies, since a backward pass may overwrite them. They are widened with the outputs.
        own = {name: each.to(self.leaves[name], copy=True) for name, each in incoming.items()}
        found = gradients.differentiate(self.leaves, own, list(self.sources.values()))
        synchronize()
        pairs = zip(self.sources, found, strict=True)
        return {name: _settled(each.to_dense()) for name, each in pairs if each is not None}


def _settled(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(device()).resolve_conj().resolve_neg().contiguous()


def _can_have_gradient(block: torch.Tensor) -> bool:
    return block.is_complex() or (block.is_floating_point() and block.itemsize > 1)


def _is_smooth(block: torch.Tensor) -> bool:
    """Whole numbers are masks or labels, unless all are the same, as in a new weight."""
    if block.is_complex() or holds_fractions(block):
        return True
    return _can_have_gradient(block) and len(block) > 0 and bool(block.min() == block.max())


def _sizes(tensors: Tensors) -> dict[str, torch.Size]:
    return {name: each.shape for name, each in tensors.items()}


def _generator_states() -> list[bytes]:
    return [generator.get_state().numpy().tobytes() for generator in torch_generators()]


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128, copy=True)
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


def _copy_of(model: Callable[..., Any]) -> Callable[..., Any]:
    return copy.deepcopy(model) if isinstance(model, torch.nn.Module) else model


def _in_float64(model: Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(model, torch.nn.Module):
        return model
    wide = copy.deepcopy(model).double()
    for module in wide.modules():  # `double` passes over tensors kept as plain attributes
        tensors = {name: value for name, value in vars(module).items() if torch.is_tensor(value)}
        vars(module).update({name: _widened(value) for name, value in tensors.items()})
    return wide
