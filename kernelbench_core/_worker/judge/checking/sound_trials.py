"""Making trials on other inputs than the task's own. One counts only if the reference is sound."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from ...._contracts.failures import JobFailed
from ...._device.current import device
from ...._device.tensors.bundle import Bundle
from ...reference.branches import Branches, BranchTrace
from ..comparison.sketch import count_non_finite
from ..trial import Trial

T = TypeVar("T")

_MAX_KEPT_BYTES = 1 << 30  # larger inputs are drawn again for each trial, to leave room
_MAX_TRIED_ALONE = 8


class SoundTrials:
    def __init__(self, own: Trial, input_seed: int, case: str, most_non_finite: int) -> None:
        self.input_seed, self._case, self._most_non_finite = input_seed, case, most_non_finite
        self._context, self.reference = own.context, own.reference
        self._is_kept = own.inputs.size_bytes <= _MAX_KEPT_BYTES
        self._pattern = replace(own, kind="added", has_new_places=False)  # without its answers
        if not self._is_kept:
            self._pattern.inputs = Bundle.pack([])
        self._traced: dict[object, Branches | None] = {}
        self.lacked_room = False

    def inputs(self) -> Bundle:
        """The task's own."""
        if self._is_kept:
            return self._pattern.inputs
        return self.reference.generator.draw(self.input_seed)

    def seed_for(self, purpose: str) -> int:
        return self._context.seed_for(purpose, self._case)

    def control(self) -> Trial:
        """On inputs that the kernels have passed."""
        return replace(self._pattern, inputs=self.inputs())

    def make(
        self,
        label: str,
        inputs: Callable[[], Bundle | None],
        *,
        varied: object = "",
        trace: type[BranchTrace] | None = None,
        is_sound: Callable[[Trial], bool] | None = None,
        **fields: Any,
    ) -> Trial | None:
        """`varied` tells apart the tries at one `label`, should one of them end the judge."""
        context, name = self._context, f"case {self._case}, the trial on {label}"
        added_trial = f"{name}: {varied}"
        if added_trial in context.fatal_trials:
            context.begin(f"leaving out {name}, which the reference did not survive")
            return None
        context.begin(f"preparing {name}", added_trial=added_trial)
        with self.skipping_without_room(label), contextlib.suppress(JobFailed):
            if (made := inputs()) is None:
                device().synchronize()
                context.begin(f"leaving out {name}, which does not apply")
                return None
            trial = replace(
                self._pattern, name=name, inputs=made, trace=trace() if trace else None, **fields
            )
            if (is_sound or self._is_as_finite)(trial):
                context.begin(f"checking {name}")
                return trial
            trial.take_back()
        device().synchronize()  # it raises after a device assert, and the job then starts again
        context.begin(f"leaving out {name}, on which the reference is not sound")
        return None

    def with_most_of(
        self,
        parts: Sequence[T],
        label: str,
        inputs: Callable[[list[T]], Bundle | None],
        **more: Any,
    ) -> tuple[Trial | None, list[T]]:
        """With all the `parts` changed, or else as many as the reference can take."""
        if trial := self._with(list(parts), label, inputs, more):
            return trial, list(parts)
        return self.with_some_of(parts if len(parts) > 1 else (), label, inputs, **more)

    def with_some_of(
        self,
        parts: Sequence[T],
        label: str,
        inputs: Callable[[list[T]], Bundle | None],
        **more: Any,
    ) -> tuple[Trial | None, list[T]]:
        chosen: list[T] = []
        for part in parts[:_MAX_TRIED_ALONE]:
            if trial := self._with([*chosen, part], label, inputs, more):
                trial.take_back()
                chosen.append(part)
            del trial
        return self._with(chosen, label, inputs, more), chosen

    def trace(self, key: object, inputs: Callable[[], Bundle]) -> Branches | None:
        """Of a call that no kernel makes. It is made once for each `key`."""
        if key not in self._traced:
            trial = self.make("one scaled input", inputs, varied=key, trace=BranchTrace)
            self._traced[key] = trial.trace.read() if trial and trial.trace else None
            if trial:
                trial.take_back()
        return self._traced[key]

    @contextlib.contextmanager
    def skipping_without_room(self, label: str) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            self.lacked_room = True
            self._context.warn(
                "trial_skipped",
                f"The GPU had no room for the trial on {label}. Smaller `cases` get every trial.",
            )

    def _with(
        self,
        chosen: list[T],
        label: str,
        inputs: Callable[[list[T]], Bundle | None],
        more: dict[str, Any],
    ) -> Trial | None:
        return self.make(label, lambda: inputs(chosen), varied=chosen, **more) if chosen else None

    def _is_as_finite(self, trial: Trial) -> bool:
        return count_non_finite(trial.answer.everything.values()) <= self._most_non_finite
