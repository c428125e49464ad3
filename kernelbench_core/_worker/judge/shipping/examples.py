"""Inputs for a package's own tests. Large tensors are kept as their statistics, to be drawn."""

import io
from collections.abc import Sequence
from typing import Any

import torch

from ...._device.tensors.values import extremes, sample
from ...._shipping.runtime.examples import drawn
from ...._shipping.runtime.guards import span_of

# The largest tensor to keep as it is. The next is tried if the kernel fails on what was drawn, as
# it may where a table of positions has lost its structure.
KEPT_BYTES = (64 << 10, 1 << 20, 16 << 20)
_KEPT_INDEX_BYTES = 1 << 20
_HALF_TOLERANCE, _TOLERANCE = 0.05, 0.01
_MARGIN = 4  # over the error that was measured on other values


def as_drawn(kept_bytes: int, block: torch.Tensor) -> torch.Tensor:
    """Like what the tests will have in its place."""
    if isinstance(kept := _kept(block, kept_bytes), torch.Tensor):
        return block
    return drawn(kept, block.device)


def example_of(leaves: Sequence[Any], error: float | None, kept_bytes: int) -> bytes:
    """With no `error`, the task's own check decides, so the tests compare with no reference."""
    tensors = list(filter(torch.is_tensor, leaves))
    is_half = any(each.is_floating_point() and each.itemsize < 4 for each in tensors)
    example = {
        "leaves": [
            (_kept(span_of(each.detach()), kept_bytes), [*each.shape], [*each.stride()])
            if torch.is_tensor(each)
            else each
            for each in leaves
        ],
        "tolerance": max(_HALF_TOLERANCE if is_half else _TOLERANCE, _MARGIN * (error or 0)),
        "has_one_answer": error is not None,
    }
    torch.save(example, file := io.BytesIO())
    return file.getvalue()


def _kept(flat: torch.Tensor, kept_bytes: int) -> torch.Tensor | dict[str, Any]:
    is_float = flat.is_floating_point() or flat.is_complex()
    if flat.nbytes <= max(kept_bytes, 0 if is_float else _KEPT_INDEX_BYTES):
        return flat.to("cpu", copy=True)
    values = sample(flat)
    values = (values.real if values.is_complex() else values).double().nan_to_num(0, 0, 0)
    low, high = extremes(values)
    statistics = {"mean": float(values.mean()), "std": float(values.std())}
    return {"length": len(flat), "dtype": flat.dtype, "low": low, "high": high, **statistics}
