"""Recording calls in the user's own process."""

import ast
import contextlib
import inspect
import pkgutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...._contracts.errors import RequestError
from ...._contracts.requests import MAX_CASES
from ...sources import data_files
from ...sources.snapshot import snapshot
from ...sources.text import read_source
from . import key_file
from .intercepting import intercepted
from .recording import Invocation, Recorded, watching_modules
from .schema import TASK_FILE
from .starter import is_installed
from .writing import TaskWriter

_RETURNS_LATER = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Capture:
    def __init__(
        self, target: Callable[..., Any] | str, folder: Path, max_bytes: int, *, backward: bool
    ) -> None:
        self._target = _resolved(target)
        self._folder, self._backward = folder.absolute(), backward
        if folder.exists() and not (folder.is_dir() and (key_file(folder) or _is_empty(folder))):
            raise RequestError(
                f"{folder} is there already, and is not a capture. Name a new folder."
            )
        self._writer = TaskWriter(max_bytes, keeps_data=True)
        self._seen: set[Hashable] = set()
        self._omissions: dict[str, None] = {}
        self._lock = threading.RLock()
        self._paused: Callable[[], contextlib.AbstractContextManager[object]] = (
            contextlib.nullcontext
        )

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if isinstance(self._target, type):
            with watching_modules(self._around_module):
                yield
        else:
            with intercepted(self._target, self._around) as self._paused:
                yield

    def write(self) -> None:
        name = self._target.__name__
        if not self._writer.cases:
            cause = next(iter(self._omissions), "it was not called in the block")
            raise RequestError(f"No call of {name} was recorded: {cause}.")
        for cause in self._omissions:
            warnings.warn(f"Some calls of {name} were left out: {cause}.", stacklevel=4)
        files = self._writer.files(f"{name}, as a program called it.", self._project())
        if key_file(self._folder):
            files[TASK_FILE] += _declarations_in(self._folder / TASK_FILE).encode()
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as aside:  # the disk may fill up
            for number, content in enumerate(files.values()):
                Path(aside, str(number)).write_bytes(content)
            for number, path in enumerate(map(self._folder.joinpath, files)):
                path.parent.mkdir(parents=True, exist_ok=True)
                Path(aside, str(number)).replace(path)

    def _around_module(self, invocation: Invocation, call: Callable[[], Any]) -> Any:
        is_wanted = isinstance(invocation.target, self._target)
        return self._around(invocation, call) if is_wanted else call()

    def _around(self, invocation: Invocation, call: Callable[[], Any]) -> Any:
        """A call that raises is not recorded."""
        recorded = None
        with self._never_failing():
            if (key := (invocation.layout, *invocation.settings.items())) not in self._seen:
                if len(self._seen) >= MAX_CASES:
                    raise ValueError(f"there are over {MAX_CASES} distinct ones")
                recorded = Recorded.start(invocation)
        result = call()
        if recorded:
            with self._never_failing():
                if key not in self._seen and len(self._seen) < MAX_CASES:
                    self._seen.add(key)
                    recorded.finish(result, backward=self._backward)
                    self._writer.add(recorded)
        return result

    @contextlib.contextmanager
    def _never_failing(self) -> Iterator[None]:
        """The user's run goes on, whatever cannot be recorded."""
        try:
            with self._lock, self._paused(), torch.no_grad():
                yield
        except Exception as error:
            self._omissions[str(error).rstrip(".")] = None

    def _project(self) -> dict[str, str]:
        """The files of the modules that are named and not installed, with those that they use."""
        files: dict[str, str] = {}
        for name in sorted(self._writer.modules - {"__main__"}):
            module = sys.modules.get(name)
            file = str(getattr(module, "__file__", ""))
            if not module or not file.endswith(".py") or is_installed(module):
                continue
            path = Path(file).resolve()
            source = snapshot(path, read_source(path), data_files.for_task(()))
            # A package with no __init__.py is known only by the module's name.
            packages = name.split(".")[: name.count(".") + (path.stem == "__init__")]
            above = packages[: max(0, len(packages) - source.main.count("/"))]
            files |= {"/".join([*above, own]): text for own, text in source.files.items()}
        return files


def _resolved(target: Callable[..., Any] | str) -> Any:
    try:
        found = pkgutil.resolve_name(target) if isinstance(target, str) else target
    except (AttributeError, ImportError, ValueError) as error:
        raise RequestError(
            f"Cannot find {target!r}: {error}. Name it like 'package.ops:rope'."
        ) from None
    if isinstance(found, type) and issubclass(found, nn.Module):
        return found
    function = inspect.unwrap(found, stop=inspect.isfunction)
    if not inspect.isfunction(function) or function.__code__.co_flags & _RETURNS_LATER:
        raise RequestError(
            "capture takes a function that is written in Python and returns its result, or a class "
            "of torch.nn.Module. For a module, give type(module). Wrap anything else in a function."
        )
    return function


def _declarations_in(path: Path) -> str:
    """What the user added to an earlier capture's task."""
    text = read_source(path)
    try:
        added = ast.parse(text).body[1:]
    except SyntaxError as error:
        raise RequestError(
            f"{path}, line {error.lineno}: {error.msg}. Mend or delete it."
        ) from None
    return "".join(f"\n{ast.get_source_segment(text, each)}\n" for each in added)


def _is_empty(folder: Path) -> bool:
    return not any(folder.iterdir())
