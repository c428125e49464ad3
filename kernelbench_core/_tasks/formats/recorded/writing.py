"""Recorded calls, as the files of a task folder."""

import contextlib
import hashlib
import inspect
import math
import pickle
import sys
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import nn

from ...._contracts.job import PassUsage, Source
from ...._device.tensors.bundle import Bundle
from ...._device.tensors.values import dtype_name, extremes, holds_fractions, is_wide_float, sample
from ...sources.cases import case_name
from . import FIRST_LINE
from .problem import PYTHON
from .recording import Recorded
from .schema import (
    CALLS_FILE,
    PROJECT_FOLDER,
    TASK_FILE,
    TENSORS_FILE,
    Block,
    Call,
    Recording,
    is_literal,
)
from .starter import Starter, is_installed

# The rest is kept for tensors that cannot be drawn, and that a later call may bring.
_OPTIONAL_SHARE = 0.75
_HEADER_BYTES_A_TENSOR = 200
_SMALL_WEIGHT_ELEMENTS, _MAX_SMALL_WEIGHTS_BYTES = 1 << 14, 1 << 20
_MAX_SOURCE_CHARS = 6000
_MAX_GLOBAL_CHARS = 1000
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class TooLarge(Exception):
    """A call's tensors that cannot be drawn at random do not fit."""


@dataclass
class TaskWriter:
    """It keeps what cannot be drawn, and small weights. With `keeps_data`, whatever else fits."""

    max_bytes: int
    keeps_data: bool
    cases: dict[str, Call] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    _tensors: dict[str, torch.Tensor] = field(default_factory=dict)  # by a digest of each
    _starter: Starter = field(default_factory=Starter)
    _target: Any = None
    _has_code: bool = False

    def add(self, recorded: Recorded, varying: Collection[str] = ()) -> str:
        """Returns its case's name. `varying` are settings that differ among calls not added."""
        call, tensors = recorded.call, dict(self._tensors)
        arguments = call.replay.arguments
        structural = recorded.before.blocks_of(frozenset(map(arguments.index, call.structural)))
        weights = recorded.before.blocks_of(frozenset(map(arguments.index, call.replay.weights)))
        call.blocks = [
            self._block(recorded.before, at, tensors, at in structural, at in weights)
            for at in range(len(recorded.before.blocks))
        ]
        if not all(each.key or each.low == each.high for each in call.blocks):
            call.result_rms = None
        call.globals = pickle.dumps(_plain_globals(recorded.modules))
        self._tensors, self._target = tensors, recorded.invocation.target
        self.modules |= recorded.modules
        self._has_code |= recorded.has_code
        self._starter.see(recorded.invocation, varying)
        self.cases[name := self._name_for(recorded)] = call
        return name

    def files(
        self,
        headline: str,
        project: Mapping[str, str],
        model: Source | None = None,
        usage: Collection[PassUsage] = (),
    ) -> dict[str, bytes]:
        recording = Recording(
            python=PYTHON if self._has_code else "",
            cases=self.cases,
            project=sorted(project),
            model_file=model.main if model else None,
            model_data=model.data if model else {},
            signature=self._starter.signature(),
            starter=self._starter.text(),
            usage=list(usage),
        )
        texts = {f"{PROJECT_FOLDER}/{name}": text for name, text in project.items()}
        texts[TASK_FILE] = self._task_text(headline)
        texts[CALLS_FILE] = recording.model_dump_json(exclude_defaults=True)
        files = {name: text.encode() for name, text in texts.items()}
        return files | {TENSORS_FILE: safetensors.torch.save(self._tensors)}

    def _block(
        self,
        bundle: Bundle,
        number: int,
        tensors: dict[str, torch.Tensor],
        is_structural: bool,
        is_weight: bool,
    ) -> Block:
        values = bundle.blocks[number]
        block = _described(values, _shape_of(bundle, number))
        is_constant = block is not None and block.low == block.high
        is_plain = block is not None and (is_weight or holds_fractions(values))
        can_be_drawn = is_constant or (is_plain and not is_structural)
        is_wanted = self.keeps_data or (is_weight and len(values) <= _SMALL_WEIGHT_ELEMENTS)
        if is_constant or (can_be_drawn and not is_wanted):
            assert block
            return block
        held_bytes = sum(
            each.nbytes + _HEADER_BYTES_A_TENSOR for each in (*tensors.values(), values)
        )
        optional_bytes = (
            self.max_bytes * _OPTIONAL_SHARE if self.keeps_data else _MAX_SMALL_WEIGHTS_BYTES
        )
        room_bytes = optional_bytes if can_be_drawn else self.max_bytes
        if values.nbytes <= room_bytes:
            copy = values.to("cpu", copy=True)
            digest = hashlib.sha256(copy.view(torch.uint8).numpy().data).hexdigest()[:16]
            if (key := f"{dtype_name(copy.dtype)}_{digest}") in tensors or held_bytes <= room_bytes:
                tensors[key] = copy
                return Block(dtype=dtype_name(values.dtype), shape=[len(values)], key=key)
        if block and can_be_drawn:
            return block
        raise TooLarge(f"its masks, indices or tables need over {self.max_bytes / 2**20:g} MiB")

    def _name_for(self, recorded: Recorded) -> str:
        arguments, shapes = recorded.call.replay.arguments, dict[str, object]()
        for view in recorded.before.views:
            if len(shapes) < 2 and arguments[view.argument].isidentifier():
                shapes.setdefault(arguments[view.argument], view.shape)
        variants = ({"variant": f"v{number}"} for number in range(2, len(self.cases) + 2))
        names = (case_name(shapes | each) for each in ({}, *variants))
        return next(name for name in names if name not in self.cases)

    def _task_text(self, headline: str) -> str:
        code = type(self._target) if isinstance(self._target, nn.Module) else self._target
        source = ""
        with contextlib.suppress(OSError, TypeError):  # it was typed in, or is built in
            source = textwrap.dedent(inspect.getsource(code))
            if len(source) > _MAX_SOURCE_CHARS and isinstance(self._target, nn.Module):
                source = textwrap.dedent(inspect.getsource(code.forward))
        quoted = textwrap.indent(source[:_MAX_SOURCE_CHARS], "# ", lambda _: True)
        return (
            f'{FIRST_LINE}\n"""{headline}"""\n\n'
            "# KEEP_RANGE, CONSTANT, INPLACE and TOLERANCE can be declared here, as in any task.\n"
            f"# The reference is the original code, of which this is a copy to read:\n#\n{quoted}"
        )


