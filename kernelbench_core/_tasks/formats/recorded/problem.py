"""A folder of recorded calls, as a task."""

import contextlib
import functools
import importlib
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import safetensors.torch
import torch

from ...._contracts.job import Source
from ...._device.tensors.bundle import Bundle, View
from ...._device.tensors.values import is_wide_float
from ...sources.cases import parse_case
from ...sources.importing import TASK_MODULE, Checkout
from ...sources.syntax import literals, parse
from .. import libraries
from ..base import Case, Problem
from ..declarations import declarations, declared_rule
from ..kernelbench import load_resized
from .replaying import problem_for
from .schema import PROJECT_FOLDER, TENSORS_FILE, Block, Call, Recording

PYTHON = "{}.{}".format(*sys.version_info)
_Stored = Callable[[], dict[str, torch.Tensor]]


def load_cases(checkout: Checkout, recording: Recording, wanted: list[str]) -> list[Case]:
    if recording.python not in ("", PYTHON):
        raise ValueError(
            f"it holds code that was compiled by Python {recording.python}, and this is {PYTHON}. "
            "Record it with this Python, or move that code to a module that can be imported"
        )

    @functools.cache
    def stored() -> dict[str, torch.Tensor]:
        assert checkout.open_data
        with checkout.open_data(TENSORS_FILE) as file:
            return safetensors.torch.load(file.read())

    set_up = partial(_problem, checkout, recording, stored)
    return [
        Case(name, timed=True, open=partial(set_up, recording.cases[name]))
        for name in wanted or recording.cases
    ]


def _problem(
    checkout: Checkout, recording: Recording, stored: _Stored, call: Call, floats: Any
) -> Problem:
    project = _project_of(checkout, recording)
    project.put_first_on_path()

    @functools.cache
    def load_model() -> None:
        """Pickles name its classes and functions."""
        if recording.model_file:
            load_resized(project, parse_case(call.sizes) if call.sizes else {})
        for module, values in pickle.loads(call.globals).items() if call.globals else ():
            with contextlib.suppress(ImportError):  # its code went by value, with its globals
                vars(importlib.import_module(module)).update(values)

    if any(TASK_MODULE.encode() in each for each in call.skeletons):
        load_model()
    views = tuple(View(a, b, (*shape,), (*step,), at) for a, b, shape, step, at in call.views)

    @functools.cache
    def kept(key: str, place: torch.device) -> torch.Tensor:
        return stored()[key].to(place)

    def inputs() -> Bundle:
        place = torch.get_default_device()
        blocks = (
            kept(each.key, place).clone()
            if each.key and place.type != "meta"
            else _draw(each, floats)
            for each in call.blocks
        )
        return Bundle(tuple(call.skeletons), views, tuple(blocks))

    declared = literals(parse(checkout.source.text))
    return _with_declarations(
        problem_for(call, inputs, load_model), declared, call.replay.arguments
    )


def _project_of(checkout: Checkout, recording: Recording) -> Checkout:
    prefix = f"{PROJECT_FOLDER}/"
    files, data = (
        {
            name.removeprefix(prefix): value
            for name, value in each.items()
            if name.startswith(prefix)
        }
        for each in (checkout.source.files, checkout.source.data)
    )
    open_data = checkout.open_data
    return Checkout(
        Source(main=recording.model_file or "", files=files, data=data),
        checkout.root / PROJECT_FOLDER,
        open_data and (lambda name: open_data(prefix + name)),
    )


def _with_declarations(problem: Problem, names: dict[str, Any], arguments: list[str]) -> Problem:
    """What the user has added to `task.py`. An argument may be of some cases only."""
    for declaration in ("KEEP_RANGE", "INPLACE", "CONSTANT"):
        listed = names.get(declaration) or []
        listed = [listed] if isinstance(listed, str) else listed
        if listed is not True:
            names[declaration] = [each for each in listed if each in arguments]
    declared = declarations(names, lambda: arguments)
    changes = {name: getattr(problem, name) | value for name, value in declared.items()}
    changes["libraries"] = names.get(libraries.DECLARATION, {})
    return replace(problem, rule=declared_rule(names.get("TOLERANCE")), **changes)


def _draw(block: Block, floats: torch.dtype | None) -> torch.Tensor:
    """In its own shape, so that the trials which change whole rows find them."""
    like = torch.empty(0, dtype=getattr(torch, block.dtype), device="meta")
    dtype = floats if floats and is_wide_float(like) else like.dtype
    if block.low == block.high:
        return torch.full(block.shape, block.low, dtype=torch.float64).to(like.dtype).view(-1)
    if not like.is_floating_point():
        return torch.randint(int(block.low), int(block.high) + 1, block.shape).to(dtype).view(-1)
    values = torch.randn(block.shape, dtype=dtype).mul_(block.std).add_(block.mean)
    if block.low >= 0:  # it may be a variance, or a probability
        values.abs_().clamp_(block.low, block.high)
    return values.view(-1)
