"""Small bugs, planted by rule in a file's Triton functions, one to a copy."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Mutant:
    kind: str
    change: str
    source: str
    is_in_gluon: bool  # which only a GPU runs


def mutants_of(source: str) -> Iterator[Mutant]:
    lines = source.splitlines(keepends=True)

    def position(line: int | None, column: int | None) -> int:
        return sum(map(len, lines[: (line or 1) - 1])) + (column or 0)

    for function in ast.parse(source).body:
        decorators = " ".join(map(ast.unparse, getattr(function, "decorator_list", ())))
        if not (isinstance(function, ast.FunctionDef) and ".jit" in decorators):
            continue
        for node in (each for statement in function.body for each in ast.walk(statement)):
            if not isinstance(node, ast.expr):
                continue
            start = position(node.lineno, node.col_offset)
            end = position(node.end_lineno, node.end_col_offset)
            for kind, text in _replacements(node):
                change = f"line {node.lineno}: {source[start:end]} -> {text}"
                changed = f"{source[:start]}({text}){source[end:]}"
                yield Mutant(kind, change, changed, is_in_gluon="gluon" in decorators)


def _is_stride(name: str) -> bool:
    return name in ("cols", "n", "k") or name.endswith(("stride", "_dim"))


def _replacements(node: ast.expr) -> Iterator[tuple[str, str]]:
    text = ast.unparse
    match node:
        case ast.Compare(left=left, ops=[ast.Lt()], comparators=[right]):
            yield "off-by-one", f"{text(left)} <= {text(right)}"
            yield "off-by-one", f"{text(left)} < {text(right)} - 1"
        case ast.BinOp(left=left, op=ast.BitAnd(), right=right):
            yield "mask", text(left)
            yield "mask", text(right)
        case ast.Call(func=ast.Attribute(attr="where"), args=[_, kept, _]):
            yield "mask", text(kept)
        case ast.BinOp(left=left, op=ast.Mult(), right=ast.Name(id=size)) if _is_stride(size):
            yield "stride", f"({text(left)}) * ({size} - 1)"
        case ast.BinOp(left=left, op=ast.Div(), right=ast.Name(id=size)):
            yield "off-by-one", f"({text(left)}) / ({size} - 1)"
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
            if "arange" not in text(node.right):  # without it, the shapes would not compile
                yield "missing term", text(left)
        case ast.Constant(value=float(value)):
            yield "constant", repr(value * 1.05 if value else 1.0)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Call()):
            yield "constant", "0.0"
