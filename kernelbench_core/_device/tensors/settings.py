"""The seeds and the precision that every process must share for their results to agree."""

import random

import numpy as np
import torch

from ..current import device
from ..interface import Device

_CASTS = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.half, "bf16": torch.bfloat16}


def generator_states(of: Device) -> list[bytes]:
    return [each.get_state().numpy().tobytes() for each in of.generators()]


def seed_generators(seed: int) -> None:
    """Like `torch.manual_seed`, which is too slow to call before every sample."""
    random.seed(seed)
    np.random.seed(seed)
    for generator in device().generators():
        generator.manual_seed(seed)


def private_generator(seed: int) -> torch.Generator:
    """For values that must not disturb, or be told from, the generators that both sides share."""
    return torch.Generator(device().place).manual_seed(seed)


def seed_for_import() -> None:
    """Random values drawn at the top level of a file must be the same in every process."""
    seed_generators(0)


def set_precision(dtype: str) -> torch.dtype | None:
    """Apply a `dtype` argument's TF32 settings. Returns what floats are cast to, if anything."""
    # Unless asked otherwise, torch allows TF32 in convolutions but not in matrix products.
    torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
    torch.backends.cudnn.allow_tf32 = dtype != "fp32"
    return _CASTS.get(dtype)
