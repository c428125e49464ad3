"""What code can change in torch for all that runs after it: its settings, and its functions."""

import builtins
import os
import sys
from types import ModuleType

import numpy
import torch

from ..._internals import of_torch

_PATCHABLE = (builtins, torch, torch.nn, torch.nn.functional, torch.Tensor, torch.nn.Module)


class TorchState:
    def __init__(self) -> None:
        self._settings = _settings()
        self._names = [vars(each).copy() for each in _PATCHABLE]
        self._had_dynamo = of_torch.DYNAMO in sys.modules

    def has_changed(self) -> bool:
        return self._settings is None or _settings() != self._settings or self._has_patches()

    def _has_patches(self) -> bool:
        is_dynamo_new = of_torch.DYNAMO in sys.modules and not self._had_dynamo
        excused = {"manual_seed"} if is_dynamo_new else set()  # which importing it wraps
        return any(
            before.get(name) is not value
            for namespace, before in zip(_PATCHABLE, self._names, strict=True)
            for name, value in vars(namespace).items()
            if not (name.startswith("__") or name in excused or isinstance(value, ModuleType))
        )


def _settings() -> list[object] | None:
    """Those that decide results or times. None if torch refuses to say, as for a mix of APIs."""
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    try:
        return [
            torch.get_default_dtype(),
            of_torch.count_modes(),
            torch.is_grad_enabled(),
            torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("xpu"),
            torch.is_autocast_enabled("cpu"),
            torch.are_deterministic_algorithms_enabled(),
            torch.is_anomaly_enabled(),
            (torch.get_num_threads(), os.sched_getaffinity(0)),
            sys.float_info.min / 2 == 0,  # subnormal numbers are flushed
            numpy.geterr(),
            torch.backends.mha.get_fastpath_enabled(),
            torch.get_float32_matmul_precision(),
            torch.backends.mkldnn.enabled,
            (cudnn.enabled, cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32),
            cuda.matmul.allow_fp16_reduced_precision_reduction,
            cuda.matmul.allow_bf16_reduced_precision_reduction,
            cuda.matmul.allow_fp16_accumulation,
            (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled()),
            (cuda.cudnn_sdp_enabled(), cuda.math_sdp_enabled()),
        ]
    except RuntimeError:
        return None
