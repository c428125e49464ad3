"""Finding the call that a benchmark times by hand, by watching the candidate's functions."""

import contextlib
import functools
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any
from unittest import mock

import torch

from ...._device.timing.arguments import Arguments
from ...._tasks.formats.kernelfoundry import TASK_FILE
from ...._tasks.sources.importing import Checkout

_REFERENCE = re.compile(r"\[REFERENCE_START\].*?\[REFERENCE_END\]", re.DOTALL)
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy"}
_METHODS = ("forward", "__call__")

Function = Callable[..., object]


class EntryCalls:
    """Those into a package's kernel, or its reference, from outside it."""

    def __init__(self, checkout: Checkout, *, is_reference: bool) -> None:
        self._checkout, self._is_reference = checkout, is_reference
        self._counts = Counter[Function]()
        self._last: dict[Function, tuple[Arguments, bool, bool]] = {}
        self._is_inside = False

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """The package's modules must have been imported, and its fixtures not yet made."""
        places = [place for module in self._modules() for place in _places_in(module)]
        entries = {id(value) for owner, _, value in places if self._is_entry(owner, value)}
        with contextlib.ExitStack() as patches:
            for owner, name, value in places:
                if id(value) in entries:
                    patches.enter_context(mock.patch.object(owner, name, self._noting(value)))
            yield

    def forget(self) -> None:
        self._counts.clear()
        self._last.clear()

    @contextlib.contextmanager
    def most_repeated(self) -> Iterator[tuple[Function, Arguments] | None]:
        """Timing repeats a call, which preparing for it does not. The block has its grad mode."""
        if not self._counts:
            yield None
            return
        # Of equals the last, since preparing comes first.
        function = max(reversed(self._counts), key=self._counts.__getitem__)
        arguments, infers, has_grad = self._last[function]
        with torch.inference_mode(infers), torch.set_grad_enabled(has_grad), self._inside():
            yield function, arguments

    def _noting(self, function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> object:
            if self._is_inside:
                return function(*args, **kwargs)
            modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
            self._counts[function] += 1
            self._last[function] = Arguments(args, kwargs), *modes
            with self._inside():
                return function(*args, **kwargs)

        return call

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        self._is_inside = True
        try:
            yield
        finally:
            self._is_inside = False

    def _modules(self) -> Iterator[ModuleType]:
        built = {each.name.partition(".")[0] for each in self._checkout.root.rglob("*.so")}
        for name, module in sys.modules.copy().items():
            if type(module) is ModuleType and (name in built or self._file_of(module)):
                yield module

    def _is_entry(self, owner: object, value: Function) -> bool:
        if isinstance(value, BuiltinFunctionType):  # an extension's, if the kernel exports it
            if str(value.__module__).partition(".")[0] in _LIBRARIES:
                return False
            file = self._file_of(owner) or ".so"
            is_kernels = not self._is_reference and file != TASK_FILE and self._lines_in(file)
            return file.endswith(".so") or bool(is_kernels)
        code = getattr(inspect.unwrap(value), "__code__", None)
        if not (code and (name := self._checkout.name_of(code.co_filename))):
            return False
        return any(code.co_firstlineno in lines for lines in self._lines_in(name))

    def _lines_in(self, file: str) -> list[range]:
        """A kernel's file may keep its entry point outside the block. `task.py` holds tests too."""
        source = self._checkout.source
        text = source.files.get(file, "")
        if self._is_reference:
            spans = (each.span() for each in _REFERENCE.finditer(text))
            return [range(*(text.count("\n", 0, at) + 1 for at in span)) for span in spans]
        own = [range(*block.lines) for block in source.blocks if block.file == file]
        return [range(sys.maxsize)] if own and file != TASK_FILE else own

    def _file_of(self, module: object) -> str | None:
        file = vars(module).get("__file__")
        return self._checkout.name_of(file) if isinstance(file, str) else None


def _places_in(module: ModuleType) -> Iterator[tuple[object, str, Function]]:
    for name, value in vars(module).items():
        if isinstance(value, FunctionType | BuiltinFunctionType):
            yield module, name, value
        elif isinstance(value, type) and value.__module__ == module.__name__:
            for method in _METHODS:
                if isinstance(function := vars(value).get(method), FunctionType):
                    yield value, method, function
