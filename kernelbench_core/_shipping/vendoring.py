"""A task's or a kernel's files, changed only so far that they run inside a package."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from .._build.native_plan import CUTLASS_HEADERS, plan_for
from .._contracts.failures import Unshippable
from .._contracts.job import Source
from .._tasks.formats import libraries, native
from .._tasks.sources.imports import ALWAYS_INSTALLED
from .._tasks.sources.resolve import ENTRY_NAMES
from .._tasks.sources.syntax import assigned_names, literals, parse, survey
from .python_text import Code, source_of

Dotted = tuple[str, ...]  # a module, from the package's root
_Edit = tuple[ast.stmt | ast.expr, str]

_LOADER = "extension.py"
_ENTRY = "kernel_function"


@dataclass(frozen=True)
class Vendored:
    folder: Dotted
    files: dict[str, str]  # by their paths in the folder
    main: str
    entry: str = ""

    @property
    def module(self) -> Dotted:
        return *self.folder, *_parts_of(self.main)

    @property
    def own_modules(self) -> dict[str, Dotted]:
        """By the names that absolute imports know them by."""
        names = {
            _parts_of(each)[0] for each in self.files if each.endswith(".py") and _parts_of(each)
        }
        return {name: (*self.folder, name) for name in names - ALWAYS_INSTALLED}

    def with_main(self, text: str) -> "Vendored":
        return replace(self, files=self.files | {self.main: text})

    def with_relative_imports(self, lent: Mapping[str, Dotted] | None = None) -> "Vendored":
        modules = self.own_modules | dict(lent or {})
        files = {
            name: _edited(text, _import_edits(text, self._package_of(name), modules))
            if name.endswith(".py")
            else text
            for name, text in self.files.items()
        }
        return replace(self, files=files)

    def with_globals_of(self, task: "Vendored") -> "Vendored":
        """A KernelBench kernel may use its problem's names without importing them."""
        text = self.files[self.main]
        tree, offered = parse(text), survey(task.files[task.main]).global_names
        used = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
        names = sorted((used & offered) - survey(text).global_names)
        if not names and "*" not in offered:
            return self
        source = _relative(self._package_of(self.main), task.module)
        line = f"from {source} import {'*' if '*' in offered else ', '.join(names)}\n"
        lines, leading = text.splitlines(keepends=True), 0
        for each in tree.body:
            if getattr(each, "module", "") != "__future__" and not isinstance(each, ast.Expr):
                break
            leading = each.end_lineno or 0
            if not isinstance(getattr(each, "value", ast.Constant(0)), ast.Constant):
                leading = each.lineno - 1
                break
        return self.with_main("".join([*lines[:leading], line, *lines[leading:]]))

    def with_sizes(self, sizes: Mapping[str, Any]) -> "Vendored":
        """As `cases` sets a KernelBench problem's globals, so that derived ones follow."""
        text, edits = self.files[self.main], list[_Edit]()
        for statement in parse(text).body:
            names = sorted(assigned_names(ast.Module([statement], [])) & sizes.keys())
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if names:
                    edits.append((value, source_of(sizes[name])))
                case _ if names:
                    lines = (f"\n{name} = {source_of(sizes[name])}" for name in names)
                    edits.append(
                        (statement, f"{ast.get_source_segment(text, statement)}{''.join(lines)}")
                    )
        return self.with_main(_edited(text, edits))

    def without_libraries(self) -> "Vendored":
        """They are only baselines, so a package's users should not have to install them."""
        tree = parse(text := self.files[self.main])
        definition = libraries.definition_in(tree)
        if not definition or libraries.DECLARATION in _names_read(tree.body):
            return self
        functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
        dropped: list[ast.stmt] = [definition]
        for statement in dropped:  # which grows by the functions that only it leads to
            used = _names_read(each for each in tree.body if each not in dropped) | {*native.NAMES}
            unused = sorted((_names_read([statement]) - used) & functions.keys())
            dropped += [functions.pop(name) for name in unused]
        lines = text.split("\n")
        for statement in sorted(dropped, key=lambda each: -each.lineno):
            start = (
                min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
                - 1
            )
            while start and (not lines[start - 1].strip() or lines[start - 1].startswith("#")):
                start -= 1
            del lines[start : statement.end_lineno]
        return self.with_main("\n".join(lines))

    def sizes_shared_with(self, task: Source, sizes: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `sizes` that it repeats with the problem's own values."""
        own, theirs = literals(parse(self.files[self.main])), literals(parse(task.text))
        return {
            name: each
            for name, each in sizes.items()
            if name in own and own[name] == theirs.get(name)
        }

    def imported(self) -> set[str]:
        """What it needs of other distributions. An import under `try` or `if` is optional."""
        texts = (text for name, text in self.files.items() if name.endswith(".py"))
        return {name for text in texts for name in _required_by(parse(text))}

    def _package_of(self, file: str) -> Dotted:
        return *self.folder, *PurePosixPath(file).parent.parts


def python_files(source: Source, folder: Dotted) -> Vendored:
    """Its main file may have had any name."""
    path = PurePosixPath(source.main)
    stem = re.sub(r"\W", "_", path.stem if path.suffix == ".py" else path.name, flags=re.ASCII)
    main = str(path.with_name(f"{stem if stem.isidentifier() else f'_{stem}'}.py"))
    files = {name: text for name, text in source.files.items() if name != source.main}
    return Vendored(folder, files | {main: source.text}, main)


def kernel_files(source: Source, folder: Dotted) -> Vendored:
    if source.is_native:
        return _with_loader(source, folder)
    names = survey(source.text).global_names
    entry = source.entry or next((each for each in ENTRY_NAMES if each in names), _ENTRY)
    return replace(python_files(source, folder), entry=entry)


def _with_loader(source: Source, folder: Dotted) -> Vendored:
    """C-family sources alone get the Python that builds them, on the machine that runs them."""
    plan = plan_for(source)
    if not plan.entry:
        raise Unshippable("its entry point's name is not in its text. Send it as path::name")
    paths = [Code(f"str(HERE / {source_of(each)})") for each in plan.compiled]
    options: dict[str, Any] = plan.options | {"extra_include_paths": [Code("str(HERE)")]}
    if not plan.uses_cuda:
        del options["extra_cuda_cflags"]
    if plan.uses_cutlass:
        folders = (f'os.environ["CUTLASS_DIR"] + "/{each}"' for each in CUTLASS_HEADERS)
        options["extra_include_paths"] += map(Code, folders)
    if not (plan.uses_cuda or source.main.endswith(".sycl")):
        options["extra_cflags"] = ["-march=native", *options["extra_cflags"]]
    builder = "tvm_ffi.cpp" if plan.ffi_exports else "torch.utils.cpp_extension"
    lines = [
        '"""Builds the sources beside it, the first time that it is imported on a machine."""\n',
        *["import os"] * plan.uses_cutlass,
        f"from pathlib import Path\n\nfrom {builder} import load\n",
        "HERE = Path(__file__).parent\n",
        f"library = load(\n    {source_of(plan.name)},\n    sources={source_of(paths)},",
        *(f"    {name}={source_of(each)}," for name, each in options.items() if each),
        f")\n{_ENTRY} = library" + (f'["{plan.entry}"]' if plan.ffi_exports else f".{plan.entry}"),
    ]
    return Vendored(folder, plan.files | {_LOADER: "\n".join(lines) + "\n"}, _LOADER, _ENTRY)


def _names_read(statements: Iterable[ast.stmt]) -> set[str]:
    nodes = (node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name))
    return {node.id for node in nodes if isinstance(node.ctx, ast.Load)}


