"""Where a Python file's imports start, and which of its project's files they reach."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .syntax import survey

# Workers have imported these before any kernel arrives, so a project's own copy cannot stand in.
ALWAYS_INSTALLED = {"torch", "triton", "numpy", "kernelbench_core", *sys.stdlib_module_names}

_PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_IMPORTS_BY_NAME = re.compile(r"\b(import_module|__import__|iter_modules|walk_packages)\(")


def import_roots(path: Path, text: str) -> list[Path]:
    """The folder above the file's package, then its project's `src` and the project itself."""
    root, above = path.parent, path.parents[:-1]
    for level, module in imports_of(text):  # a package need not have an __init__.py
        if level:
            package = above[level - 1] if level <= len(above) else None
        elif module[0] not in ALWAYS_INSTALLED and not any(_files_of(root, module)):
            named = (each for each in above if each.name == module[0])
            package = next((each for each in named if any(_files_of(each.parent, module))), None)
        else:
            continue
        if package and root.is_relative_to(package) and _is_importable(path, package):
            root = package.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    project = next(filter(_is_project, (root, *root.parents)), None)
    return list(dict.fromkeys([root, *((project / "src", project) if project else ())]))


def imported_files(
    text: str, file: Path, own_root: Path, roots: list[Path]
) -> Iterator[tuple[Path, Path]]:
    """Each with its root. Code that imports by computed names brings its whole package along."""
    package = file.parent.relative_to(own_root).parts
    yield from ((own_root, each) for each in _files_of(own_root, package))
    for level, module in imports_of(text):
        if level:
            root, module = own_root, (*package[: max(0, len(package) - level + 1)], *module)
        else:
            searched = roots[:1] if module[0] in ALWAYS_INSTALLED else roots
            root = next((each for each in searched if any(_files_of(each, module))), own_root)
        yield from ((root, each) for each in _files_of(root, module))
    if package and _IMPORTS_BY_NAME.search(text):
        yield from ((own_root, each) for each in (own_root / package[0]).rglob("*.py"))


def imports_of(text: str) -> list[tuple[int, tuple[str, ...]]]:
    try:
        return survey(text).imports
    except SyntaxError:
        return []  # the worker reports it, with its line


def _files_of(root: Path, module: tuple[str, ...]) -> Iterator[Path]:
    stem = root
    for part in module:
        stem /= part
        yield from filter(os.path.isfile, (stem / "__init__.py", Path(f"{stem}.py")))
        if not os.path.isdir(stem):  # noqa: PTH112 (never raises)
            return


def _is_importable(path: Path, package: Path) -> bool:
    return all(part.isidentifier() for part in path.parent.relative_to(package.parent).parts)


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _PROJECT_MARKS)  # noqa: PTH110 (never raises)
