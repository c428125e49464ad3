"""Advice in the terms of the language and the device that ran."""

from dataclasses import dataclass, replace

from .architectures import is_amd, lacks
from .job import Source


@dataclass(frozen=True)
class Advice:
    """Whole sentences, but for `padding`, which ends a list of things to look for."""

    speed: str  # where no roofline says more
    arithmetic: str  # where that is the limit
    tail: str
    unwritten: str
    padding: str
    rounding: str  # for an error of TF32's size
    first_call: str = "Look for a race, or for state that is read before it is set."


_PYTORCH = Advice(
    speed="PyTorch makes a pass over memory for each operator. Use fewer of them, or fuse them in "
    "a C++ kernel.",
    arithmetic="Do less arithmetic, or do more of it as one large matrix product.",
    tail="Check how the last, partial chunk is sliced or padded.",
    unwritten="Check the slices that are assigned.",
    padding="what padding adds to a reduction (it should be 0 for a sum and -inf for a max)",
    rounding="Look for a cast to float16, or an approximated function.",
)
_PYTORCH_ON_GPU = replace(
    _PYTORCH,
    speed="PyTorch launches a kernel for each operator. Fuse them in Triton or CUDA, so that each "
    "input is read once.",
    rounding="Look for allow_tf32, autocast, a cast to float16 or an approximated function, or "
    "send dtype='tf32' to allow TF32 on both sides.",
)
_CPP = replace(
    _PYTORCH,
    speed="Read each input once and in order, vectorise the inner loop, and share the outer one "
    "among threads with OpenMP.",
    tail="Handle the elements that are left after the last whole vector or block.",
    unwritten="Check the loop bounds.",
    padding="the value that a reduction starts from (0 for a sum and -inf for a max)",
    rounding="Look for -ffast-math, an approximate reciprocal or root, or a float16 value.",
)
_CUDA = Advice(
    speed="Move fewer bytes (fuse passes, read each input once), use vector loads, or try other "
    "numbers of threads in a block.",
    arithmetic="Keep the arithmetic units fed: use tensor cores, and try other tile sizes and "
    "pipeline depths.",
    tail="Round the grid up, and check the last block's bounds test and loops.",
    unwritten="Check the grid and the bounds tests.",
    padding="what idle threads add to a reduction (0 for a sum and -inf for a max)",
    rounding="Tensor cores round float32 operands to TF32: send dtype='tf32' to allow that on both "
    "sides. Otherwise look for --use_fast_math or an approximated function.",
)
_TRITON = Advice(
    speed="Move fewer bytes (fuse passes, read each input once) or try other block sizes and warp "
    "counts.",
    arithmetic="Keep the arithmetic units fed: use tensor cores, and try other tile sizes, stages "
    "and warp counts.",
    tail="Round the grid up, and check the last block's mask and loop bounds.",
    unwritten="Check the grid and masks.",
    padding="what masked-out lanes add to a reduction (`other` should be 0 for a sum and -inf for "
    "a max)",
    rounding="tl.dot uses TF32 for float32 by default: pass input_precision='ieee' or 'tf32x3', or "
    "send dtype='tf32' to allow it on both sides. With no such product, look for an approximated "
    "function.",
    first_call="If the kernel autotunes and accumulates into its output, pass reset_to_zero or "
    "restore_value to triton.autotune. Otherwise look for a race.",
)
_OTHER_GPU_LANGUAGES = ("__global__", "cutlass", "cuda.tile", "helion", "numba", "tilelang")


def launches_by_hand(source: Source | None) -> bool:
    """Then its author chose the stream and set the barriers, which Triton does by itself."""
    return any(name in _text_of(source) for name in ("__global__", "numba"))


def uses_triton(source: Source | None) -> bool:
    return all(name in _text_of(source) for name in ("triton", "jit"))


def advice_for(source: Source | None, arch: str, *, has_gpu: bool, interpreted: bool) -> Advice:
    advice = _by_language(source, has_gpu=has_gpu, interpreted=interpreted)
    # On AMD's GPUs, tl.dot uses TF32 only if it is told to.
    if (has_gpu or interpreted) and (lacks(arch, "tf32") or is_amd(arch)):
        return replace(advice, rounding=_PYTORCH.rounding)
    return advice


def _by_language(source: Source | None, *, has_gpu: bool, interpreted: bool) -> Advice:
    """Without a GPU, Triton counts only if it ran, and CUDA cannot have."""
    text = _text_of(source)
    if interpreted or (has_gpu and uses_triton(source)):
        return _TRITON
    if has_gpu:
        return _CUDA if any(name in text for name in _OTHER_GPU_LANGUAGES) else _PYTORCH_ON_GPU
    is_compiled = source and (source.is_native or "cpp_extension" in text or "tvm_ffi" in text)
    return _CPP if is_compiled else _PYTORCH


def _text_of(source: Source | None) -> str:
    return "\n".join(source.files.values()) if source else ""
