"""Writing the light headers for one compilation. They hold only what its code names."""

import functools
import re
import shutil
from pathlib import Path

from ...._tasks.sources.c_syntax import INCLUDE, code_of, identifiers
from ...._tasks.sources.importing import write_files
from ..recipes import LIGHT_FOLDER
from ..unit import Unit
from . import operators
from .survey import LAYERS, Survey

_INCLUDE = LIGHT_FOLDER / "include"

# Headers that another stand-in serves for, each with the layer that the real one reaches.
ALIASES = {
    "ATen/Dispatch.h": ("ATen/ATen.h", 0),
    "ATen/cuda/EmptyTensor.h": ("light/empty_cuda.h", 0),
    "ATen/cuda/Exceptions.h": ("c10/cuda/CUDAException.h", 6),
    "c10/util/Exception.h": ("light/errors.h", 0),
    "c10/util/Optional.h": ("ATen/ATen.h", 0),
    "pybind11/pybind11.h": ("light/nothing.h", 2),
    "pybind11/stl.h": ("light/nothing.h", 2),
    "torch/all.h": ("torch/types.h", 2),
    "torch/torch.h": ("torch/extension.h", 2),
}

# Where the real headers include one of these, code may lean on it. Each C header is always there,
# since its names can clash with the kernel's, and `abs` means another thing without some.
_ALWAYS = """
    cassert cfloat climits cmath cstdint cstdio cstdlib cstring ctime cuda_runtime.h limits math.h
    stdio.h stdlib.h string.h unistd.h utility
"""
_ON_DEMAND = {
    "algorithm": r"(min|max)(max|_element)?|clamp|sort|stable_sort|fill|copy|find|reverse|equal"
    r"|transform|(all|any|none)_of|count|count_if|find_if|for_each|(lower|upper)_bound",
    "array": r"array",
    "functional": r"function|multiplies|plus|greater|less",
    "iostream": r"cout|cerr|endl",
    "map": r"map",
    "memory": r"(unique|shared)_ptr|make_(unique|shared)",
    "mutex": r"mutex|lock_guard|once_flag",
    "numeric": r"accumulate|iota|gcd|lcm",
    "sstream": r"o?stringstream",
    "stdexcept": r"(runtime|logic)_error|invalid_argument|out_of_range|exception",
    "string": r"(to_)?string|(runtime|logic)_error|invalid_argument|out_of_range",
    "string_view": r"string_view",
    "tuple": r"(make_)?tuple|tie",
    "unordered_map": r"unordered_map",
    "vector": r"vector|vec",
    "Python.h": r"Py[A-Z_]\w+",
    "cuda.h": r"cu[A-Z]\w+|CU[a-z_]\w+|CUDA_VERSION",
    "cublas_v2.h": r"(?i:\w*cublas\w*)|getCurrentCUDABlasHandle",
}
# `max` and `count` are everyday names, so only with `std::` are they the library's.
_ONLY_IF_QUALIFIED = {"algorithm", "functional", "map"}
_FEATURES = {
    "accessors": r"\w*[aA]ccessor\w*",
    "binding": r"PYBIND11_MODULE",
    "half": r"(?i:\w*(half|bfloat|fp16|bf16)\w*)|__(h|ld)[a-z0-9_]+(?<!__ldg)|h2?(exp|log|r?sqrt)",
}


def write(folder: Path, unit: Unit, survey: Survey) -> None:
    named = identifiers(unit.code)
    macros = _macros_reached(named, survey)
    code = "\n".join([unit.code, *(code_of(text) for each in macros for text in each.values())])
    called = set(re.findall(r"\b(\w+)\s*(?:<[\w\s:]+>\s*)?\(", code))
    excerpts = operators.excerpts(called, survey.handwritten)
    code += code_of(excerpts.definitions)
    names = identifiers(code)
    libraries = _libraries_named(code, names)
    features = {name for name, pattern in _FEATURES.items() if _any_match(pattern, names)}
    features |= libraries & survey.layers[0].libraries | excerpts.methods & operators.HANDWRITTEN
    chosen = {
        "method_declarations": excerpts.method_declarations,
        "operators": excerpts.definitions,
        "factories": excerpts.factories,
    }
    for number, (layer, reached) in enumerate(zip(survey.layers, macros, strict=True)):
        included = sorted(libraries & layer.libraries)
        chosen[f"libraries_{number}"] = "".join(f"#include <{each}>\n" for each in included)
        chosen[f"macros_{number}"] = "".join(
            f"#ifndef {name}\n#define {name}{text}\n#endif\n" for name, text in reached.items()
        )
    chosen["libraries_0"] += "".join(
        f"#define LIGHT_HAS_{each}\n" for each in sorted(features) if each.isidentifier()
    )
    shutil.copytree(_INCLUDE, folder)
    write_files({f"chosen/{name}.h": text for name, text in chosen.items()}, folder)
    write_files({name: f"#include <{other}>\n" for name, (other, _) in ALIASES.items()}, folder)
    write_files(dict.fromkeys(redundant(unit, survey), ""), folder)


def redundant(unit: Unit, survey: Survey) -> set[str]:
    """Its includes that have no stand-in and need none, since another of them has them already."""
    layers = (
        layer
        for header, layer in zip(LAYERS, survey.layers, strict=False)
        if header == LAYERS[0] or header in unit.torch_headers  # coverage insists on the first
    )
    reached = set().union(*(each.torch_headers.intersection(unit.torch_headers) for each in layers))
    reached -= {*INCLUDE.findall(_own_text())}  # an empty one would hide it from the light headers
    return {
        each for each in reached if layer_reached(each) is None and not (_INCLUDE / each).exists()
    }


def layer_reached(header: str) -> int | None:
    """None if it has no stand-in."""
    if header in ALIASES:
        return ALIASES[header][1]
    return LAYERS.index(header) if header in LAYERS else None


def _macros_reached(names: set[str], survey: Survey) -> list[dict[str, str]]:
    """For each layer, the real macros that are named, or that those expand to."""
    reached: list[dict[str, str]] = [{} for _ in survey.layers]
    seen = set(_own_macros())
    while names := names - seen:
        seen |= names
        found = [
            {name: each.macros[name] for name in names & each.macros.keys()}
            for each in survey.layers
        ]
        for kept, new in zip(reached, found, strict=True):
            kept |= new
        names = identifiers(" ".join(text for each in found for text in each.values()))
    return reached


@functools.cache
def _own_text() -> str:
    return "".join(path.read_text() for path in _INCLUDE.rglob("*.h"))


@functools.cache
def _own_macros() -> set[str]:
    return set(re.findall(r"^#define (\w+)", _own_text(), re.MULTILINE))


def _libraries_named(code: str, names: set[str]) -> set[str]:
    is_open = re.search(r"using\s+namespace\s+std\b", code)
    qualified = names if is_open else set(re.findall(r"std\s*::\s*(\w+)", code))
    return {*_ALWAYS.split()} | {
        header
        for header, pattern in _ON_DEMAND.items()
        if _any_match(pattern, qualified if header in _ONLY_IF_QUALIFIED else names)
    }


def _any_match(pattern: str, names: set[str]) -> bool:
    return any(map(re.compile(pattern).fullmatch, names))
