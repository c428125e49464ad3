"""The inputs of a case with one of its sizes changed."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from ...._contracts.errors import RequestError
from ...._device.tensors.bundle import Bundle
from ...._device.tensors.settings import seed_for_import
from ...._tasks.formats import load_task, sizes_of
from ...._tasks.sources.cases import case_name
from ...reference.outside import Probe
from ...task.inputs import Generator
from ..context import JudgeContext

_MAX_SIZES = 4
SMALL_SIZE = 23  # a tail that is dropped is a visible share of it
_MAX_DOUBLED_BYTES = 256 << 20


def other_sizes(
    context: JudgeContext, case: str, own: Bundle, floats: torch.dtype | None
) -> Iterator[Probe]:
    """Beyond a block that held it whole and just short of another, then small and odd."""
    for name, size in lengths_among(context, case, own).items():
        larger = max(3, 2 * size - 1) if own.size_bytes <= _MAX_DOUBLED_BYTES else size + 1
        for other in (larger, SMALL_SIZE) if size > SMALL_SIZE else (larger,):
            draw = partial(_draw_if_other, context, case, {name: other}, own, floats)
            yield Probe("sizes", f"{name}={other}", draw)


def lengths_among(context: JudgeContext, case: str, own: Bundle) -> dict[str, int]:
    """The first few of a case's sizes that are lengths of its inputs."""
    sizes: dict[str, Any] = {}
    with contextlib.suppress(RequestError):  # its name is not a list of sizes
        sizes = sizes_of(context.job.setup, case)
    lengths = {length for view in own.views for length in view.shape}
    known = [(name, size) for name, size in sizes.items() if type(size) is int and size in lengths]
    return dict(known[:_MAX_SIZES])


def draw_at(
    context: JudgeContext, case: str, change: dict[str, int], floats: torch.dtype | None
) -> Bundle:
    setup = context.job.setup
    with context.blaming_task("Setting up another size"):
        sizes = sizes_of(setup, case, only_given=True) | change
        (other,) = load_task(setup.model_copy(update={"cases": [case_name(sizes)]}), context.task)
        seed_for_import()
        problem = other.open(floats)
    return Generator(context, problem, floats, on_host=False).draw(context.seed_for("sizes"))


def _draw_if_other(
    context: JudgeContext,
    case: str,
    change: dict[str, int],
    own: Bundle,
    floats: torch.dtype | None,
) -> Bundle | None:
    inputs = draw_at(context, case, change, floats)
    return None if inputs.lies_like(own) else inputs
