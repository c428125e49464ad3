"""Putting kernels in the place of a model's modules, where those are as they were checked."""

import copy
import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as every_module

from .dispatch import Dispatcher
from .settings import OWN_ATTRIBUTES, attributes_of, is_plain, settings_of

_SWAPS: list["Swap"] = []
_kernels_running = threading.local()  # one that calls its own module gets the original code


@dataclass
class Swap:
    """One class of module, with the calls that its kernel may take."""

    name: str
    settings: dict[str, str]  # that all the checked modules had
    training: bool  # its children too
    positional: list[str]  # the names of inputs that come by position
    defaults: dict[str, Any]
    held: dict[str, str]  # arguments that are the module's own, with the dotted path of each
    dispatcher: Dispatcher
    variants: Sequence[dict[str, str]] = ({},)  # the settings in which those modules differed

    def __post_init__(self) -> None:
        self.number = len(_SWAPS)
        self.paths = {name: path.split(".") if path else [] for name, path in self.held.items()}
        self.takes_module = any(each.takes_module for each in self.dispatcher.guards)
        _SWAPS.append(self)

    def differences(self, settings: dict[str, str]) -> list[str]:
        """From the nearest of the modules that were checked."""
        checked = [self.settings | each for each in self.variants]
        found = (
            [name for name in each | settings if each.get(name) != settings.get(name)]
            for each in checked
        )
        return min(found, key=len)


class _Forward:
    """A deep copy of the model gets a copy of this, with its own modules."""

    def __init__(self, module: nn.Module, swap: int) -> None:
        self.module, self.swap = module, swap
        self.children = [(each, type(each)) for each in _children_of(module)]
        self.attributes = [
            (each, name, value)
            for each in module.modules()
            for name, value in attributes_of(each).items()
            if is_plain(value)
        ]

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """Libraries read a module's signature to know what they may pass to it."""
        return functools.partial(type(self.module).forward, self.module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module, swap = self.module, _SWAPS[self.swap]
        original = type(module).forward
        if len(args) > len(swap.positional) or not self._is_unchanged(swap):
            return original(module, *args, **kwargs)
        held = {name: _at(module, path) for name, path in swap.paths.items()}
        positional = swap.positional[: len(args)]
        arguments = {**swap.defaults, **dict(zip(positional, args, strict=True)), **kwargs, **held}

        def reference(**given: Any) -> Any:
            inputs = [given[name] for name in positional]
            keywords = {name: given[name] for name in kwargs}
            others = {
                swap.held[name]: given[name] for name in held if given[name] is not held[name]
            }
            if not others:
                return original(module, *inputs, **keywords)
            with torch.nn.utils.stateless._reparametrize_module(module, others):
                return original(module, *inputs, **keywords)

        if not swap.takes_module or torch.compiler.is_compiling():
            return swap.dispatcher.call(arguments, reference)
        running = vars(_kernels_running)
        if str(id(module)) in running:
            return original(module, *args, **kwargs)
        running[str(id(module))] = True
        try:
            return swap.dispatcher.call(arguments, reference)
        finally:
            del running[str(id(module))]

    def put_in(self) -> None:
        """DataParallel and TorchScript make shallow copies, which must not call this module."""
        own = self, self.replica, self.scriptable
        vars(self.module).update(zip(OWN_ATTRIBUTES, own, strict=True))

    def replica(self) -> nn.Module:
        return _without_swap(type(self.module)._replicate_for_data_parallel(self.module))

    def scriptable(self) -> nn.Module:
        return _without_swap(copy.copy(self.module))

    def _is_unchanged(self, swap: Swap) -> bool:
        """A kernel calls no child, so it would miss an adapter or a hook that was added since."""
        children = _children_of(self.module)
        if self.module.training != swap.training or len(children) != len(self.children):
            return False
        if children and (
            every_module._global_forward_hooks or every_module._global_forward_pre_hooks
        ):
            return False
        for child, (then, kind) in zip(children, self.children, strict=True):
            is_same = child is then and type(child) is kind and child.training == swap.training
            if not is_same or _is_hooked(child):
                return False
        return all(getattr(each, name, ...) == value for each, name, value in self.attributes)


def apply(model: nn.Module, swaps: Sequence[Swap]) -> None:
    absent = {each.name: "the model has no such module" for each in swaps}
    differing: dict[str, str] = {}
    for path, module in model.named_modules():
        if not (own := [each for each in swaps if each.name == type(module).__name__]):
            continue
        absent.pop(own[0].name, None)
        if isinstance(vars(module).get("forward"), _Forward):
            _without_swap(module)
        settings = settings_of(module)
        nearest = min(own, key=lambda each: len(each.differences(settings)))
        if "forward" in vars(module):
            differing.setdefault(nearest.name, f"{path} has a forward of its own")
        elif names := nearest.differences(settings):
            differing.setdefault(nearest.name, f"{path} differs in {', '.join(names[:4])}")
        else:
            _Forward(module, nearest.number).put_in()
    for name, cause in (absent | differing).items():
        warnings.warn(f"The kernel for {name} was left out, as {cause}.", stacklevel=3)


def _without_swap(module: nn.Module) -> nn.Module:
    for name in OWN_ATTRIBUTES:
        del vars(module)[name]
    return module


def _children_of(module: nn.Module) -> list[nn.Module]:
    found = []
    for child in module._modules.values():
        if child is not None:
            found += [child, *_children_of(child)]
    return found


def _is_hooked(module: nn.Module) -> bool:
    is_replaced = "forward" in module.__dict__ and not isinstance(module.forward, _Forward)
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return is_replaced or bool(hooks)


def _at(module: nn.Module, path: list[str]) -> Any:
    found: Any = module
    for name in path:
        # A module's own `__getattr__` would take several times as long.
        holder = found._parameters if name in found._parameters else found._modules
        found = holder[name] if name in holder else getattr(found, name)
    return found
