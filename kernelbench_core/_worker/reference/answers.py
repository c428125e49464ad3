"""The task's side of one case: the answers to its inputs."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..._device.current import device
from ..._device.tensors import gradients, outputs
from ..._device.tensors.bundle import Bundle
from ..._device.tensors.constant_weights import Constants, construct_varied
from ..._device.tensors.dispatch import OperatorMode
from ..._device.tensors.settings import generator_states, seed_generators
from ..._device.tensors.tiles import same_bits
from ..._device.tensors.weights import checkpoint_of, weights_of
from ..._internals import of_torch
from ..task.case import ForwardPass, TaskCase, copy_of
from ..task.context import bad_task
from . import state
from .widening import WideCasts, finfo_from, in_float64, widened

_MAX_CACHED_SHARE = 0.2
_BY_SEED = (
    "Both sides get the same seed before each call, so only a kernel that draws them through the "
    "same torch calls can match, unless a native task defines output_cdf."
)
_BY_DISTRIBUTION = (
    "Outputs are tested against the task's output_cdf, so a bias of a few percent can pass, and a "
    "larger one where they are few."
)

Tensors = dict[str, torch.Tensor]
Change = Callable[[torch.Tensor], torch.Tensor]  # from a flat tensor to a new one


@dataclass(frozen=True)
class SeededInputs:
    inputs: Bundle
    call_seed: int  # both sides get it
    gradient_seed: int  # only the judge knows it
    gradient_layout: gradients.GradientLayout = "contiguous"


@dataclass(frozen=True)
class Answer:
    outputs: Tensors
    changed_blocks: set[int]
    updated_arguments: frozenset[int]  # changed, and declared in place: compared like outputs
    model_before: state.Model  # the reference as this call found it
    state_names: dict[str, str]  # of the model's tensors in `state`
    state: Tensors
    incoming: Tensors = field(default_factory=dict)  # the gradients drawn for the outputs
    gradients: Tensors = field(default_factory=dict)

    @property
    def everything(self) -> Tensors:
        return self.outputs | self.gradients | self.state


class Reference(TaskCase):
    is_stateful = False  # its outputs depend on earlier calls
    hides_state = False  # and not through its module, so a call cannot be taken back
    changing: frozenset[str] = frozenset()  # its tensors that calls change
    stored_outputs: Mapping[str, bool] = {}  # as of the last answer
    _has_state: bool | None = None  # in its module; not known before a call
    _is_random = False
    _may_change_inputs = True

    @property
    def has_state(self) -> bool:
        return bool(self._has_state) or self.is_stateful

    def with_varied_weights(self, constants: Constants, seed: int) -> "Reference":
        varied = copy.copy(self)
        with self._context.blaming_task("Constructing the reference"):
            varied.model = construct_varied(self._construct, constants, seed)
        return varied

    def with_redrawn_weights(self, seed: int) -> "Reference":
        redrawn = copy.copy(self)
        redrawn.weights_seed = seed
        with self._context.blaming_task("Constructing the reference"):
            redrawn.model = redrawn._construct()
        return redrawn

    def answer(self, seeded: SeededInputs, mode: OperatorMode | None = None) -> Answer:
        """It advances the reference's state, unless it raises."""
        before = self.model
        if self._has_state is not False:
            before = state.snapshot(before, self.changing if self._has_state else None)
        try:
            return self._answer(seeded, before, mode)
        except BaseException:
            self.model = before
            raise
        finally:
            device().free_cached_memory(_MAX_CACHED_SHARE)

    def take_back(self, answer: Answer) -> None:
        """For a call that the kernels will not make."""
        if self._has_state:
            self.model = state.snapshot(answer.model_before, self.changing)

    def answer_aside(
        self,
        seeded: SeededInputs,
        like: Answer,
        change: Change | None = None,
        mode: OperatorMode | None = None,
        *,
        afterwards: bool = False,
    ) -> Tensors:
        """On copies, so that its state stays in step. `change` is made to inputs and weights.

        It starts from the state before the call that `like` answered, or `afterwards`.
        """
        model = self.model if afterwards else like.model_before
        try:
            if change:
                model = copy_of(model)
                for weight in weights_of(model).values():
                    weight.data = change(weight.data.reshape(-1)).view_as(weight)
            elif self._has_state:
                model = state.snapshot(model, self.changing)
            change = change or (torch.clone if like.changed_blocks else None)
            inputs = seeded.inputs.map(change) if change else seeded.inputs
            with _applied(mode):
                return self._rerun(model, inputs, seeded.call_seed, like)
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return {}

    def precise_answer(self, seeded: SeededInputs, like: Answer) -> Tensors:
        """The answer in float64, or nothing where it cannot be had."""
        if self._is_random:  # other types draw other numbers
            return {}
        default_dtype = torch.get_default_dtype()
        try:
            with contextlib.suppress(torch.OutOfMemoryError), finfo_from([]) as limits:
                self.answer_aside(seeded, like, mode=OperatorMode())  # so that it is not compiled
            torch.set_default_dtype(torch.float64)
            for mode in (WideCasts(), OperatorMode()):
                with contextlib.suppress(Exception):  # an operator without float64, or no room
                    model, inputs = in_float64(like.model_before), seeded.inputs.map(widened)
                    with finfo_from(limits), mode.applied():
                        return self._rerun(model, inputs, seeded.call_seed, like)
        finally:
            torch.set_default_dtype(default_dtype)
            device().free_cached_memory(_MAX_CACHED_SHARE)
        return {}

    def _answer(
        self, seeded: SeededInputs, before: state.Model, mode: OperatorMode | None
    ) -> Answer:
        inputs = seeded.inputs
        tracked = self.tracked_views(inputs)
        own = inputs.map(torch.clone) if self._may_change_inputs else inputs
        versions = [of_torch.version_of(block) for block in own.blocks]
        seed_generators(seeded.call_seed)
        states = generator_states(device())
        with self._context.blaming_task("The reference"), _applied(mode):
            call = _Call(*self._forward(self.model, own, tracked))
        if generator_states(device()) != states:
            self._is_random = True
            rule = _BY_DISTRIBUTION if self.problem.output_cdf else _BY_SEED
            self._context.warn("random_reference", f"The reference draws random numbers. {rule}")
        changed = {
            number
            for number, (old, new) in enumerate(zip(inputs.blocks, own.blocks, strict=True))
            if of_torch.version_of(new) != versions[number]
            or not (new is old or same_bits(new, old))
        }
        self._may_change_inputs, self.stored_outputs = bool(changed), outputs.stored(call.leaves)
        updated = inputs.arguments_of(changed)
        if self.problem.finds_in_place:
            self.problem = replace(self.problem, in_place=self.problem.in_place | updated)
        updated &= self.problem.in_place
        self._warn_of_unchecked_writes(own, changed, call)
        if before is not self.model:
            self.changing |= state.changed_tensors(before, self.model)
        if self._has_state is None:
            self._has_state = bool(self.changing) or state.has_changed_settings(before, self.model)
        held = checkpoint_of(self.model) if self.changing else {}
        names = {state.state_name(name): name for name in held if name in self.changing}
        before = before if self._has_state else self.model
        answer = Answer(
            call.outputs(updated), changed, updated, before, names, _state_of(self.model, names)
        )
        if self._has_state:  # an output may be the state itself, which the next call changes
            answer.outputs.update({name: each.clone() for name, each in answer.outputs.items()})
        if self.backward:
            self._add_gradients(answer, call, seeded)
        return answer

    def _warn_of_unchecked_writes(self, own: Bundle, changed: set[int], call: "_Call") -> None:
        """Only its author knows whether such a write is a result, or was merely convenient."""
        tensors = filter(outputs.is_plain_tensor, call.leaves.values()) if changed else ()
        returned = {each.untyped_storage().data_ptr() for each in tensors}
        unseen = changed - own.blocks_of(self.problem.in_place | self.problem.scratch)
        unseen = {
            at for at in unseen if own.blocks[at].untyped_storage().data_ptr() not in returned
        }
        if unseen:
            self._context.warn(
                "in_place",
                f"The reference changes input {min(own.arguments_of(unseen))} (counting from 0), "
                "and that is not compared. If callers need the change, name it in INPLACE.",
            )

    def _add_gradients(self, answer: Answer, call: "_Call", seeded: SeededInputs) -> None:
        smooth = gradients.differentiable(call.leaves)
        answer.incoming.update(
            gradients.draw_like(smooth, seeded.gradient_seed, seeded.gradient_layout)
        )
        with self._context.blaming_task("The reference's backward pass"):
            answer.gradients.update(call.gradients(answer.incoming))
        if not answer.gradients:
            raise bad_task(
                "`backward` is on, but no output of the reference has a gradient with respect to "
                "a floating input or a parameter."
            )

    def _rerun(self, model: Callable[..., Any], inputs: Bundle, seed: int, like: Answer) -> Tensors:
        seed_generators(seed)
        call = _Call(*self._forward(model, inputs, self.tracked_views(inputs)))
        found = call.outputs(like.updated_arguments) | call.gradients(like.incoming)
        found |= _state_of(model, like.state_names)
        wanted = like.everything
        return {
            name: value
            for name, value in found.items()
            if name in wanted
            and (value.shape, value.is_complex()) == (wanted[name].shape, wanted[name].is_complex())
        }


class _Call(ForwardPass):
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
        # Contiguous, since torch's cuDNN attention reuses a plan that was made for other strides.
        own = {
            name: each.to(self.leaves[name], copy=True).contiguous()
            for name, each in incoming.items()
        }
        found = gradients.differentiate(self.leaves, own, list(self.sources.values()))
        device().synchronize()
        pairs = zip(self.sources, found, strict=True)
        return {name: _settled(each.to_dense()) for name, each in pairs if each is not None}


def _applied(mode: OperatorMode | None) -> contextlib.AbstractContextManager[None]:
    return mode.applied() if mode else contextlib.nullcontext()


def _state_of(model: state.Model, names: Mapping[str, str]) -> Tensors:
    held = checkpoint_of(model) if names else {}
    return {label: _settled(held[name]).clone() for label, name in names.items() if name in held}


def _settled(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(device().place).resolve_conj().resolve_neg().contiguous()
