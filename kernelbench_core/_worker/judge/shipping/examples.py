"""Inputs for a package's own tests. Large tensors are kept as their statistics, to be drawn."""

import io
from collections.abc import Sequence
from typing import Any

import torch

from ...._device.tensors.values import extremes, sample
from ...._shipping.runtime.examples import drawn
from ...._shipping.runtime.guards import span_of

_MAX_DRAWABLE_BYTES = 64 << 10
_MAX_OTHER_BYTES = 1 << 20  # indices and masks
MAX_WHOLE_BYTES = 16 << 20
_HALF_TOLERANCE, _TOLERANCE = 0.05, 0.01
_MARGIN = 4  # over the error that was measured on other values


def as_drawn(block: torch.Tensor) -> torch.Tensor:
    """Like what the tests will have in its place."""
    if isinstance(kept := _kept(block, whole=False), torch.Tensor):
        return block
    return drawn(kept, block.device)


def example_of(leaves: Sequence[Any], error: float | None, *, whole: bool) -> bytes:
    """With no `error`, the task's own check decides, so the tests compare with no reference."""
    tensors = list(filter(torch.is_tensor, leaves))
    is_half = any(each.is_floating_point() and each.itemsize < 4 for each in tensors)
    example = {
        "leaves": [
            (_kept(span_of(each.detach()), whole=whole), [*each.shape], [*each.stride()])
            if torch.is_tensor(each)
            else each
            for each in leaves
        ],
        "tolerance": max(_HALF_TOLERANCE if is_half else _TOLERANCE, _MARGIN * (error or 0)),
        "has_one_answer": error is not None,
    }
    torch.save(example, file := io.BytesIO())
    return file.getvalue()


def _kept(flat: torch.Tensor, *, whole: bool) -> torch.Tensor | dict[str, Any]:
    is_float = flat.is_floating_point() or flat.is_complex()
    if whole or flat.nbytes <= (_MAX_DRAWABLE_BYTES if is_float else _MAX_OTHER_BYTES):
        return flat.to("cpu", copy=True)
    values = sample(flat)
    values = (values.real if values.is_complex() else values).double().nan_to_num(0, 0, 0)
    low, high = extremes(values)
    statistics = {"mean": float(values.mean()), "std": float(values.std())}
    return {"length": len(flat), "dtype": flat.dtype, "low": low, "high": high, **statistics}
