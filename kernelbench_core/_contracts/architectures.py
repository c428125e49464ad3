"""What an architecture's name says of a GPU: NVIDIA's `sm_90`, AMD's `gfx942`, or `xpu`."""

import re

INTEL = "xpu"

_NVIDIA = re.compile(r"sm_([1-9]\d?)(\d)a?")
_FIRST_WITH_OWN_FEATURES = (9, 0)
_FIRST_WITH_BF16_AND_TF32 = (8, 0)
_FIRST_WITH_FP8 = (8, 9)
_AMD_WITH_TF32 = ("gfx94", "gfx95", "gfx125")

# The most shared memory that a block can have. AMD's are the targets of every supported Triton.
_AMD_SHARED_KIB = {
    **dict.fromkeys(("gfx908", "gfx90a", "gfx942"), 64),
    "gfx950": 160,
    **{f"gfx11{family}{chip}": 64 for family in (0, 5) for chip in range(4)},
    **dict.fromkeys(("gfx1200", "gfx1201"), 64),
    "gfx1250": 320,
}
_SHARED_KIB = {
    **dict.fromkeys(("sm_70", "sm_72"), 96),
    "sm_75": 64,
    **dict.fromkeys(("sm_80", "sm_87"), 163),
    **dict.fromkeys(("sm_86", "sm_89", "sm_120", "sm_121"), 99),
    **dict.fromkeys(("sm_90", "sm_100", "sm_103", "sm_110"), 227),
    **_AMD_SHARED_KIB,
}


def target_named(text: str) -> str:
    """ROCm's tools add features to a name, as in gfx942:sramecc+:xnack-. Raises `ValueError`."""
    arch = text.partition(":")[0].lower()
    if capability_of(arch) or arch in _AMD_SHARED_KIB:
        return arch
    if is_amd(arch):
        raise ValueError(f"AMD's targets are {', '.join(_AMD_SHARED_KIB)}")
    raise ValueError("name one of NVIDIA's, like sm_90, or one of AMD's, like gfx942")


def capability_of(arch: str) -> tuple[int, int] | None:
    """None unless it is NVIDIA's."""
    found = _NVIDIA.fullmatch(arch)
    return (int(found[1]), int(found[2])) if found else None


def is_amd(arch: str) -> bool:
    return arch.startswith("gfx")


def is_before(arch: str, capability: tuple[int, int]) -> bool:
    """Whether it is NVIDIA's, and older than that."""
    return (capability_of(arch) or capability) < capability


def with_own_features(arch: str) -> str:
    """With those that no other architecture has, like `wgmma` on sm_90a."""
    if not (capability := capability_of(arch)):
        return arch
    return arch.removesuffix("a") + "a" * (capability >= _FIRST_WITH_OWN_FEATURES)


def as_torch_lists_it(arch: str) -> str:
    """Like 9.0a, for TORCH_CUDA_ARCH_LIST."""
    return re.sub(r"sm_(\d+)(\d)", r"\1.\2", with_own_features(arch))


def max_shared_bytes(arch: str) -> int | None:
    kib = _SHARED_KIB.get(arch if is_amd(arch) else arch.removesuffix("a"))
    return kib and kib << 10


def lacks(arch: str, precision: str) -> bool:
    """Whether it has no units for that. Libraries may then work in another, and not say so."""
    if precision == "tf32" and is_amd(arch):
        return not arch.startswith(_AMD_WITH_TF32)
    if precision == "fp8":  # other vendors' formats and libraries differ from chip to chip
        return not capability_of(arch) or is_before(arch, _FIRST_WITH_FP8)
    return precision in ("bf16", "tf32") and is_before(arch, _FIRST_WITH_BF16_AND_TF32)
