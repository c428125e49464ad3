"""Recording calls in the user's own process."""

import contextlib
import inspect
import pkgutil
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import nn

from ...._contracts.errors import RequestError
from ...._contracts.requests import MAX_CASES
from ...sources import data_files
from ...sources.snapshot import snapshot
from ...sources.text import read_source
from . import key_file
from .arguments import parameters_of
from .recording import Invocation, Recorded, watching_modules
from .schema import PROJECT_FOLDER
from .starter import is_installed
from .writing import TaskWriter


class Capture:
    def __init__(
        self, target: Callable[..., Any] | str, folder: Path, max_bytes: int, *, backward: bool
    ) -> None:
        self._target: Any = pkgutil.resolve_name(target) if isinstance(target, str) else target
        self._is_class = isinstance(self._target, type) and issubclass(self._target, nn.Module)
        if not (self._is_class or inspect.isfunction(inspect.unwrap(self._target))):
            raise RequestError(
                "capture takes a function written in Python, or a class of torch.nn.Module, and "
                f"not a {type(self._target).__name__}. For a module, give type(module). Wrap "
                "anything else in a function."
            )
        self._folder, self._backward = folder.absolute(), backward
        if folder.exists() and not (folder.is_dir() and (key_file(folder) or _is_empty(folder))):
            raise RequestError(
                f"{folder} is there already, and is not a capture. Name a new folder."
            )
        self._writer = TaskWriter(max_bytes, keeps_data=True)
        self._seen: set[Hashable] = set()
        self._open: dict[FrameType, Recorded] = {}
        self._omissions: list[str] = []
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self._is_class:
            with watching_modules(self._around):
                yield
            return
        # Callers may hold the function under any name, so it cannot be replaced by a wrapper.
        self._code = inspect.unwrap(self._target).__code__
        before, before_in_threads = sys.getprofile(), threading.getprofile()
        threading.setprofile(self._on_event)
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(before)
            threading.setprofile(before_in_threads)

    def write(self) -> None:
        name = self._target.__name__
        if not self._writer.cases:
            cause = next(iter(self._omissions), "it was not called in the block")
            raise RequestError(f"No call of {name} was recorded: {cause}.")
        for cause in dict.fromkeys(self._omissions):
            warnings.warn(f"Some calls of {name} were left out: {cause}.", stacklevel=4)
        files = self._writer.files(f"{name}, as a program called it.", self._project())
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as aside:  # the disk may fill up
            for path, content in files.items():
                Path(aside, path).parent.mkdir(parents=True, exist_ok=True)
                Path(aside, path).write_bytes(content)
            shutil.rmtree(self._folder / PROJECT_FOLDER, ignore_errors=True)
            for each in Path(aside).iterdir():
                each.replace(self._folder / each.name)

    def _around(self, invocation: Invocation, call: Callable[[], Any]) -> Any:
        recorded = self._start(invocation) if isinstance(invocation.target, self._target) else None
        result = call()
        if recorded:
            self._finish(recorded, result)
        return result

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if frame.f_code is not self._code:
            return
        if event == "call" and (recorded := self._start(self._invocation_in(frame))):
            self._open[frame] = recorded
        elif event == "return" and frame in self._open:
            self._finish(self._open.pop(frame), result)

    def _invocation_in(self, frame: FrameType) -> Invocation:
        args, kwargs = list[Any](), dict[str, Any]()
        for each in parameters_of(self._target):
            value = frame.f_locals[each.name]
            if each.kind == each.VAR_POSITIONAL:
                args += value
            elif each.kind == each.VAR_KEYWORD:
                kwargs |= value
            elif each.kind == each.KEYWORD_ONLY:
                kwargs[each.name] = value
            else:
                args.append(value)
        return Invocation(self._target, args, kwargs)

    def _start(self, invocation: Invocation) -> Recorded | None:
        with self._never_failing():
            if (key := (invocation.layout, *invocation.settings.items())) in self._seen:
                return None
            if len(self._seen) == MAX_CASES:
                raise ValueError(f"there are over {MAX_CASES} distinct ones")
            self._seen.add(key)
            return Recorded.start(invocation)
        return None

    def _finish(self, recorded: Recorded, result: Any) -> None:
        with self._never_failing():
            recorded.finish(result, backward=self._backward)
            self._writer.add(recorded)

    @contextlib.contextmanager
    def _never_failing(self) -> Iterator[None]:
        """The user's run goes on, whatever cannot be recorded."""
        try:
            with self._lock, torch.no_grad():
                yield
        except Exception as error:
            self._omissions.append(str(error).rstrip("."))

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


def _is_empty(folder: Path) -> bool:
    return not any(folder.iterdir())
