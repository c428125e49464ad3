"""A task's reference as a plain function with named arguments, which is what a package offers."""

import inspect
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import torch

from ...._contracts.failures import Unshippable
from ...._contracts.job import Setup
from ...._contracts.shipping import Interface
from ...._shipping.python_text import Code, source_of
from ...._shipping.runtime.kernels import Stateless
from ...._tasks.formats import definition, gpu_mode, kernelbench, native, recorded
from ...._tasks.formats.base import parameters_of
from ...._tasks.formats.recorded.arguments import holder_of, weight_places
from ...._tasks.formats.recorded.calling import MODULE_PARAMETER
from ...reference.answers import Reference
from ...task.case import copy_of
from ...task.models import require_module

_REFERENCE_NAMES = {native.NAME: "reference", gpu_mode.NAME: "ref_kernel", definition.NAME: "run"}
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Function:
    named: Callable[[Sequence[Any]], dict[str, Any]]  # from the judge's arguments
    call: Callable[[dict[str, Any]], Any]
    positions: list[str]  # the source of each of the judge's arguments, in those names
    weights: dict[str, str]  # names of those that the reference holds itself, by dotted path


def interface_of(
    setup: Setup, case: str, reference: Reference, count: int
) -> tuple[Interface, Function]:
    """`count` is of the judge's arguments."""
    if setup.format == kernelbench.NAME:
        return _of_module(require_module(copy_of(reference.model)), count)
    if setup.format == recorded.NAME:
        return _of_recording(setup, case)
    function, destinations = reference.model, 0
    if isinstance(function, torch.nn.Module):
        raise Unshippable("its reference is a module. Write the task as a KernelBench problem")
    if setup.format == definition.NAME:
        function, destinations = vars(function)["__wrapped__"], len(reference.problem.scratch)
    signature, count = Signature(parameters_of(function)), count - destinations
    positions = [*_positions(signature, count), *(f"_out[{at}]" for at in range(destinations))]
    return _interface(signature, _REFERENCE_NAMES[setup.format]), Function(
        lambda given: _bound(signature, *given[:count]), _caller(signature, function), positions, {}
    )


def _of_module(model: torch.nn.Module, count: int) -> tuple[Interface, Function]:
    """Its weights follow its inputs, as they do for a kernel that is a plain function."""
    inputs = [each for each in parameters_of(model.forward) if each.kind < each.KEYWORD_ONLY]
    own, weights = Signature(inputs), weight_places(model, [each.name for each in inputs])
    is_open = any(each.default is not each.empty or each.kind in _VARIADIC for each in inputs)
    kind = Parameter.KEYWORD_ONLY if is_open else Parameter.POSITIONAL_OR_KEYWORD
    further = [Parameter(name, kind) for name in dict.fromkeys(weights.values())]
    stateless = Stateless(model)

    def named(given: Sequence[Any]) -> dict[str, Any]:
        places = {name: holder_of(model, path) for path, name in weights.items()}
        return _bound(own, *given) | {name: holder[key] for name, (holder, key) in places.items()}

    def call(arguments: dict[str, Any]) -> Any:
        held = {path: arguments[name] for path, name in weights.items()}
        result = stateless(inspect.BoundArguments(own, arguments).args, held)
        for path in (path for path, name in weights.items() if held[path] is not arguments[name]):
            raise Unshippable(f"the reference replaces {path}. Have it update that in place")
        return result

    interface = _interface(Signature([*inputs, *further]), "Model")
    held = source_of({path: Code(name) for path, name in weights.items()})
    interface.reference_call = f"[{_call_of(own)}], {held}"
    interface.weights, interface.is_module = weights, True
    return interface, Function(named, call, _positions(own, count), weights)


def _of_recording(setup: Setup, case: str) -> tuple[Interface, Function]:
    """The original is a pickle that needs its project, so its starter stands in for it."""
    recording = recorded.recording_of(setup.task)
    replay, names = recording.cases[case].replay, dict[str, Any]()
    exec(recording.starter, names)
    starter = names["kernel_function"]
    signature, settings = inspect.signature(starter), pickle.loads(replay.literals)[1]
    needs_more = MODULE_PARAMETER in signature.parameters or replay.autocast
    if needs_more or "raise NotImplementedError" in recording.starter:
        raise Unshippable(
            "its original code does not stand alone. Ship its model, with this kernel among "
            "`swaps`, or write the code as a task of its own"
        )

    def named(given: Sequence[Any]) -> dict[str, Any]:
        offered = settings | dict(zip(replay.arguments, given, strict=True))
        wanted = {name: offered[name] for name in signature.parameters if name in offered}
        return _bound(signature, **wanted)

    interface = _interface(signature, "kernel_function")
    interface.reference_text = recording.starter
    return interface, Function(named, _caller(signature, starter), replay.arguments, {})


def _interface(signature: Signature, reference: str) -> Interface:
    class Shown(str):
        def __repr__(self) -> str:
            return self

    def plain(each: Parameter) -> Parameter:
        default = each.empty if each.default is each.empty else Shown(source_of(each.default))
        return each.replace(annotation=each.empty, default=default)

    return Interface(
        parameters=str(Signature(list(map(plain, signature.parameters.values()))))[1:-1],
        names=list(signature.parameters),
        reference=reference,
        reference_call=_call_of(signature),
    )


def _call_of(signature: Signature) -> str:
    forms = {
        Parameter.VAR_POSITIONAL: "*{0}",
        Parameter.KEYWORD_ONLY: "{0}={0}",
        Parameter.VAR_KEYWORD: "**{0}",
    }
    parameters = signature.parameters.values()
    return ", ".join(forms.get(each.kind, "{0}").format(each.name) for each in parameters)  # type: ignore[call-overload]


def _positions(signature: Signature, count: int) -> list[str]:
    found: list[str] = []
    for each in signature.parameters.values():
        if each.kind == each.VAR_POSITIONAL:
            found += [f"{each.name}[{at}]" for at in range(count - len(found))]
        elif each.kind not in _VARIADIC:
            found.append(each.name)
    return found[:count]


def _bound(signature: Signature, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _caller(signature: Signature, function: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
    def call(arguments: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(signature, arguments)
        return function(*bound.args, **bound.kwargs)

    return call