def _parts_of(file: str) -> Dotted:
    return tuple(each for each in file.removesuffix(".py").split("/") if each != "__init__")


def _import_edits(text: str, package: Dotted, modules: Mapping[str, Dotted]) -> list[_Edit]:
    def target(name: str) -> Dotted | None:
        top, *rest = name.split(".")
        return (*modules[top], *rest) if top in modules else None

    def taking(module: Dotted, name: str) -> str:
        alias = f" as {name}" * (name != module[-1])
        return f"from {_relative(package, module[:-1])} import {module[-1]}{alias}"

    def statements(alias: ast.alias) -> Iterator[str]:
        top = alias.name.partition(".")[0]
        if not (module := target(alias.name)):
            yield f"import {ast.unparse(alias)}"
        elif alias.asname or top == alias.name:
            yield taking(module, alias.asname or top)
        else:
            yield from (taking(module, "_"), taking(modules[top], top))

    edits: list[_Edit] = []
    for node in ast.walk(parse(text)):
        if isinstance(node, ast.Import) and any(target(each.name) for each in node.names):
            edits.append((node, "; ".join(one for each in node.names for one in statements(each))))
        elif (
            isinstance(node, ast.ImportFrom)
            and not node.level
            and (to := target(node.module or ""))
        ):
            names = ", ".join(map(ast.unparse, node.names))
            edits.append((node, f"from {_relative(package, to)} import {names}"))
    return edits


def _relative(package: Dotted, module: Dotted) -> str:
    shared = 0
    while shared < min(len(package), len(module)) and package[shared] == module[shared]:
        shared += 1
    return "." * (1 + len(package) - shared) + ".".join(module[shared:])


def _edited(text: str, edits: Sequence[_Edit]) -> str:
    """The parser counts columns in bytes."""
    content, starts = text.encode(), [0]
    for line in content.split(b"\n"):
        starts.append(starts[-1] + len(line) + 1)
    for node, new in sorted(edits, key=lambda each: (-each[0].lineno, -each[0].col_offset)):
        start = starts[node.lineno - 1] + node.col_offset
        end = starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
        content = content[:start] + new.encode() + content[end:]
    return content.decode()


def _required_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (each.name.partition(".")[0] for each in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level and node.module:
        yield node.module.partition(".")[0]
    elif not isinstance(node, ast.Try | ast.If):
        for child in ast.iter_child_nodes(node):
            yield from _required_by(child)
