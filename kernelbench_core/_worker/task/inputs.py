"""Drawing a case's inputs from the task's generator."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..._device.current import device
from ..._device.tensors.bundle import Bundle
from ..._device.tensors.dispatch import OperatorMode
from ..._device.tensors.settings import seed_generators
from ..._device.tensors.values import poisoned
from ..._tasks.formats.base import Problem
from .context import TaskContext

_EMPTIES = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")


class Generator:
    def __init__(
        self,
        context: TaskContext,
        problem: Problem,
        floats: torch.dtype | None,
        *,
        on_host: bool,
        is_accepted: Callable[[Bundle], bool] = lambda _: True,
    ) -> None:
        """`is_accepted` says whether the reference runs on some inputs."""
        self._is_accepted = is_accepted
        self._casts_integers: bool | None = None  # not known before any is drawn
        self._context, self._problem = context, problem
        self._floats, self._on_host = problem.cast or floats, on_host
        self.fastest_draw_s = math.inf

    def draw_under(self, mode: OperatorMode, seed: int) -> Bundle:
        with self._context.blaming_task("Making the inputs"):
            return self._draw(seed, mode.applied())

    def draw(self, seed: int, *, overrides_seeds: bool = False) -> Bundle:
        """`overrides_seeds` gets fresh values even from a task that seeds torch itself."""
        start = time.perf_counter()
        seeding = _OverridingSeeds if overrides_seeds else contextlib.nullcontext
        with self._context.blaming_task("Making the inputs"):
            try:
                inputs = self._draw(seed, seeding(seed))
            except Exception as error:
                cannot_help = self._on_host or not device().is_gpu
                if cannot_help or isinstance(error, torch.OutOfMemoryError):
                    raise
                self._on_host = True
                inputs = self._draw(seed, seeding(seed))
                self._context.warn(
                    "inputs_on_host",
                    f"The inputs were drawn on the CPU, which is slower, because on the GPU the "
                    f"generator raised {type(error).__name__}. Use only torch functions in it.",
                )
        self._context.require_units_for(inputs.blocks)
        self.fastest_draw_s = min(self.fastest_draw_s, time.perf_counter() - start)
        return inputs

    def _draw(self, seed: int, mode: contextlib.AbstractContextManager[object]) -> Bundle:
        seed_generators(seed)
        with torch.device("cpu") if self._on_host else device().place, _PoisoningEmpty(), mode:
            drawn = Bundle.pack(self._problem.draw_inputs())
        inputs = drawn.to(device().place, self._floats, keeps_float32=self._problem.keeps_float32)
        if self._problem.cast and self._casts_integers is not False:
            inputs = self._with_integers_cast(inputs)
        device().synchronize()
        return inputs

    def _with_integers_cast(self, inputs: Bundle) -> Bundle:
        """Unless the reference refuses that, as it does for indices, when no kernel could pass."""
        given, dtype = inputs.unpack(), self._problem.cast
        if all(each.dtype == dtype for each in given if torch.is_tensor(each)):
            return inputs
        cast = Bundle.pack([each.to(dtype) if torch.is_tensor(each) else each for each in given])
        if self._casts_integers is None:
            self._casts_integers = self._is_accepted(cast)
        return cast if self._casts_integers else inputs


class _PoisoningEmpty(TorchFunctionMode):
    """An input left empty, as room for an output, could otherwise hold an earlier answer."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        return poisoned(result) if getattr(func, "__name__", "") in _EMPTIES else result


class _OverridingSeeds(TorchFunctionMode):
    """Mixes the draw's seed into each that the task sets. Equal seeds still give equal values."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self._ours = seed, {seed}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        private = (kwargs or {}).get("generator")
        for generator in [private] if private else device().generators():
            if (theirs := generator.initial_seed()) not in self._ours:
                self._ours.add(mixed := hash((theirs, self._seed)) % 2**63)
                generator.manual_seed(mixed)
        return func(*args, **(kwargs or {}))