def _plain_globals(modules: Collection[str]) -> dict[str, dict[str, Any]]:
    """A program may have set them since their modules were imported."""
    loaded = {name: sys.modules[name] for name in modules if name in sys.modules}
    return {
        name: {
            key: value
            for key, value in vars(module).items()
            if is_literal(value)
            and not key.startswith("__")
            and len(repr(value)) < _MAX_GLOBAL_CHARS
        }
        for name, module in loaded.items()
        if name != "__main__" and not is_installed(module)
    }


def _described(values: torch.Tensor, shape: list[int]) -> Block | None:
    """None where no draw could stand for it."""
    block = Block(dtype=dtype_name(values.dtype), shape=shape)
    if not len(values):
        return block
    if not (is_wide_float(values) or values.dtype in _INTEGERS):
        return None
    low, high = extremes(values.view(torch.uint8) if values.dtype == torch.bool else values)
    if not (math.isfinite(low) and math.isfinite(high)) or max(-low, high) > 2**24:
        return None
    some = sample(values).double()
    block.low, block.high = low, high
    block.mean, block.std = float(some.mean()), float(some.std(correction=0)) or (high - low) / 8
    return block


def _shape_of(bundle: Bundle, number: int) -> list[int]:
    """That of a tensor which covers the block, in the order of its memory."""
    length = len(bundle.blocks[number])
    for view in bundle.views:
        if view.block == number and math.prod(view.shape) == length and 0 not in view.stride:
            return [size for _, size in sorted(zip(view.stride, view.shape, strict=True))[::-1]]
    return [length]
