"""Reading the inputs that the package's tests run on."""

from collections.abc import Sequence
from typing import Any

import torch


def leaves_of(kept: Sequence[Any], device: torch.device) -> list[Any]:
    def tensor(values: Any, shape: list[int], strides: list[int]) -> torch.Tensor:
        flat = values.to(device, copy=True) if torch.is_tensor(values) else drawn(values, device)
        return flat.as_strided(shape, strides)

    return [tensor(*each) if isinstance(each, tuple) else each for each in kept]


def drawn(like: dict[str, Any], device: torch.device) -> torch.Tensor:
    """In the place of a tensor that was too large to keep."""
    shape, dtype = (like["length"],), like["dtype"]
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.randint(int(like["low"]), int(like["high"]) + 1, shape, device=device).to(
            dtype
        )
    values = torch.randn(shape, device=device).mul_(like["std"]).add_(like["mean"])
    return values.clamp_(like["low"], like["high"]).to(dtype)
