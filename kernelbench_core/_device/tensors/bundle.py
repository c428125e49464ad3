"""Arguments taken apart into flat blocks of memory, views of them, and everything else.

Working on whole storages keeps strides, offsets and aliasing intact through every copy and cast.
Pickles here travel from the judge to a runner, never the other way.
"""

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..._internals import of_torch
from .values import is_wide_float


@dataclass(frozen=True)
class View:
    argument: int
    block: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    def of(self, blocks: Sequence[torch.Tensor]) -> torch.Tensor:
        return blocks[self.block].as_strided(self.shape, self.stride, self.offset)


@dataclass(frozen=True)
class Bundle:
    skeletons: tuple[bytes, ...]  # each argument, pickled with numbers in place of its tensors
    views: tuple[View, ...]
    blocks: tuple[torch.Tensor, ...]

    @classmethod
    def pack(cls, arguments: Sequence[Any]) -> "Bundle":
        views: list[View] = []
        blocks: list[torch.Tensor] = []
        block_numbers: dict[tuple[int, torch.dtype], int] = {}
        skeletons = []
        for position, argument in enumerate(arguments):
            pickler = _Pickler(file := io.BytesIO(), first_number=len(views))
            pickler.dump(argument)
            skeletons.append(file.getvalue())
            for tensor in pickler.tensors:
                storage = tensor.untyped_storage()
                block = block_numbers.setdefault(
                    (of_torch.identity_of_storage(storage), tensor.dtype), len(blocks)
                )
                if block == len(blocks):
                    blocks.append(
                        tensor.as_strided((storage.nbytes() // tensor.itemsize,), (1,), 0)
                    )
                offset = int(tensor.storage_offset())
                views.append(View(position, block, (*tensor.shape,), tensor.stride(), offset))
        return cls(tuple(skeletons), tuple(views), tuple(blocks))

    @property
    def size_bytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def lies_like(self, other: "Bundle") -> bool:
        sizes = ([(block.shape, block.dtype) for block in each.blocks] for each in (self, other))
        return self.views == other.views and next(sizes) == next(sizes)

    def tensors(self) -> list[torch.Tensor]:
        return [view.of(self.blocks) for view in self.views]

    def unpack(self) -> list[Any]:
        return assemble(self.skeletons, self.tensors())

    def with_blocks(self, changed: Mapping[int, torch.Tensor]) -> "Bundle":
        blocks = (changed.get(number, block) for number, block in enumerate(self.blocks))
        return replace(self, blocks=tuple(blocks))

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Bundle":
        return replace(self, blocks=tuple(map(change, self.blocks)))

    def to(
        self, device: torch.device, floats: torch.dtype | None, *, keeps_float32: bool = False
    ) -> "Bundle":
        """Integers, booleans and 8-bit floats keep their types."""

        def convert(block: torch.Tensor) -> torch.Tensor:
            is_kept = not is_wide_float(block) or (keeps_float32 and block.dtype == torch.float32)
            dtype = block.dtype if is_kept else floats or block.dtype
            # Tensors made in inference mode have no version counter, and a copy has.
            return block.to(device).to(dtype, copy=block.is_inference())

        return self.map(convert)

    def blocks_of(self, arguments: frozenset[int]) -> set[int]:
        return {view.block for view in self.views if view.argument in arguments}

    def arguments_of(self, blocks: set[int]) -> frozenset[int]:
        return frozenset(view.argument for view in self.views if view.block in blocks)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, first_number: int) -> None:
        super().__init__(file)
        self._first_number = first_number
        self.tensors: list[torch.Tensor] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, torch.Tensor):
            return None
        if value.layout != torch.strided or value.is_nested:
            raise TypeError("only dense tensors can be inputs: pass indices and values instead")
        self.tensors.append(value.detach().resolve_conj().resolve_neg())
        return self._first_number + len(self.tensors) - 1


class _Unpickler(pickle.Unpickler):
    tensors: Sequence[torch.Tensor]

    def persistent_load(self, number: int) -> torch.Tensor:
        return self.tensors[number]


def assemble(skeletons: Sequence[bytes], tensors: Sequence[torch.Tensor]) -> list[Any]:
    arguments = []
    for skeleton in skeletons:
        unpickler = _Unpickler(io.BytesIO(skeleton))
        unpickler.tensors = tensors
        arguments.append(unpickler.load())
    return arguments
