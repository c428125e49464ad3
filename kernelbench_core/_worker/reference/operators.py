"""Which of torch's primitive operators branch, round, choose, multiply matrices, or are exact."""

from typing import Any, TypeGuard

import torch

from ..._contracts.architectures import lacks
from ..._device.current import device
from ..._device.tensors.dispatch import Operation

COMPARISONS = {"eq", "ne", "gt", "ge", "lt", "le"}
# Their result jumps where the operand meets a threshold.
JUMPS = COMPARISONS | {"threshold", "hardshrink", "sign", "sgn", "heaviside", "signbit"}
SEARCHES = {"bucketize", "searchsorted", "histc"}
ROUNDINGS = {"round", "floor", "ceil", "trunc"}
# They return indices along a dimension, and may choose among equal values.
CHOICES = {"topk", "sort", "argmax", "argmin", "max", "min", "kthvalue", "median"}
WINDOWED_CHOICES = {  # with the number of last dimensions that an index runs over
    **dict.fromkeys(("cummax", "cummin"), 0),
    **dict.fromkeys(("max_pool2d_with_indices", "adaptive_max_pool2d"), 2),
    **dict.fromkeys(("max_pool3d_with_indices", "adaptive_max_pool3d"), 3),
}
SOFTMAXES = {"_softmax", "_log_softmax", "_safe_softmax", "logsumexp"}
MAXIMA = {"amax", "max", "argmax", "topk", *SOFTMAXES, *WINDOWED_CHOICES}
EXPONENTIALS = {
    *("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "sigmoid", "log_sigmoid_forward"),
    *("silu", "gelu", "mish", "elu", "celu", "glu", "softplus", "binary_cross_entropy_with_logits"),
    *(*SOFTMAXES, "logcumsumexp", "logaddexp"),
}
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "_addmm_activation"}
_PRODUCTS |= {"convolution", "convolution_backward", "_scaled_mm", "_grouped_mm", "_cudnn_rnn"}
# Given one index twice, they keep whichever value is written last.
OVERWRITES = {"index_put", "_index_put_impl", "index_copy", "scatter", "put", "copy"}
# On short binary fractions these do not round.
ARITHMETIC = {"add", "sub", "rsub", "mul"}

# Beyond 88.7 float32's exp overflows, and a softmax's operand lies on both sides of its mean.
_EXPONENT_RANGE = 128.0
_MAX_EPSILON = 1e-3
_EPSILON_REACH = 32  # an operand of that many times an epsilon is still moved 3% by it
_BOUNDS = {  # the arguments that hold thresholds
    **dict.fromkeys((*COMPARISONS, "maximum", "minimum", "fmax", "fmin"), ("other",)),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), ("min", "max")),
    "hardtanh": ("min_val", "max_val"),
    "threshold": ("threshold",),
}
_SYMMETRIC_BOUNDS = {"hardshrink": "lambd", "softshrink": "lambd"}
_DIFFERENCE_BOUNDS = {"smooth_l1_loss": "beta", "huber_loss": "delta"}
_FIXED_BOUNDS = {
    **dict.fromkeys(EXPONENTIALS, (-_EXPONENT_RANGE, _EXPONENT_RANGE)),
    **dict.fromkeys(("hardswish", "hardsigmoid"), (-3.0, 3.0)),
    **dict.fromkeys(("sign", "sgn", "heaviside", "signbit"), (0.0,)),
}
_EXACT = {
    *("clone", "_to_copy", "copy", "cat", "stack", "flip", "roll", "repeat", "_unsafe_view"),
    *("index", "index_select", "index_put", "gather", "scatter", "embedding", "constant_pad_nd"),
    *("where", "masked_fill", "masked_select", "tril", "triu", "nonzero", "_local_scalar_dense"),
    *("abs", "neg", "relu", "amax", "amin", "aminmax", "isnan", "any", "all", "_unique2"),
    *(*JUMPS, *SEARCHES, *ROUNDINGS, *CHOICES, *WINDOWED_CHOICES, *_BOUNDS),
}


def thresholds_of(operation: Operation) -> tuple[Any, list[Any]] | None:
    """The operand, and the numbers or tensors at which the result takes another course."""
    name = operation.name
    if name in _FIXED_BOUNDS:
        return operation.positional[0], list(_FIXED_BOUNDS[name])
    if name in _BOUNDS:
        bounds = [operation.arguments.get(each) for each in _BOUNDS[name]]
        operand, bounds = operation.positional[0], [each for each in bounds if each is not None]
        if operand.numel() == 1 and len(bounds) == 1 and torch.is_tensor(bounds[0]):
            return bounds[0], [operand]
        return operand, bounds
    if name == "add" and _is_epsilon(epsilon := operation.arguments.get("other")):
        return operation.positional[0], [_EPSILON_REACH * epsilon]
    if name in _SYMMETRIC_BOUNDS:
        bound = operation.arguments[_SYMMETRIC_BOUNDS[name]]
        return operation.positional[0], [-bound, bound]
    if name in _DIFFERENCE_BOUNDS:
        bound = operation.arguments[_DIFFERENCE_BOUNDS[name]]
        return operation.positional[0] - operation.positional[1], [-bound, bound]
    return None


def _is_epsilon(term: Any) -> TypeGuard[float]:
    return isinstance(term, float) and 0 < term <= _MAX_EPSILON


def is_attention(name: str) -> bool:
    """Fused, so that its scores and their exponentials cannot be seen."""
    return "attention" in name or name.startswith("_transformer")


def is_norm(name: str) -> bool:
    """Or the root with which one is written out."""
    return "_norm" in name or name in ("rsqrt", "sqrt", "std", "std_mean")


def is_power_of_a_half(operation: Operation) -> bool:
    exponent = operation.arguments.get("exponent") if operation.name == "pow" else None
    return isinstance(exponent, float) and abs(exponent) == 0.5


def may_use_tf32(name: str) -> bool:
    """In that product. torch's settings allow it even on a GPU that has none."""
    settings = torch.backends.cudnn if "conv" in name else torch.backends.cuda.matmul
    return bool(settings.allow_tf32) and not (
        (gpu := device().describe()) and lacks(gpu.arch, "tf32")
    )


def is_product(name: str) -> bool:
    return name in _PRODUCTS or is_attention(name)


def is_exact(operation: Operation) -> bool:
    return operation.name in _EXACT or operation.reads_only_shapes or operation.operator.is_view


def is_discrete(dtype: torch.dtype) -> bool:
    """A step between two 8-bit floats is too large to be called noise."""
    return not dtype.is_complex and (not dtype.is_floating_point or dtype.itemsize == 1)
