"""What a task in any format may say about its reference's arguments, like `KEEP_RANGE = ["p"]`."""

from collections.abc import Callable, Mapping
from typing import Any

from .._models.errors import suggest


def declarations(names: Mapping[str, Any], arguments: Callable[[], list[str]]) -> dict[str, Any]:
    """Fields of `Problem`. `arguments` is called only if needed: a builtin has no signature."""

    def positions(declaration: str) -> frozenset[int]:
        declared = names.get(declaration) or ()
        declared = [declared] if isinstance(declared, str) else declared
        for name in declared:
            if name not in arguments():
                raise ValueError(
                    f"{declaration} names {name!r}, which is not an argument of reference. "
                    + suggest(str(name), arguments())
                )
        return frozenset(arguments().index(name) for name in declared)

    backward = names.get("BACKWARD")
    return {
        "in_place": positions("INPLACE"),
        "constant": positions("CONSTANT"),
        "keep_range": positions("KEEP_RANGE"),
        "differentiable": frozenset() if backward is True else positions("BACKWARD"),
        "backward": bool(backward),
    }
