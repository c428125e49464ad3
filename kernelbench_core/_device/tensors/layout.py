"""Where tensors lie in a shared buffer."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch

from ..interface import RED_ZONE_BYTES, SharedBuffer, round_up
from .bundle import View

_ALIGNMENT_BYTES = 512  # what torch's CUDA allocator gives, so kernels may rely on it


@dataclass(frozen=True)
class Slot:
    offset_bytes: int
    shape: torch.Size
    dtype: torch.dtype

    @property
    def size_bytes(self) -> int:
        return self.shape.numel() * self.dtype.itemsize

    def within(self, buffer: SharedBuffer, start_bytes: int) -> torch.Tensor:
        flat = buffer.tensor(start_bytes + self.offset_bytes, self.shape.numel(), self.dtype)
        return flat.view(self.shape)


@dataclass(frozen=True)
class Layout:
    """Slots for a bundle's blocks, with its views; or, with no views, for outputs."""

    slots: tuple[Slot, ...]
    size_bytes: int
    views: tuple[View, ...] = ()

    @classmethod
    def for_tensors(cls, tensors: Iterable[torch.Tensor], views: tuple[View, ...] = ()) -> "Layout":
        """A bundle's blocks have red zones between them."""
        margin_bytes = RED_ZONE_BYTES if views else 0
        slots, offset_bytes = [], margin_bytes
        for tensor in tensors:
            slots.append(Slot(offset_bytes, tensor.shape, tensor.dtype))
            offset_bytes += round_up(tensor.nbytes, _ALIGNMENT_BYTES) + margin_bytes
        return cls(tuple(slots), offset_bytes, views)

    def tensors(self, buffer: SharedBuffer, start_bytes: int = 0) -> list[torch.Tensor]:
        return [slot.within(buffer, start_bytes) for slot in self.slots]

    def red_zones(self, buffer: SharedBuffer) -> list[torch.Tensor]:
        """The bytes before each slot, and those after the last."""
        starts = [0, *(each.offset_bytes + each.size_bytes for each in self.slots)]
        ends = [*(each.offset_bytes for each in self.slots), self.size_bytes]
        whole = buffer.tensor(0, self.size_bytes, torch.uint8)
        return [whole[start:end] for start, end in zip(starts, ends, strict=True)]

    @cached_property
    def encoded(self) -> bytes:
        return pickle.dumps(self)

    @staticmethod
    def decode(encoded: bytes) -> "Layout":
        layout: Layout = pickle.loads(encoded)
        return layout
