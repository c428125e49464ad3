"""What each GPU kernel takes: registers, shared memory and spills."""

import re

from ..._contracts.errors import shorten
from ..._contracts.job import MAX_KERNELS_NOTED
from ..._contracts.results import KernelResources
from ..._internals import of_torch

_MAX_NAME_CHARS = 100
_ENTRY = re.compile(
    r"Function properties for (?P<name>\S+)\n.*?(?P<spilled>\d+) bytes spill stores.*\n"
    r".*Used (?P<registers>\d+) registers(?:.*?(?P<shared>\d+) bytes smem)?"
)
_SERIAL_WGMMA = re.compile(
    r"instructions are serialized due to (.{1,300}?) (?:in|for) (?:the )?function '(\S+)'"
)


def from_ptxas(log: str) -> list[KernelResources]:
    serial = {name: reason for reason, name in _SERIAL_WGMMA.findall(log)}
    return [
        KernelResources(
            name=short_name(demangled(each["name"])),
            registers=int(each["registers"]),
            shared_bytes=int(each["shared"] or 0),
            spill_bytes=int(each["spilled"]),
            serial_wgmma=serial.get(each["name"]),
        )
        for each in _ENTRY.finditer(log)
    ][:MAX_KERNELS_NOTED]


def from_trace(
    signature: str, figures: dict[str, str], built: list[KernelResources]
) -> KernelResources | None:
    """A launch's figures, in any language. Only its compiler knows of spills and `wgmma`."""
    if "registers per thread" not in figures:
        return None
    launched = KernelResources(
        name=short_name(signature),
        registers=int(figures["registers per thread"]),
        shared_bytes=int(figures.get("shared memory", 0)),
    )
    # An autotuner builds many of one name.
    named = [each for each in built if each.name == launched.name]
    alike = [each for each in named if each.registers == launched.registers] or named
    spills = {each.spill_bytes for each in alike}
    launched.spill_bytes = spills.pop() if len(spills) == 1 else None
    reasons = {each.serial_wgmma for each in alike}
    launched.serial_wgmma = reasons.pop() if len(reasons) == 1 else None
    return launched


def demangled(symbol: str) -> str:
    return of_torch.demangle(symbol) if symbol.startswith("_Z") else symbol


def short_name(signature: str) -> str:
    """`scale<float>` for `void (anonymous namespace)::scale<float>(float*, int)`."""
    name = signature.replace("(anonymous namespace)::", "").removeprefix("void ")
    return shorten(re.sub(r"\((?:[^()]|\([^()]*\))*\)$", "", name), _MAX_NAME_CHARS)
