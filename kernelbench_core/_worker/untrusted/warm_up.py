"""What a runner does on a GPU before anyone waits for it."""

import importlib

import torch

from ..._build import languages
from ..._device.current import device
from ..._device.tensors.outputs import probe
from ..._device.tensors.tiles import same_bits
from .padding import RedZones


def warm_up_runner() -> None:
    """Pay for the context, CUPTI, Triton's start and the kernels that checking launches."""
    with (zones := RedZones()):
        values = torch.zeros(64, 64, device=device().place)
    zones.stray_write()
    same_bits(probe(values), probe(values))
    device().warm_up(timers=True)
    languages.warm_up()
    importlib.invalidate_caches()  # a fork's first write to each page of the zygote's is slow
