"""The judge's side of the two buffers that it shares with runners."""

from collections.abc import Iterable

import torch

from .._tensors import buffers
from .._tensors.bundle import Bundle
from .._tensors.device import device, has_gpu, synchronize
from .._tensors.layout import Layout
from .._workers.protocol import BufferName, Staged

_POISON_BYTE = 0xFF  # NaN in every floating type


class Exchange:
    def __init__(self) -> None:
        self.buffers: dict[BufferName, buffers.SharedBuffer] = {}
        self.staged_blocks: list[torch.Tensor] = []
        self._staged_at: Layout | None = None
        self._cache_filler: torch.Tensor | None = None

    def stage(self, bundle: Bundle, *, unchanged: Iterable[int] = (), cold: bool = False) -> Staged:
        """Put `bundle` in the inputs buffer, undoing whatever the last call did there."""
        layout = Layout.for_tensors(bundle.blocks, bundle.views)
        if layout != self._staged_at:
            self.staged_blocks, self._staged_at = [], None
            self.staged_blocks = layout.tensors(self._fit("inputs", layout))
            self._staged_at = layout
        for shared, block in zip(self.staged_blocks, bundle.blocks, strict=True):
            shared.copy_(block)
        if cold and has_gpu():
            self._evict_l2()
        synchronize()
        return Staged(
            layout=layout.encode(),
            skeletons=bundle.skeletons,
            unchanged_blocks=set(unchanged),
        )

    def poisoned_outputs(self, like: Iterable[torch.Tensor]) -> tuple[Layout, list[torch.Tensor]]:
        """Room for outputs, holding nothing of what an earlier runner put there."""
        layout = Layout.for_tensors(like)
        buffer = self._fit("outputs", layout)
        buffer.tensor(0, layout.size_bytes, torch.uint8).fill_(_POISON_BYTE)
        synchronize()
        return layout, layout.tensors(buffer)

    def _fit(self, name: BufferName, layout: Layout) -> buffers.SharedBuffer:
        if name not in self.buffers or self.buffers[name].size_bytes < layout.size_bytes:
            self.buffers.pop(name, None)
            self.buffers[name] = buffers.allocate(layout.size_bytes)
        return self.buffers[name]

    def _evict_l2(self) -> None:
        # By reading: writing would leave dirty lines, and the kernel would pay to write them back.
        if self._cache_filler is None:
            l2_bytes = torch.cuda.get_device_properties(device()).L2_cache_size
            self._cache_filler = torch.zeros(3 * l2_bytes // torch.float.itemsize, device=device())
        self._cache_filler.sum()
