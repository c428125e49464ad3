"""A kernel that is C-family source, with no Python file to build it."""

import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._tasks.sources.importing import Checkout
from ..native_plan import CUTLASS_HEADERS, customary, plan_for


def load(checkout: Checkout) -> ModuleType:
    """A module that holds the functions which the sources export."""
    plan = plan_for(checkout.source)
    folders = [str(checkout.root), *plan.options.get("extra_include_paths", ())]
    if plan.uses_cutlass and (cutlass := os.getenv("CUTLASS_DIR")):
        folders += [f"{cutlass}/{each}" for each in CUTLASS_HEADERS]
    options: dict[str, Any] = plan.options | {"extra_include_paths": folders}
    checkout.path.write_text(plan.files[checkout.source.main], encoding="utf-8")
    paths = _compiled_paths([checkout.root / name for name in plan.compiled])
    if plan.ffi_exports:
        from tvm_ffi import cpp

        library = cpp.load(plan.name, sources=paths, **options)
        module = ModuleType(plan.name)
        vars(module).update({name: library[name] for name in plan.ffi_exports})
        return module
    from torch.utils import cpp_extension

    extension: ModuleType = cpp_extension.load(plan.name, paths, **options)
    return extension


def _compiled_paths(paths: list[Path]) -> list[str]:
    """Both libraries write file names into a shell command as they are, so those must be plain."""
    plain = [each.with_name(re.sub(r"[^\w.-]", "_", each.name)) for each in paths]
    for path, copy in zip(paths, plain, strict=True):
        copy.write_bytes(path.read_bytes())
    return list(map(str, plain))


def entry_of(module: ModuleType) -> str | None:
    return customary([name for name, value in vars(module).items() if callable(value)])
