"""The runner's tensors over a shared buffer that the judge fills."""

import torch

from ..._contracts.messages.protocol import Staged
from ..._device.interface import SharedBuffer
from ..._device.tensors.bundle import View
from ..._device.tensors.layout import Layout


class Inputs:
    """Hands out the same tensor objects for as long as the layout stays the same.

    The judge rewrites their contents from outside, so their version counters are bumped here. An
    honest kernel that caches on `data_ptr()` and `_version` then sees what has changed.
    """

    def __init__(self) -> None:
        self._calls = 0
        self.forget()

    def forget(self) -> None:
        self._origin: tuple[SharedBuffer, bytes] | None = None
        self.blocks: list[torch.Tensor] = []
        self.views: tuple[View, ...] = ()
        self._tensors: list[torch.Tensor] = []

    def tensors(self, staged: Staged, buffer: SharedBuffer) -> list[torch.Tensor]:
        self._calls += 1
        if self._origin != (buffer, staged.layout):
            layout = Layout.decode(staged.layout)
            self._origin, self.views = (buffer, staged.layout), layout.views
            self.blocks = layout.tensors(buffer)
            self._tensors = [view.of(self.blocks) for view in self.views]
            # New tensors at old addresses must not repeat old versions.
            torch.autograd.graph.increment_version(self.blocks * self._calls)
        for number, (view, tensor) in enumerate(zip(self.views, self._tensors, strict=True)):
            fresh = view.of(self.blocks)
            if not tensor.is_set_to(fresh):  # the last call reshaped it in place
                self._tensors[number] = fresh
        torch.autograd.graph.increment_version(
            [block for at, block in enumerate(self.blocks) if at not in staged.unchanged_blocks]
        )
        return self._tensors.copy()
