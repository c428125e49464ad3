"""The task's side of one case: its inputs, and the answers to them."""

import contextlib
import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._checking.tiles import same_bits
from .._formats.base import Origin, Problem
from .._tensors import models, outputs
from .._tensors.bundle import Bundle
from .._tensors.device import (
    device,
    free_cached_memory,
    has_gpu,
    seed_generators,
    synchronize,
    torch_generators,
)
from .conduct import Conduct, bad_task

# Cached blocks are of no use to runners, so beyond this share of the GPU they are handed back.
_MAX_CACHED_SHARE = 0.2


@dataclass(frozen=True)
class Answer:
    outputs: dict[str, torch.Tensor]
    changed_blocks: set[int]
    updated_arguments: frozenset[int]  # changed, and declared in place: compared like outputs


class Reference:
    def __init__(
        self, conduct: Conduct, problem: Problem, origin: Origin | None, floats: torch.dtype | None
    ) -> None:
        self._conduct, self.problem = conduct, problem
        self._floats = floats
        self._draws_on_host = origin is not None
        self._is_random = False
        self._may_change_inputs = True
        self.fastest_draw_s = math.inf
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

    def draw(self, seed: int) -> Bundle:
        start = time.perf_counter()
        with self._conduct.blaming_task("Making the inputs"):
            try:
                inputs = self._draw(seed)
            except Exception as error:
                cannot_help = self._draws_on_host or not has_gpu()
                if cannot_help or isinstance(error, torch.OutOfMemoryError):
                    raise
                self._draws_on_host = True
                inputs = self._draw(seed)
                self._conduct.warn(
                    "inputs_on_host",
                    f"The inputs were drawn on the CPU, which is slower, because on the GPU the "
                    f"generator raised {type(error).__name__}. Use only torch functions in it.",
                )
        self.fastest_draw_s = min(self.fastest_draw_s, time.perf_counter() - start)
        return inputs

    def answer(self, inputs: Bundle, seed: int) -> Answer:
        own = inputs.map(torch.clone) if self._may_change_inputs else inputs
        versions = [block._version for block in own.blocks]
        seed_generators(seed)
        states = _generator_states()
        with self._conduct.blaming_task("The reference"):
            arguments = own.unpack()
            returned = self.model(*arguments)
            synchronize()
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
        answer = Answer(_as_outputs(returned, arguments, updated), changed, updated)
        del returned, arguments, own
        _hand_back_cache()
        return answer

    def precise_answer(self, inputs: Bundle, answer: Answer) -> dict[str, torch.Tensor]:
        """The outputs in float64, or none where they cannot be had."""
        precise: dict[str, torch.Tensor] = {}
        if self._is_random:  # other types draw other numbers
            return precise
        default_dtype = torch.get_default_dtype()
        try:
            with contextlib.suppress(Exception):  # an operator without float64, or no room
                torch.set_default_dtype(torch.float64)
                arguments = inputs.map(_widened).unpack()
                returned = _in_float64(self.model)(*arguments)
                precise = _as_outputs(returned, arguments, answer.updated_arguments)
        finally:
            torch.set_default_dtype(default_dtype)
        arguments = returned = []
        _hand_back_cache()
        return {
            name: value
            for name, value in precise.items()
            if name in answer.outputs and _is_widened(value, answer.outputs[name])
        }

    def _construct(self) -> Callable[..., Any]:
        problem, on_host = self.problem, self.built_on_host
        return models.construct(
            problem.reference, problem, self.weights_seed, on_host=on_host, floats=self._floats
        )

    def _draw(self, seed: int) -> Bundle:
        seed_generators(seed)
        with torch.device("cpu") if self._draws_on_host else device():
            drawn = Bundle.pack(self.problem.draw_inputs())
        inputs = drawn.to(device(), self._floats)
        synchronize()
        return inputs


def _as_outputs(
    returned: Any, arguments: list[Any], updated: frozenset[int]
) -> dict[str, torch.Tensor]:
    leaves = outputs.flatten(returned, arguments, updated)
    if not leaves:
        raise bad_task(
            "The reference returns nothing to compare. If it works in place, name the argument "
            "in INPLACE."
        )
    for name, leaf in leaves.items():
        if not outputs.is_plain_tensor(leaf):
            raise bad_task(
                f"The reference's {name} is a {type(leaf).__name__}, not a dense tensor."
            )
    return {
        name: leaf.detach().to(device()).resolve_conj().resolve_neg().contiguous()
        for name, leaf in leaves.items()
    }


def _generator_states() -> list[bytes]:
    return [generator.get_state().numpy().tobytes() for generator in torch_generators()]


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128, copy=True)
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


def _is_widened(precise: torch.Tensor, ordinary: torch.Tensor) -> bool:
    return precise.shape == ordinary.shape and precise.is_complex() == ordinary.is_complex()


def _in_float64(model: Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(model, torch.nn.Module):
        return model
    wide = copy.deepcopy(model).double()
    for module in wide.modules():  # `double` passes over tensors kept as plain attributes
        tensors = {name: value for name, value in vars(module).items() if torch.is_tensor(value)}
        vars(module).update({name: _widened(value) for name, value in tensors.items()})
    return wide


def _hand_back_cache() -> None:
    if has_gpu():
        total_bytes = torch.cuda.get_device_properties(device()).total_memory
        cached_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if cached_bytes > _MAX_CACHED_SHARE * total_bytes:
            free_cached_memory()
