"""Finding a kernel's constants in its text, and rewriting them. Nothing else in it changes."""

import ast
import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..._contracts.errors import RequestError, suggest
from ..._contracts.job import NATIVE_SUFFIXES, Source
from ..._contracts.space import Configuration
from .c_syntax import blanking_comments
from .parsing import apart_if_large
from .syntax import parse

_C_SUFFIXES = (*NATIVE_SUFFIXES, ".c", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc")
# A value that holds one of `{}$%` is filled in by Python, whose own constant is the one to set.
_DEFINE = re.compile(
    r"#[ \t]*define[ \t]+(?P<name>\w+)[ \t]+(?P<value>[^\n{}$%\\\"']++)(?![{}$%]|\\[^n])"
)
_FLAG = re.compile(r"""(?<=["' ])-D(?P<name>\w+)=(?P<value>[\w.:+-]++)(?=["' ]|$)""", re.MULTILINE)
_DECLARATION = re.compile(r"\b(?P<kind>constexpr|const)\b[\w \t:]{1,200}=[^;{}]{1,1000};")
_DECLARATOR = re.compile(r"\b(?P<name>\w+)\s*=\s*(?P<value>(?:[^,;()$%]|\([^()]*\))++)(?=[,;])")
_C_WORDS = {"True": "true", "False": "false"}
_PYTHON_WORDS = {word: python for python, word in _C_WORDS.items()}


class _Place(NamedTuple):
    name: str
    start: int  # of its value
    end: int
    is_python: bool


class Constants:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._places = _in_blocks(source) if source.blocks else _in_project(source)

    def values_of(self, names: list[str]) -> Configuration:
        """As they were sent. Raises `RequestError` for a name that is not a constant."""
        found: dict[str, dict[str, str]] = {}  # each value, and where it is
        for file, places in self._places.items():
            text = self._source.files[file]
            for name, start, end, _ in places:
                line = text.count("\n", 0, start) + 1 if name in names else 0
                found.setdefault(name, {}).setdefault(text[start:end], f"{file} line {line}")
        inside = " of an EVOLVE block" if self._source.blocks else ""
        for name in names:
            if name not in found:
                self._refuse_if_outside_blocks(name)
                raise RequestError(
                    f"The kernel has no constant {name}. Set it at the top level{inside}, as "
                    f"`{name} = 1`, `#define {name} 1` or `constexpr int {name} = 1;`. "
                    f"{suggest(name, found)}"
                )
            if len(found[name]) > 1:
                first, second, *_ = found[name].values()
                raise RequestError(
                    f"{name} has one value at {first} and another at {second}. Tuning would set "
                    "both alike, so give them different names."
                )
        return {name: next(iter(found[name])) for name in names}

    def set_to(self, configuration: Configuration) -> Source:
        files = dict(self._source.files)
        for file, places in self._places.items():
            for name, start, end, is_python in sorted(places, key=lambda each: -each.start):
                if value := configuration.get(name):
                    value = (_PYTHON_WORDS if is_python else _C_WORDS).get(value, value)
                    files[file] = files[file][:start] + value + files[file][end:]
        return self._source.model_copy(update={"files": files})

    def lines_setting(self, names: list[str]) -> Iterator[str]:
        for file, places in self._places.items():
            text = self._source.files[file]
            lines = text.split("\n")
            numbers = {text.count("\n", 0, each.start) for each in places if each.name in names}
            yield from (lines[number] for number in sorted(numbers))

    def _refuse_if_outside_blocks(self, name: str) -> None:
        for file, text in self._source.files.items() if self._source.blocks else ():
            for place in (each for each in _in_package_file(file, text) if each.name == name):
                raise RequestError(
                    f"{name} is set at {file} line {_line_of(place, text)}, outside the EVOLVE "
                    "blocks, so a kernel cannot change it. Move it into one, or leave it out."
                )


def _in_project(source: Source) -> dict[str, list[_Place]]:
    places = {
        file: list(_in_c(text, 0)) if file.endswith(_C_SUFFIXES) else _in_python(text)
        for file, text in source.files.items()
    }
    # Another file's constant of the same name is not the main file's.
    own = {each.name for each in places[source.main]}
    return {
        file: [each for each in found if file == source.main or each.name not in own]
        for file, found in places.items()
    }


def _in_blocks(package: Source) -> dict[str, list[_Place]]:
    """The rest of a package is its tests, whose sizes and tolerances no search may move."""
    places: dict[str, list[_Place]] = {}
    for block in package.blocks:
        text = package.files[block.file]
        found = _in_package_file(block.file, text)
        inside = [each for each in found if _line_of(each, text) in range(*block.lines)]
        places.setdefault(block.file, []).extend(inside)
    return places


def _in_package_file(file: str, text: str) -> list[_Place]:
    """A block may lie in a build script too, among its `-D` flags."""
    return _in_python(text) if file.endswith(".py") else list(_in_c(text, 0))


def _line_of(place: _Place, text: str) -> int:
    return text.count("\n", 0, place.start) + 1


@apart_if_large
def _in_python(text: str) -> list[_Place]:
    places = []
    with contextlib.suppress(SyntaxError):
        tree, offsets = parse(text), _Offsets(text)
        for statement in tree.body:
            for name, value in _assignments(statement):
                places.append(_Place(name, *offsets.span(value), is_python=True))
        for start, end in _strings(tree, offsets):
            places += _in_c(text[start:end], start)
    return places


def _strings(tree: ast.Module, offsets: "_Offsets") -> Iterator[tuple[int, int]]:
    pending: list[ast.AST] = [tree]
    while pending:
        match node := pending.pop():
            case ast.Expr(value=ast.Constant()):
                pass  # a docstring
            case ast.JoinedStr() | ast.Constant(value=str()):
                yield offsets.span(node)
            case _:
                pending += ast.iter_child_nodes(node)


def _assignments(statement: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
            pairs = list(zip(names, values, strict=True)) if len(names) == len(values) else []
        case ast.Assign(targets=[name], value=value) | ast.AnnAssign(target=name, value=value):
            pairs = [(name, value)] if value else []
        case _:
            return
    for name, value in pairs:
        match value:
            case ast.Call(func=ast.Attribute(attr="constexpr") | ast.Name("constexpr"), args=[it]):
                value = it
        if isinstance(name, ast.Name) and value.lineno == value.end_lineno and not _is_code(value):
            yield name.id, value


def _is_code(value: ast.expr) -> bool:
    """A string of C, or a list of its flags, holds constants and is not one."""
    strings = (each.value for each in ast.walk(value) if isinstance(each, ast.Constant))
    return any(isinstance(each, str) and re.search(r"[\s=]", each) for each in strings)


def _in_c(text: str, offset: int) -> Iterator[_Place]:
    code = blanking_comments(text)
    found = [*_DEFINE.finditer(code), *_FLAG.finditer(code)]
    for declaration in _DECLARATION.finditer(code):
        declarators = _DECLARATOR.finditer(code, *declaration.span())
        # `const` alone mostly marks a value that is worked out at run time.
        is_constexpr = declaration["kind"] == "constexpr"
        found += [each for each in declarators if is_constexpr or each["value"].strip().isdigit()]
    for each in found:
        start = offset + each.start("value")
        if value := each["value"].rstrip():
            yield _Place(each["name"], start, start + len(value), is_python=False)


class _Offsets:
    """Python's columns count bytes."""

    def __init__(self, text: str) -> None:
        self._lines, self._starts = text.split("\n"), [0]
        for line in self._lines:
            self._starts.append(self._starts[-1] + len(line) + 1)

    def span(self, node: ast.expr) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        return self._at(node.lineno, node.col_offset), self._at(
            node.end_lineno, node.end_col_offset
        )

    def _at(self, line: int, column_bytes: int) -> int:
        text = self._lines[line - 1]
        column = column_bytes if text.isascii() else len(text.encode()[:column_bytes].decode())
        return self._starts[line - 1] + column
