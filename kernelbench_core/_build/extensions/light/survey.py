"""What torch's real headers define, found by preprocessing them once for each toolchain.

The light headers take their macros from it, and offer a library only if the real ones do. It also
tells a name that nobody defines from one that only the light headers lack.
"""

import re
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from ...._tasks.sources.c_syntax import code_of, identifiers
from ..plan import Plan, select_compilers
from .support import prepare_prerequisite

# The headers that have a stand-in, in the order that their `chosen/` files are numbered.
LAYERS = (
    "ATen/ATen.h",
    "torch/types.h",
    "torch/extension.h",
    "c10/cuda/CUDAException.h",
    "c10/cuda/CUDAStream.h",
    "c10/cuda/CUDAGuard.h",
    "ATen/cuda/CUDAContext.h",
)
_LAYERS_WITHOUT_CUDA = 3
_MARK = "next_layer_of_the_survey"

_MACRO = re.compile(r"^#(define|undef) (\w+)(.*)$", re.MULTILINE)
_LIBRARY = re.compile(r"^#include <([\w.]+)>", re.MULTILINE)
# Not c10/util, c10/macros or torch/headeronly, some of which the light headers use as they are.
_TORCH_HEADER = re.compile(
    r"^#include <((?:ATen|c10/core|c10/cuda|pybind11|torch(?!/headeronly))/[\w/.]+)>", re.MULTILINE
)
_FILE = re.compile(r'^# \d+ "(.*)".*$', re.MULTILINE)
_GENERATED = re.compile(r"ATen/ops/|variable_factories\.h$")
_NOT_DECLARATIONS = re.compile(r"^#.*$|\btemplate\s*<[^<>]*>", re.MULTILINE)
_TOKEN = re.compile(
    r"\bnamespace\s+(?P<namespace>[\w:]+)[^{;=]*\{"
    r"|(?P<see_through>\b(?:extern|namespace|enum(?!\s+class)[\w\s:]*)\s*\{)"
    r"|(?P<open>[{(])(?:\s*\*\s*(?P<pointer>\w+))?|(?P<close>[})])"
    r"|(?<!::)\b(?P<name>[A-Za-z_]\w*)(?=(?P<called>\s*\()?)"
)


class Layer(BaseModel):
    """What one header adds to those before it."""

    macros: dict[str, str] = {}  # each with all that follows its name
    libraries: set[str] = set()
    torch_headers: set[str] = set()
    names: set[str] = set()  # in any scope
    global_names: set[str] = set()


class Survey(BaseModel):
    standard: int  # of C++, like 17
    layers: list[Layer] = []
    # Functions that torch declares by hand, so that an operator's header is not the whole of them.
    handwritten: set[str] = set()


def take(folder: Path, *, by_nvcc: bool) -> Path:
    select_compilers(with_cuda=by_nvcc)
    with_cuda = prepare_prerequisite()
    source = folder / ("survey.cu" if by_nvcc else "survey.cpp")
    headers = LAYERS if with_cuda else LAYERS[:_LAYERS_WITHOUT_CUDA]
    source.write_text("".join(f"{_MARK}\n#include <{each}>\n" for each in headers))
    call = {"name": "survey", "sources": [str(source)], "with_cuda": with_cuda}
    (step,) = Plan.of_torch("load", call, folder).compiles
    preprocess = " -E -Xcompiler -dD,-dI " if by_nvcc else " -E -dD -dI "
    replace(step, command=step.command.replace(" -c ", preprocess)).run()
    survey = Survey(standard=int(re.findall(r"-std=c\+\+(\d+)", step.command)[-1]))
    for text in step.output.read_text("utf-8", "replace").split(_MARK)[1:]:
        survey.layers.append(_read_layer(text, survey))
    step.output.write_text(survey.model_dump_json())
    return step.output


def _read_layer(text: str, survey: Survey) -> Layer:
    layer = Layer(
        libraries=set(_LIBRARY.findall(text)), torch_headers=set(_TORCH_HEADER.findall(text))
    )
    for directive, name, definition in _MACRO.findall(text):
        if directive == "define":
            layer.macros[name] = definition
        else:
            layer.macros.pop(name, None)
    scopes: list[str | None] = []  # namespaces, and None for what hides its names
    pieces = _FILE.split(text)
    for file, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        code = code_of(_NOT_DECLARATIONS.sub("", piece))
        layer.names |= identifiers(piece)
        functions = set() if _GENERATED.search(file) else survey.handwritten
        _read_declarations(code, scopes, layer.global_names, functions)
    layer.global_names |= layer.macros.keys()
    for earlier in survey.layers:
        layer.names -= earlier.names
    return layer


def _read_declarations(
    code: str, scopes: list[str | None], global_names: set[str], torch_functions: set[str]
) -> None:
    """Errs towards too many names, which can only cost a kernel a slower build."""
    for token in _TOKEN.finditer(code):
        if token["close"]:
            del scopes[-1:]
            continue
        if None not in scopes[-1:]:
            namespace = "".join(filter(None, scopes))
            if not namespace:
                name = token["name"] or token["pointer"] or token["namespace"] or ""
                global_names.add(name.partition(":")[0])
            elif token["called"] and namespace in ("at", "c10", "torch"):
                torch_functions.add(token["name"])
        if not token["name"]:
            is_hidden = token["open"] or None in scopes[-1:]
            scopes.append(None if is_hidden else token["namespace"] or "")
