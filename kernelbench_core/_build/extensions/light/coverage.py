"""Whether the light headers can speak for the real ones: before compiling, and after an error.

Every doubt goes to the full build, which is slow but has the last word.
"""

import re
from pathlib import Path

from ...compiler_errors import CompilerMessage, read_errors
from ..unit import Unit
from .headers import layer_reached, redundant
from .operators import header_of
from .survey import Layer, Survey

_WHOLE_OF_ATEN = {
    "ATen/ATen.h",
    "torch/types.h",
    "torch/extension.h",
    "torch/torch.h",
    "torch/all.h",
}
# Light enough as they are.
_USED_AS_THEY_ARE = {"c10/macros/Macros.h", "c10/util/BFloat16.h", "c10/util/Half.h"}
_SETTINGS = ("_GLIBCXX", "AT_", "C10_", "PYBIND", "Py_", "TORCH_")
_RISKY_FLAG = re.compile(r"-Werror|-fno-(exceptions|rtti)|^--?(pre-)?include\b|-fshort-|-fpack-")

_QUOTED = r"""["'](\w+)["']"""
_UNKNOWN_NAME = re.compile(
    rf"identifier {_QUOTED} is undefined$|undeclared identifier {_QUOTED}"
    rf"|^{_QUOTED} (?:was not declared in this scope|does not name a type|has not been declared)"
)
_UNKNOWN_MEMBER = re.compile(rf"no member (?:named )?{_QUOTED}|^{_QUOTED} is not a member of")
_MAY_BE_A_GAP = re.compile(
    r"\b(at|c10|caffe2|py|pybind11|torch|kernelbench_light)::|std::(?!min\b|max\b)|Tensor|LIGHT_"
    r"""|incomplete|["']::["']|template|(?<!already been )declared|name a type"""
    r"|global scope|namespace|ambiguous|forbids declaration|expected (class-name|type-specifier)"
)
# Where a missing type or overload could show as a syntax error, or a wrong count of arguments.
_LEANS_ON_HEADERS = re.compile(
    r"\b(at|c10|py|pybind11|std|torch)::(?!(Tensor|min|max)\b)|\.(dtype\s*<|def\b)|\bcatch\b"
)
# The real headers declare these under some flags, which the survey is taken without. But they can
# add nothing where the kernel includes the same header itself.
_BY_FLAGS = {"omp_": r"omp\.h", **dict.fromkeys(("_mm", "__m"), r"(imm|x86)intrin\.h")}
_OF_INTRINSICS = re.compile(r"(intrin|arm_neon|arm_sve)\.h$")  # such as one that this CPU lacks
_MISSING_FILE = re.compile(r"^(?!ATen/|THC/|c10/|pybind11/|torch/)\S+: No such file")
# Two common mistakes that name torch's types, but that its real headers refuse too.
_SECOND_MODULE = re.compile(r"redefinition of .*\b(PyInit|pybind11_init)_")
_DISPATCH_ON_TYPE = re.compile(r'from "(const )?at::DeprecatedTypeProperties" to "c10::ScalarType"')
_FUNCTION_OF_TENSORS = re.compile(r"[\w>&]\s+(\w+)\s*\([^()]*\bTensor\b")


class NotCovered(Exception):
    """The full build is needed. The text says why, to follow "because"."""


def require_covered(unit: Unit, survey: Survey) -> None:
    harmless = _USED_AS_THEY_ARE | redundant(unit, survey)
    for header in unit.torch_headers:
        layer = 0 if header in harmless else layer_reached(header)
        if layer is None or layer >= len(survey.layers):
            raise NotCovered(f"it includes {header}")
    if unit.torch_headers and _WHOLE_OF_ATEN.isdisjoint(unit.torch_headers):
        raise NotCovered(f"it includes {unit.torch_headers[0]} without torch/extension.h")
    if found := re.search(r"(using\s+namespace|namespace)\s+(at|c10|pybind11|torch)\b", unit.code):
        raise NotCovered(
            f"it has `{found[1]} {found[2]}`, where its names could clash with torch's"
        )
    for macro in sorted(unit.early_macros):
        is_torchs_own = macro.startswith(("__CUDA_NO_", "TORCH_EXTENSION_NAME", "TORCH_API_INC"))
        if not is_torchs_own and (macro.startswith(_SETTINGS) or _is_used(macro, unit, survey)):
            raise NotCovered(f"it defines {macro} before a header of torch's that may read it")
    for name in sorted(survey.handwritten.intersection(_FUNCTION_OF_TENSORS.findall(unit.code))):
        if header_of(name):  # a call finds torch's too, through its arguments
            raise NotCovered(f"its own function {name} has the name of one of torch's")
    for flag in filter(_RISKY_FLAG.search, unit.flags):
        raise NotCovered(f"of the flag {flag}")
    standards = re.findall(r"-std[= ](?:c|gnu)\+\+(\d\d)", " ".join(unit.flags))
    if standards and int(standards[-1]) < survey.standard:
        raise NotCovered(f"torch's headers are written for C++{survey.standard}")


def require_own_errors(output: str, unit: Unit, survey: Survey) -> str:
    """The part of a failed compilation's output that a full build would print too."""
    errors = read_errors(output)
    if not errors:  # ptxas and nvcc's driver name no line
        if _MAY_BE_A_GAP.search(output):
            raise NotCovered("its light build failed")
        return output
    doubtful = [each for each in errors if not _is_own(each, unit, survey)]
    if not doubtful:
        return output
    # One mistake can show as several errors on a line, and the telling one may not be first.
    first = next(each for each in errors if each.place == doubtful[0].place)
    if first is errors[0]:
        raise NotCovered(f"the light headers lack something ({doubtful[0].text[:150]})")
    return output[: first.offset]


def _is_own(error: CompilerMessage, unit: Unit, survey: Survey) -> bool:
    if _OF_INTRINSICS.search(error.file):
        return True
    if Path(error.file).resolve() not in unit.files:
        return False
    if _MISSING_FILE.search(error.text) or _SECOND_MODULE.search(error.text):
        return True
    line = error.source_line()
    if _DISPATCH_ON_TYPE.search(error.text) and "AT_DISPATCH_" in line:
        return True
    if found := _UNKNOWN_MEMBER.search(error.text):
        return not _is_used(found[found.lastindex or 0], unit, survey)
    if found := _UNKNOWN_NAME.search(error.text):
        name = found[found.lastindex or 0]
        for prefix, header in _BY_FLAGS.items():
            if name.startswith(prefix):
                return bool(re.search(rf"#include <{header}>", unit.text))
        # A call is also looked up in the namespaces of its arguments.
        if re.search(rf"\b{name}\s*\(", line) or re.search(r"\busing\s+namespace\b", unit.code):
            return not _is_used(name, unit, survey)
        return not any(name in each.global_names for each in _layers_of(unit, survey))
    return not (_MAY_BE_A_GAP.search(error.text + error.detail) or _LEANS_ON_HEADERS.search(line))


def _is_used(name: str, unit: Unit, survey: Survey) -> bool:
    """Whether the real headers have it, in any sense."""
    return any(name in each.names for each in _layers_of(unit, survey))


def _layers_of(unit: Unit, survey: Survey) -> list[Layer]:
    reached = [layer_reached(each) or 0 for each in unit.torch_headers]
    return survey.layers[: max(reached, default=len(survey.layers)) + 1]
