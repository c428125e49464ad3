"""All that decides what a module computes, but for its tensors' values."""

import ast
import functools
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FunctionType
from typing import Any, cast

import torch
from torch import nn

OWN_ATTRIBUTES = ("forward", "_replicate_for_data_parallel", "__prepare_scriptable__")  # of a swap
_NO_SETTINGS = {*vars(nn.Module()), *OWN_ATTRIBUTES}


def settings_of(module: nn.Module) -> dict[str, str]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, each in module.named_modules()
        for name, value in _own_settings(each)
    }


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """The public ones, and the private ones that its code reads."""
    names_read = _code_of(cast(type, type(module)))[1]
    return {
        name: value
        for name, value in vars(module).items()
        if name not in _NO_SETTINGS and not isinstance(value, torch.Tensor)
        if name in names_read or not name.startswith("_")
    }


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, bool | int | float | str | torch.dtype)


def _own_settings(module: nn.Module) -> Iterator[tuple[str, str]]:
    digest, names_read = _code_of(cast(type, type(module)))
    held = module._parameters | module._buffers | vars(module)
    yield "class", f"{type(module).__name__} {digest}".strip()
    if tensors := [name for name, each in held.items() if isinstance(each, torch.Tensor)]:
        yield "tensors", " ".join(tensors)
    for name, value in attributes_of(module).items():
        yield name, _described(value, names_read)


def _described(value: Any, names_read: Collection[str]) -> str:
    """Of a config, only what the module's code reads counts, or no other checkpoint would fit."""
    if is_plain(value):
        return repr(value)
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else value
        return f"({', '.join(_described(each, names_read) for each in items)})"
    if isinstance(value, functools.partial):
        return _described([value.func, value.args, value.keywords], names_read)
    if isinstance(value, FunctionType) and not _is_torchs(value):
        cells = [each.cell_contents for each in value.__closure__ or ()]
        captured = [*filter(is_plain, cells), *(value.__defaults__ or ())]
        return f"{value.__name__} {_digest([_source_of(value), _described(captured, ())])}"
    if inspect.isroutine(value) or isinstance(value, type):
        return str(value.__name__)
    names = sorted({*names_read} - {*dir(torch.Tensor)})  # `dtype` is likelier read of a tensor
    read = {name: getattr(value, name, ...) for name in names}
    plain = {
        name: each for name, each in read.items() if is_plain(each) or type(each) in (list, dict)
    }
    return type(value).__name__ + (_described(plain, ()) if plain else "")


@functools.lru_cache(256)
def _code_of(kind: Any) -> tuple[str, frozenset[str]]:
    """A digest of `forward` with the methods, functions and constants it names, and those names.

    torch's own classes have no digest, so that a package outlasts a release of torch.
    """
    parts, names, pending = list[str](), set[str](), [("forward", inspect.unwrap(kind.forward))]
    seen: list[object] = []
    while pending:
        name, value = pending.pop(0)
        value = getattr(value, "fget", getattr(value, "__func__", value))
        value = inspect.unwrap(value) if isinstance(value, FunctionType) else value
        if is_plain(value):
            parts.append(f"{name}={value!r}")
        elif isinstance(value, FunctionType) and not _is_torchs(value) and value not in seen:
            seen.append(value)
            parts.append(_source_of(value))
            names |= (own := set(_names_in(value.__code__)))
            scopes = [*map(vars, kind.__mro__), value.__globals__]
            named = [
                (each, scope[each]) for each in sorted(own) for scope in scopes if each in scope
            ]
            pending += [each for each in named if _is_nearby(each[1], kind) and each[0][:2] != "__"]
    return _digest(parts) if seen else "", frozenset(names)


def _is_nearby(value: Any, kind: type) -> bool:
    """Functions of other files are a library's, which is taken to keep its meaning."""
    home = getattr(getattr(value, "fget", value), "__module__", None)
    return is_plain(value) or home in {each.__module__ for each in kind.__mro__}


def _is_torchs(function: Callable[..., Any]) -> bool:
    return (function.__module__ or "").startswith("torch.")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)


def _source_of(function: FunctionType) -> str:
    """Its statements, so that comments, annotations and docstrings may change."""
    try:
        text = textwrap.dedent(inspect.getsource(function))
        (tree,) = ast.parse(text).body
    except OSError:
        return "unknown"
    except (SyntaxError, ValueError):  # a lambda, within some statement
        return " ".join(text.split())
    body = tree.body if isinstance(tree, ast.FunctionDef) else [tree]
    has_docstring = isinstance(tree, ast.FunctionDef) and ast.get_docstring(tree) is not None
    return _dumped(body[has_docstring:])


def _dumped(node: Any) -> str:
    """`ast.dump` differs from one Python to the next, in fields that are empty."""
    if isinstance(node, list):
        return f"[{' '.join(map(_dumped, node))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((name, each) for name, each in ast.iter_fields(node) if each not in (None, []))
    return f"{type(node).__name__}({' '.join(f'{name}={_dumped(each)}' for name, each in fields)})"


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]
