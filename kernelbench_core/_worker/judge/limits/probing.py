"""Running the probes of one case. Whatever a kernel does in them, its verdict stands."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from ...._contracts.failures import JobFailed
from ...._contracts.messages.protocol import CallOptions, Placement, Prepare, PrepareSwap
from ...._contracts.results import Limit, LimitCode
from ...._device.current import device
from ...._device.tensors.tiles import as_real
from ...reference.outside import Probe, probes_around
from ...reference.perturbation import FEW_FLOAT32_STEPS
from ..candidate import RemoteCandidate
from ..checking.inspection import attempt, find_fault
from ..checking.sound_trials import SoundTrials
from ..checking.weights import copy_weights
from ..comparison.sketch import Sketch, count_non_finite
from ..trial import Trial

_LIMIT_S = 30  # for one probe, in which a kernel may have to compile and autotune
_STRAY_ACCESS = ("illegal memory access", "SIGSEGV", "SIGBUS")
_HEADLINES: dict[LimitCode, str] = {
    "alignment": "It needs aligned inputs",
    "ignored_label": "It misses a label that the reference treats apart",
    "large_mean": "It is wrong on inputs with a large mean",
    "nan": "It does not pass a NaN on as the reference does",
    "negative_infinity": "It is wrong on a run of -inf",
    "scalar_arguments": "It is wrong for another value of a scalar argument",
    "sizes": "It fails at another size",
    "strides": "It needs contiguous inputs",
}
_DEFAULT_STREAM = (
    "It does not launch on the caller's stream, so it is wrong on any but the default, and in a "
    "CUDA graph. Pass at::cuda::getCurrentCUDAStream(), or its like, to each launch."
)

Step = Callable[[], str | None]  # says what went wrong, if anything


class Prober:
    def __init__(
        self,
        own: Trial,
        seed: int,
        case: str,
        candidate: RemoteCandidate,
        order: Prepare | PrepareSwap,
    ) -> None:
        self._own, self._case, self._candidate, self._order = own, case, candidate, order
        self._context = own.context
        self._own_non_finite = count_non_finite(own.answer.everything.values())
        self._sound = SoundTrials(own, seed, case, self._own_non_finite)
        self._is_constructed = False
        own.take_back()  # every probe starts from a new model's state

    def try_streams(self) -> None:
        trial = replace(self._sound.control(), checks_state=False)

        def on_late_stream() -> str | None:
            trial.call(self._candidate, CallOptions(late_stream=True))
            return fault.what if (fault := find_fault(trial, self._candidate)) else None

        # The first call on a stream allocates, which can wait for the device and hide the fault.
        for _ in range(2):
            if self._probe("another stream", "default_stream", on_late_stream, only_wrong=True):
                words = "its inputs written on another stream, which is the current one"
                self._candidate.note(self._limit("default_stream", _DEFAULT_STREAM, words))
        trial.take_back()

    def try_guard_pages(self, *, is_interpreted: bool) -> None:
        if not device().has_guard_pages():
            self._candidate.warn("trial_skipped", "This device cannot probe for stray reads.")
            return
        placements: list[Placement] = ["end", "start"]
        if device().is_gpu or is_interpreted:  # on a CPU, a misaligned load faults the same way
            placements.insert(1, "unaligned end")
        trial = self._sound.control()
        for placement in placements:
            call = partial(trial.call, self._candidate, CallOptions(guard_pages=placement))
            what = self._probe("guard pages", "stray_read", partial(_unchecked, call))
            if what and any(each in what for each in _STRAY_ACCESS):
                side = "before the start" if placement == "start" else "past the end"
                message = f"It reads {side} of a tensor, and crashes if that memory is not mapped."
                words = f"unmapped memory just {side} of each tensor"
                self._candidate.note(self._limit("stray_read", f"{message} Mask each load.", words))
        if trial.reference.backward:
            trial.take_back()

    def try_inputs(self, other_sizes: Iterable[Probe]) -> None:
        own = self._own
        for probe in (
            *probes_around(
                own.inputs, own.reference.problem, own.branches, backward=own.reference.backward
            ),
            *other_sizes,
        ):
            if self._has(probe.code) or not (trial := self._trial_for(probe)):
                continue
            what = self._probe(probe.words, probe.code, partial(self._fault_on, trial))
            trial.take_back()
            del trial
            if what:
                message = f"{_HEADLINES[probe.code]}: {what.rstrip('.')}."
                self._candidate.note(self._limit(probe.code, message, probe.words))

    def passes(self, probe: Probe) -> bool | None:
        """None where the reference has no sound answer. No limit is noted."""
        if not (trial := self._trial_for(probe)):
            return None
        faults: list[str | None] = []

        def step() -> str | None:
            faults.append(self._fault_on(trial))
            return faults[0]

        self._probe(probe.words, None, step)
        trial.take_back()
        return faults == [None]

    def get_ready_for_orders(self) -> None:
        """For the caller's own, after which the kernel is constructed again."""
        self._get_ready()
        self._is_constructed = False

    def _trial_for(self, probe: Probe) -> Trial | None:
        return self._sound.make(
            probe.words,
            probe.inputs,
            is_sound=partial(self._is_sound, probe.code),
            checks_state=False,
            has_planted_nan=probe.code == "nan",
            gradient_layout=probe.gradient_layout,
            # The added trials' step would excuse any error on a large mean.
            fixed_step=FEW_FLOAT32_STEPS if probe.code == "large_mean" else None,
        )

    def _is_sound(self, code: LimitCode, trial: Trial) -> bool:
        answers = trial.answer.outputs | trial.answer.gradients
        if code == "nan":
            return True
        if code == "negative_infinity":
            # It is a mask only if it does not spread.
            has_nan = any(as_real(each).float().isnan().any() for each in answers.values())
            planted = count_non_finite(trial.inputs.blocks) + self._own_non_finite
            return not has_nan and count_non_finite(answers.values()) <= planted
        if code == "scalar_arguments":  # one that the reference ignores may be a size
            outputs = (Sketch.of(each.answer.outputs.values()) for each in (trial, self._own))
            if next(outputs).equals(next(outputs)):
                return False
        return count_non_finite(answers.values()) <= self._own_non_finite

    def _fault_on(self, trial: Trial) -> str | None:
        return fault.what if (fault := attempt(trial, self._candidate)) else None

    def _probe(
        self, words: str, code: LimitCode | None, step: Step, *, only_wrong: bool = False
    ) -> str | None:
        """What is wrong with its result or, unless `only_wrong`, how it raised or crashed."""
        context, candidate = self._context, self._candidate
        name = f"case {self._case}, the probe with {words}"
        if self._has(code) or name in context.fatal_trials:
            return None
        context.begin(f"running {name}", added_trial=name)
        what = None
        with self._sound.skipping_without_room(words), contextlib.suppress(JobFailed):
            if not self._get_ready():
                candidate.warn(
                    "trial_skipped", "It could not be loaded again, to probe its limits."
                )
                return None
            with candidate.at_no_risk(_LIMIT_S) as risk:
                what = step()
            failure = risk.failure
            if failure and failure.status in ("runtime_error", "build_error") and not only_wrong:
                what = failure.summary
            elif failure and failure.status == "timeout":
                candidate.warn("trial_skipped", f"It ran out of time on {name}.")
                candidate.replace_runner()
            # A stray write may have reached its weights.
            self._is_constructed = not (what or failure or self._own.reference.has_state)
        device().synchronize()
        context.begin(f"probing case {self._case}")
        return what

    def _get_ready(self) -> bool:
        """In the runner that it has if that still works, and otherwise in a new one."""
        candidate = self._candidate
        for is_last in (False, True):
            with candidate.at_no_risk(self._context.job.timeout_s):
                if not candidate.loaded:
                    candidate.load()
                if not self._is_constructed:
                    candidate.construct(self._order)
                    if candidate.needs_copied_weights:
                        copy_weights(self._own, candidate)
                return True
            if not is_last:
                candidate.replace_runner()
        return False

    def _has(self, code: LimitCode | None) -> bool:
        return any(each.code == code for each in self._candidate.outcome.limits)

    def _limit(self, code: LimitCode, message: str, words: str) -> Limit:
        return Limit(code=code, message=message, input=f"case {self._case}, with {words}")


def _unchecked(call: Callable[[], object]) -> None:
    call()
