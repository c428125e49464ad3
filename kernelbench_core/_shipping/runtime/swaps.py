"""Putting kernels in the place of a model's modules, where those are as they were checked."""

import ast
import functools
import hashlib
import inspect
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .dispatch import Dispatcher

_OF_EVERY_MODULE = vars(nn.Module()).keys()
_SWAPS: list["Swap"] = []
_kernels_running = threading.local()  # one that calls its own module gets the original code


@dataclass
class Swap:
    """One class of module, with the calls that its kernel may take."""

    name: str
    settings: dict[str, str]  # that all the checked modules had
    training: bool
    positional: list[str]  # the names of inputs that come by position
    defaults: dict[str, Any]
    held: dict[str, str]  # arguments that are the module's own, with the dotted path of each
    children: list[str]  # their classes
    dispatcher: Dispatcher
    variants: Sequence[dict[str, str]] = ({},)  # the settings in which those modules differed

    def __post_init__(self) -> None:
        self.number = len(_SWAPS)
        self.paths = {name: path.split(".") if path else [] for name, path in self.held.items()}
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
    """A copy of the model gets a copy of this, with its own module."""

    def __init__(self, module: nn.Module, swap: int) -> None:
        self.module, self.swap = module, swap

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """Libraries read a module's signature to know what they may pass to it."""
        return functools.partial(type(self.module).forward, self.module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module, swap = self.module, _SWAPS[self.swap]
        original = type(module).forward
        if len(args) > len(swap.positional) or not _is_unchanged(module, swap):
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

        if torch.compiler.is_compiling():
            return swap.dispatcher.call(arguments, reference)
        running = vars(_kernels_running)
        if str(id(module)) in running:
            return original(module, *args, **kwargs)
        running[str(id(module))] = True
        try:
            return swap.dispatcher.call(arguments, reference)
        finally:
            del running[str(id(module))]


def apply(model: nn.Module, swaps: Sequence[Swap]) -> None:
    left_out = {each.name: "the model has no such module" for each in swaps}
    differing: dict[str, str] = {}
    for path, module in model.named_modules():
        own = [each for each in swaps if each.name == type(module).__name__]
        if not own or isinstance(vars(module).get("forward"), _Forward):
            left_out.pop(type(module).__name__, None)
            continue
        left_out.pop(own[0].name, None)
        settings = settings_of(module)
        nearest = min(own, key=lambda each: len(each.differences(settings)))
        if "forward" in vars(module):
            differing.setdefault(nearest.name, f"{path} has a forward of its own")
        elif names := nearest.differences(settings):
            differing.setdefault(nearest.name, f"{path} differs in {', '.join(names[:4])}")
        else:
            vars(module)["forward"] = _Forward(module, nearest.number)
    for name, cause in (left_out | differing).items():
        warnings.warn(f"The kernel for {name} was left out, as {cause}.", stacklevel=3)


def settings_of(module: nn.Module) -> dict[str, str]:
    """All that decides what it computes, but for its tensors' values."""
    found = {}
    for path, each in module.named_modules():
        for name, value in _own_settings(each):
            found[f"{path}.{name}".lstrip(".")] = value
    return found


def children_of(module: nn.Module) -> list[nn.Module]:
    found = []
    for child in module._modules.values():
        if child is not None:
            found += [child, *children_of(child)]
    return found


def _own_settings(module: nn.Module) -> Iterator[tuple[str, str]]:
    kind = type(module)
    yield "class", kind.__name__
    forward = inspect.unwrap(kind.forward)
    if not kind.__module__.startswith("torch."):
        yield "code", _digest_of(forward)
    yield (
        "tensors",
        " ".join(
            name
            for name, each in (module._parameters | module._buffers | vars(module)).items()
            if isinstance(each, torch.Tensor)
        ),
    )
    for name, value in vars(module).items():
        if name in _OF_EVERY_MODULE or name.startswith("_") or name == "forward":
            continue
        if not isinstance(value, torch.Tensor):
            yield name, _described(value, forward.__code__.co_names)


def _described(value: Any, names_read: Sequence[str]) -> str:
    """Of a config, only what `forward` reads counts, or no other checkpoint would fit."""
    if value is None or isinstance(value, bool | int | float | str | torch.dtype):
        return repr(value)
    if isinstance(value, tuple | list):
        return f"({', '.join(_described(each, names_read) for each in value)})"
    if isinstance(value, dict):
        return _described([*value.items()], names_read)
    if isinstance(value, functools.partial):
        return _described([value.func, value.args, value.keywords], names_read)
    if inspect.isroutine(value) or isinstance(value, type):
        return str(value.__name__)
    read = {name: getattr(value, name) for name in names_read if hasattr(value, name)}
    plain = {name: each for name, each in read.items() if not callable(each)}
    return type(value).__name__ + (_described(plain, ()) if plain else "")


@functools.cache
def _digest_of(function: Callable[..., Any]) -> str:
    """Of its statements, so that comments, annotations and docstrings may change."""
    try:
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return "unknown"
    body = tree.body if isinstance(tree, ast.FunctionDef) else [tree]
    words = [
        repr(value) if isinstance(node, ast.Constant) else str(value)
        for statement in body
        if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
        for node in ast.walk(statement)
        for value in (type(node).__name__, *(each for _, each in ast.iter_fields(node)))
        if isinstance(value, str | int | float)
    ]
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:12]


def _is_unchanged(module: nn.Module, swap: Swap) -> bool:
    """A kernel calls no child, so it would miss an adapter or a hook that was added since."""
    children = children_of(module)
    return (
        module.training == swap.training
        and [type(each).__name__ for each in children] == swap.children
        and not any(map(_is_hooked, children))
    )


def _is_hooked(module: nn.Module) -> bool:
    is_replaced = "forward" in module.__dict__ and not isinstance(module.forward, _Forward)
    return is_replaced or bool(module._forward_hooks or module._forward_pre_hooks)


def _at(module: nn.Module, path: list[str]) -> Any:
    found: Any = module
    for name in path:
        found = getattr(found, name)
    return found
