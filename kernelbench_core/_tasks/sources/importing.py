"""Writing a snapshot to disk and importing it. This runs the code, so only workers do it."""

import __future__

import ast
import importlib
import importlib.machinery
import os
import re
import shutil
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, BinaryIO

from ..._contracts.errors import shorten
from ..._contracts.job import Source
from ..._contracts.results import Diagnostic
from .imports import ALWAYS_INSTALLED

TASK_MODULE = "kernelbench_task"

_MAX_MESSAGE_CHARS = 600
_PRINTED_TENSOR = re.compile(r"(Parameter containing:\n)?tensor\(([^()]|\([^()]*\))*+\)")
_NUMBER_PROTOCOL = re.compile(r"typing\.Supports(Int|Float)( \| typing\.SupportsIndex)?")


@dataclass(frozen=True)
class Checkout:
    """A snapshot's writable copy. Triton and tracebacks both need real files."""

    source: Source
    root: Path
    open_data: Callable[[str], BinaryIO] | None = None  # by a name in the source's `data`

    @property
    def path(self) -> Path:
        return self.root / self.source.main

    def write(self) -> "Checkout":
        write_files(self.source.files, self.root)
        return self

    def copy_data(self) -> None:
        """For code that opens its binary files by their paths. A link could be written through."""
        for name in self.source.data:
            if self.open_data and not (self.root / name).exists():
                copy_file(self.open_data(name), self.root / name)
        if self.source.data:
            os.chdir(self.path.parent)

    def load(
        self,
        name: str,
        inherited: Mapping[str, Any] | None = None,
        after_statement: Callable[[dict[str, Any]], None] = lambda _: None,
    ) -> ModuleType:
        """Run the main file, whatever its suffix, with `inherited` already among its globals.

        `after_statement` may change the globals, and whatever is derived from them then follows.
        """
        module = self._new_module(name)
        vars(module).update(inherited or {})
        flags = 0
        for statement in ast.parse(self.source.text, self.path).body:
            alone = ast.Module([statement], type_ignores=[])
            code = compile(alone, self.path, "exec", flags, dont_inherit=True)
            flags = code.co_flags & __future__.annotations.compiler_flag
            exec(code, vars(module))
            after_statement(vars(module))
        return module

    def import_module(self, name: str) -> ModuleType:
        self.put_first_on_path()
        return importlib.import_module(name)

    def put_first_on_path(self) -> None:
        sys.path[:] = [str(self.root), *(entry for entry in sys.path if entry != str(self.root))]
        importlib.invalidate_caches()

    def _new_module(self, name: str) -> ModuleType:
        """An empty module for the main file, with its project first on the import path."""
        self.put_first_on_path()
        package = ".".join(PurePosixPath(self.source.main).parent.parts)
        if package:
            importlib.import_module(package)
        module = ModuleType(name)
        module.__file__, module.__package__ = str(self.path), package
        module.__spec__ = importlib.machinery.ModuleSpec(
            f"{package}.{name}" if package else name, None, origin=str(self.path)
        )
        sys.modules[name] = module
        return module

    def joined_by(self, kernel: Source, folder: Path) -> "Checkout":
        """A kernel's copy, beside this task's. It gets the modules of its own files and no others.

        One from the same version of the same package shares this copy, since a module that
        registers operators cannot run twice.
        """
        own = self.source.files
        common = own.keys() & kernel.files.keys()
        if any("/" in name for name in common) and all(
            own[name] == kernel.files[name] for name in common
        ):
            return Checkout(kernel, self.root).write()
        if len(own) > 1:  # the search takes 13 ms
            forget_modules(self.root, sys.modules.keys() - {TASK_MODULE}, but=self.path)
        packages = {name.partition("/")[0] for name in kernel.files if "/" in name}
        packages -= ALWAYS_INSTALLED
        for name in list(sys.modules) if packages else ():  # the task may have an installed copy
            if name.partition(".")[0] in packages:
                del sys.modules[name]
        return Checkout(kernel, folder).write()

    def name_of(self, file: str | None) -> str | None:
        if file and Path(file).is_relative_to(self.root):
            return Path(file).relative_to(self.root).as_posix()
        return None

    def diagnose(self, error: BaseException) -> Diagnostic:
        """The error, at the innermost line of this checkout that led to it."""
        if isinstance(error, SyntaxError) and (file := self.name_of(error.filename)):
            message = f"{type(error).__name__}: {error.msg}"
            return Diagnostic(file=file, line=error.lineno, message=message)
        diagnostic = Diagnostic(message=describe_error(error))
        for frame, line in traceback.walk_tb(error.__traceback__):
            if file := self.name_of(frame.f_code.co_filename):
                diagnostic.file, diagnostic.line = file, line
        return diagnostic

    def line_text(self, diagnostic: Diagnostic) -> str:
        lines = self.source.files.get(diagnostic.file or "", "").split("\n")
        return "".join(lines[diagnostic.line - 1 : diagnostic.line]) if diagnostic.line else ""

    def locate(self, lines: list[str], index: int, message: str) -> Diagnostic:
        """Find `lines[index]`, a line of an excerpt or a generated file, in the sources.

        Where the same line stands twice, the one whose neighbours agree best is meant.
        """
        wanted = [line.strip() for line in lines]
        best, best_score = Diagnostic(message=shorten(message, _MAX_MESSAGE_CHARS)), 0
        if not 0 <= index < len(wanted) or not wanted[index]:
            return best
        for file, text in self.source.files.items():
            own = text.split("\n")
            for at in (at for at, line in enumerate(own) if wanted[index] in line):
                shifts = range(-min(index, at), min(len(wanted) - index, len(own) - at))
                score = sum(wanted[index + shift] in own[at + shift] for shift in shifts)
                if score > best_score:
                    best.file, best.line, best_score = file, at + 1, score
        return best


def forget_modules(
    root: Path, among: Iterable[str], but: Path | None = None
) -> list[dict[str, Any]]:
    """Have the modules that lie in `root` imported anew. Returns the globals of each."""
    loaded = {
        name: object.__getattribute__(module, "__dict__")  # `vars` would make a lazy module load
        for name in list(among)
        if issubclass(type(module := sys.modules.get(name)), ModuleType)
    }
    files = {name: each.get("__file__") for name, each in loaded.items()}
    own = {name for name, file in files.items() if str(file).startswith(f"{root}/")}
    own -= {name for name in own if files[name] == str(but)}
    # A package with no __init__.py has no file, but holds the modules that were imported from it.
    parents = {name.rsplit(".", up)[0] for name in own for up in range(1, name.count(".") + 1)}
    own |= {name for name in parents & files.keys() if files[name] is None}
    for name in own:
        del sys.modules[name]
    return [loaded[name] for name in own]


def write_files(files: Mapping[str, str], root: Path) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def copy_file(shared: BinaryIO, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = 0o600 | os.fstat(shared.fileno()).st_mode & 0o100  # a worker cannot change it later
    with shared, os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as own:
        shutil.copyfileobj(shared, own)


def describe_error(error: BaseException) -> str:
    text = str(error).strip()
    if text.startswith("CUDA error"):
        text = text.partition("\n")[0]  # the rest is the same advice every time
    if "incompatible function arguments" in text:  # pybind11's, whose point would be cut off
        text = _PRINTED_TENSOR.sub("Tensor", text)
        text = _NUMBER_PROTOCOL.sub(lambda found: found[1].lower(), text)
    text = shorten(text, _MAX_MESSAGE_CHARS).encode(errors="replace").decode()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
