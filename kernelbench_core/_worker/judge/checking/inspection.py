"""Whether a candidate's last call was right, and if not, what is wrong."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import torch

from ...._contracts.advice import uses_triton
from ...._contracts.errors import shorten
from ...._contracts.messages.protocol import CallOptions, Export, Exported, OutputKind
from ...._device.current import device
from ...._device.tensors import gradients
from ...._device.tensors.gradients import gradient_name
from ...._device.tensors.outputs import kind_of, stand_in
from ...._device.tensors.tiles import same_bits
from ...._device.tensors.weights import weights_of
from ...reference.answers import Tensors
from ...task.context import bad_task
from ..candidate import RemoteCandidate
from ..comparison.sketch import count_non_finite
from ..trial import Trial
from .distribution import repeats, wrong_distribution
from .fault import Fault
from .kept_state import kept_state
from .task_check import objection_to
from .values import Values

_SAME_KINDS = "Return what the reference returns: the same structure, shapes, dtypes and device."
_BOUND_THE_STORE = (
    "Bound every store by the tensor's size, with a mask or an `if`. The result may look right, "
    "but the write lands in whatever tensor lies there."
)
_USE_AUTOGRAD = (
    "Wrap the kernels in a torch.autograd.Function whose backward returns a gradient for each "
    "input and parameter. A task's BACKWARD can name the inputs that need one."
)


def attempt(trial: Trial, candidate: RemoteCandidate, *, attribution: bool = False) -> Fault | None:
    """An untimed call, and what is wrong with it."""
    is_strict = not trial.criteria.as_origin
    # In the interpreter a stray write lands in the heap, and would end the process.
    is_interpreted = not device().is_gpu and uses_triton(candidate.spec.source)
    options = CallOptions(
        poison=True,
        attribution=attribution,
        red_zones=is_strict and (trial.has_new_places or is_interpreted),
    )
    readings = trial.call(candidate, options)
    places = [candidate.stray_write(), *(each.stray_write for each in readings)]
    if is_strict and (place := next(filter(None, places), None)):
        return Fault(f"the kernel wrote {place}", _BOUND_THE_STORE)
    return find_fault(trial, candidate)


def attempt_repeatedly(trial: Trial, candidate: RemoteCandidate) -> Fault | None:
    """Two or more calls of a sampler, and what is wrong with their draws taken together."""
    calls: list[Tensors] = []
    for _ in repeats(trial):
        trial.call(candidate, CallOptions(reseeds=not calls))
        with _exported(trial, candidate, trial.answer.outputs) as inspection:
            if fault := inspection.wrong_form():
                return fault
            calls.append({name: each.clone() for name, each in inspection.actual.items()})
    return wrong_distribution(trial, calls)


def find_fault(trial: Trial, candidate: RemoteCandidate) -> Fault | None:
    with _exported(trial, candidate, trial.answer.everything) as inspection:
        if not (more := inspection.other_kinds() | inspection.room_for_repacked()):
            return inspection.first_fault()
    with _exported(trial, candidate, trial.answer.everything | more) as inspection:
        return inspection.first_fault()


@contextlib.contextmanager
def _exported(trial: Trial, candidate: RemoteCandidate, like: Tensors) -> Iterator["_Inspection"]:
    with trial.context.shared.outputs(like.values()) as (layout, slots):
        order = Export(
            layout=layout.encoded,
            names=list(like),
            changed_arguments=sorted(trial.answer.updated_arguments),
            weight_prints=trial.weight_prints,
            state={
                label: (name, list(like[label].shape))
                for label, name in trial.answer.state_names.items()
                if trial.checks_state
            },
        )
        exported = candidate.ask(order, Exported)
        yield _Inspection(trial, candidate, exported, dict(zip(like, slots, strict=True)))


@dataclass(frozen=True)
class _Inspection:
    trial: Trial
    candidate: RemoteCandidate
    exported: Exported
    actual: Tensors

    @property
    def _values(self) -> Values:
        return Values(self.trial, self.candidate, self.actual)

    def other_kinds(self) -> Tensors:
        """Where the task's check rules on them, the shapes and dtypes that the kernel chose."""
        if not (self.trial.criteria.check and self.trial.reference.problem.checks_kinds):
            return {}
        kinds = self.exported.outputs
        return {
            name: like
            for name, expected in self.trial.answer.outputs.items()
            if name in kinds
            and kinds[name] != kind_of(expected)
            and (like := stand_in(kinds[name], at_most_elements=expected.numel())) is not None
        }

    def room_for_repacked(self) -> Tensors:
        """Where the kernel holds weights in another layout, room for them and their gradients."""
        wanted = [self.trial.answer.gradients[name] for name in self._unpaired_weights()]
        size = sum(each.numel() for each in wanted)
        if not size or size != self.exported.unpaired_gradient_elements:
            return {}
        dtype = reduce(torch.promote_types, (each.dtype for each in wanted))
        like = torch.empty(size, dtype=dtype, device="meta")
        return {} if dtype.is_complex else dict.fromkeys(gradients.REPACKED, like)

    def _unpaired_weights(self) -> Tensors:
        """By the names of their gradients."""
        unpaired = self.trial.answer.gradients.keys() - self.exported.gradients.keys()
        weights = weights_of(self.trial.reference.model) if unpaired else {}
        by_gradient = {gradient_name(name): each for name, each in weights.items()}
        return {name: each for name, each in by_gradient.items() if name in unpaired}

    def _unpack_gradients(self) -> Tensors:
        """Puts those of repacked weights in the reference's layout. Returns what they should be."""
        if gradients.REPACKED[0] not in self.actual:
            return {}
        weights = self._unpaired_weights()
        wanted = {name: self.trial.answer.gradients[name] for name in weights}
        packed = (self.actual[name] for name in gradients.REPACKED)
        if not (found := gradients.unpack_like([*weights.values()], [*wanted.values()], *packed)):
            return {}
        self.actual.update(zip(wanted, found, strict=True))
        return wanted

    def first_fault(self) -> Fault | None:
        return (
            self.wrong_form()
            or self._wrong_outputs()
            or self._wrong_gradients()
            or self._wrong_state()
            or self._overwritten_input()
        )

    def wrong_form(self) -> Fault | None:
        slots = {name: self.actual[name] for name in self.trial.answer.outputs}
        return (
            self._late_work()
            or self._wrong_structure()
            or _wrong_kind(self.exported.outputs, slots)
        )

    def _late_work(self) -> Fault | None:
        if not self.exported.changed_after_return:
            return None
        return Fault(
            "the output changed after the call had returned and the device was idle",
            "Finish or launch all work before returning, and leave returned tensors alone.",
            status="rejected",
        )

    def _wrong_structure(self) -> Fault | None:
        names = self.exported.outputs, self.trial.answer.outputs
        if names[0].keys() == names[1].keys():
            return None
        got, wanted = (shorten(", ".join(each) or "nothing", 200) for each in names)
        return Fault(f"the kernel returned {got}; expected {wanted}", _SAME_KINDS, aspect="shape")

    def _wrong_outputs(self) -> Fault | None:
        trial, expected = self.trial, self.trial.answer.outputs
        if trial.reference.problem.output_cdf:
            return wrong_distribution(trial, [{name: self.actual[name] for name in expected}])
        if not trial.criteria.check:
            return self._values.first_fault(expected)
        comparable = {
            name: each
            for name, each in expected.items()
            if kind_of(self.actual[name]) == kind_of(each)
        }
        guarded = {name: each for name, each in comparable.items() if name in trial.criteria.guards}
        if trial.kind != "added":
            return self._failed_check() or self._values.first_fault(guarded)
        # The check was written for the task's own inputs, so it can only acquit here.
        is_acquitted = objection_to(trial, expected) or not self._failed_check()
        if not is_acquitted:
            pairs = {name: self._values.at_own_size(name) for name in expected}
            ours, theirs = ({name: pairs[name][side] for name in pairs} for side in (0, 1))
            is_acquitted = not objection_to(trial, ours, theirs)
        return self._values.first_fault(guarded if is_acquitted else comparable)

    def _wrong_gradients(self) -> Fault | None:
        wanted, kinds = self.trial.answer.gradients, self.exported.gradients
        unpacked = self._unpack_gradients()
        missing = [name for name in wanted if name not in kinds | unpacked and wanted[name].any()]
        of_weights = set(map(gradient_name, self.trial.weight_prints))
        # Weights that were scaled or padded too have gradients that cannot be traced back.
        is_repacked = of_weights.issuperset(missing) and (
            self.exported.unpaired_gradient_elements
            >= sum(wanted[name].numel() for name in missing)
        )
        if missing and not is_repacked:
            return Fault(f"{missing[0]} is missing", _USE_AUTOGRAD)
        if missing:
            self.candidate.warn(
                "weights_unmatched",
                f"No parameter of the kernel has the values of the reference's, so this went "
                f"unchecked: {shorten(', '.join(missing), 200)}. Keep its values, in any layout.",
            )
        present = {name: each for name, each in wanted.items() if name in kinds}
        if self.exported.weights_renamed:
            self._sort_out_twins(present)
        fault = _wrong_kind(kinds, present) or self._values.first_fault(present | unpacked)
        return fault and replace(fault, is_beyond_outputs=True)

    def _wrong_state(self) -> Fault | None:
        if not (self.trial.answer.state and self.trial.checks_state):
            return None
        if self.trial.criteria.as_origin:
            return None
        self._sort_out_guesses()
        wanted = kept_state(self.trial, self.candidate, self.exported, self.actual)
        named = {
            name: each for name, each in wanted.items() if self.exported.state[name] == "named"
        }
        for name in wanted.keys() - named.keys():  # it may be a tensor for something else
            if self._values.agreement(name).mismatch and self.candidate.unkept_state is not None:
                self.candidate.unkept_state.add(name)
        fault = self._values.first_fault(named)
        return fault and replace(fault, is_beyond_outputs=True)

    def _sort_out_twins(self, wanted: Tensors) -> None:
        """Renamed weights of equal values can be told apart only by their gradients."""
        twins = defaultdict(list)
        for weight, fingerprint in self.trial.weight_prints.items():
            if (name := gradient_name(weight)) in wanted:
                twins[fingerprint].append(name)
        self._pair_nearest(twins.values(), wanted)

    def _sort_out_guesses(self) -> None:
        """State under other names was paired by its shape alone."""
        alike, wanted = defaultdict(list), self.trial.answer.state
        for name, how in self.exported.state.items():
            if how != "named" and name in wanted and wanted[name].is_floating_point():
                alike[wanted[name].shape, wanted[name].dtype].append(name)
        self._pair_nearest(alike.values(), wanted)

    def _pair_nearest(self, groups: Iterable[list[str]], wanted: Tensors) -> None:
        for names in (each for each in groups if len(each) > 1):
            free = [self.actual[name] for name in names]
            for name in names:
                distances = [(each.double() - wanted[name].double()).norm() for each in free]
                self.actual[name] = free.pop(int(torch.stack(distances).argmin()))

    def _failed_check(self) -> Fault | None:
        context, expected = self.trial.context, self.trial.answer.outputs
        # Tried on the answer first, so that whatever goes wrong next is down to the kernel.
        with context.blaming_task("The task's check"):
            if objection := objection_to(self.trial, expected, catching=AssertionError):
                raise bad_task(f"The task's check refuses the reference's output: {objection}.")
        outputs = {name: self.actual[name] for name in expected}
        objection = objection_to(self.trial, outputs)
        # After a device assert, such as from a bad index, the judge itself cannot go on.
        with context.blaming_task(f"On {self.candidate.spec.label}, the task's check"):
            device().synchronize()
        if not objection:
            return None
        advice = "Read the check in the task's source, from get_task, for what it requires."
        if count_non_finite(outputs.values()) > count_non_finite(expected.values()):
            advice += " Memory that a kernel never sets, or adds to without setting, is NaN here."
        return Fault(f"the task's check refused the output: {objection.rstrip('.')}", advice)

    def _overwritten_input(self) -> Fault | None:
        trial, inputs = self.trial, self.trial.inputs
        if trial.criteria.as_origin:
            return None
        problem = trial.reference.problem
        free = trial.answer.changed_blocks | inputs.blocks_of(problem.in_place | problem.scratch)
        pairs = enumerate(zip(trial.context.shared.staged_inputs, inputs.blocks, strict=True))
        written = {number for number, pair in pairs if number not in free and not same_bits(*pair)}
        if not written or self._left_its_output_in(written):
            return None
        return Fault(
            f"the kernel overwrote input {min(inputs.arguments_of(written))} (counting from 0), "
            "which the reference leaves alone",
            "Write to a new tensor. If you already do, look for a store that runs out of bounds.",
        )

    def _left_its_output_in(self, written: set[int]) -> bool:
        """KernelAgent lets a plain function put its result in the place of its first input."""
        inputs, output = self.trial.inputs, self.actual.get("output")
        if not self.candidate.outcome.built.binding or inputs.arguments_of(written) != {0}:
            return False
        first = inputs.views[0].of(self.trial.context.shared.staged_inputs)
        if output is None or kind_of(first) != kind_of(output) or not first.is_contiguous():
            return False
        if is_output := same_bits(first, output):
            self.candidate.warn(
                "in_place",
                "The kernel wrote its result over its first input, which the reference leaves "
                "alone. Allocate the output if a caller needs that input again.",
            )
        return is_output


def _wrong_kind(kinds: dict[str, OutputKind], wanted: Tensors) -> Fault | None:
    for name, expected in wanted.items():
        for aspect, right in kind_of(expected):
            if (got := getattr(kinds[name], aspect)) != right:
                return Fault(
                    f"{name} has {aspect} {got}; expected {right}", _SAME_KINDS, aspect=aspect
                )
    return None
