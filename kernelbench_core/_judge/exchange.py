"""The judge's side of the buffers that it shares with runners."""

import contextlib
from collections.abc import Iterable, Iterator

import torch

from .._tensors import buffers
from .._tensors.bundle import Bundle
from .._tensors.device import POISON_BYTE, device, has_gpu, synchronize
from .._tensors.layout import Layout
from .._workers.protocol import BufferName, Staged


class Exchange:
    def __init__(self) -> None:
        self.buffers: dict[BufferName, buffers.SharedBuffer] = {}
        self._staged: dict[BufferName, tuple[Layout, list[torch.Tensor]]] = {}
        self._cache_filler: torch.Tensor | None = None

    @property
    def staged_inputs(self) -> list[torch.Tensor]:
        return self._staged["inputs"][1]

    def stage(
        self,
        bundle: Bundle,
        into: BufferName = "inputs",
        *,
        unchanged: Iterable[int] = (),
        cold: bool = False,
    ) -> Staged:
        """Put `bundle` in a buffer, undoing whatever the last call did there."""
        layout = Layout.for_tensors(bundle.blocks, bundle.views)
        if into not in self._staged or self._staged[into][0] != layout:
            self._staged.pop(into, None)
            self._staged[into] = layout, layout.tensors(self._fit(into, layout))
        for shared, block in zip(self._staged[into][1], bundle.blocks, strict=True):
            shared.copy_(block)
        if cold and has_gpu():
            self._evict_l2()
        synchronize()
        return Staged(
            layout=layout.encode(),
            skeletons=bundle.skeletons,
            unchanged_blocks=set(unchanged),
        )

    @contextlib.contextmanager
    def outputs(self, like: Iterable[torch.Tensor]) -> Iterator[tuple[Layout, list[torch.Tensor]]]:
        """Room for one runner's outputs. It is wiped afterwards, so that no rival can copy them."""
        layout = Layout.for_tensors(like)
        buffer = self._fit("outputs", layout)
        try:
            yield layout, layout.tensors(buffer)
        finally:
            buffer.tensor(0, layout.size_bytes, torch.uint8).fill_(POISON_BYTE)
            synchronize()

    def _fit(self, name: BufferName, layout: Layout) -> buffers.SharedBuffer:
        if name not in self.buffers or self.buffers[name].size_bytes < layout.size_bytes:
            self.buffers.pop(name, None)
            self.buffers[name] = buffer = buffers.allocate(layout.size_bytes)
            buffer.tensor(0, buffer.size_bytes, torch.uint8).fill_(POISON_BYTE)
            synchronize()
        return self.buffers[name]

    def _evict_l2(self) -> None:
        # By reading: writing would leave dirty lines, and the kernel would pay to write them back.
        if self._cache_filler is None:
            l2_bytes = torch.cuda.get_device_properties(device()).L2_cache_size
            self._cache_filler = torch.zeros(3 * l2_bytes // torch.float.itemsize, device=device())
        self._cache_filler.sum()
