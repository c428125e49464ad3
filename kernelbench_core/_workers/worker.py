"""A worker's life: warm up before it is needed, then be a judge, runner, builder or examiner."""

import contextlib
import importlib
import platform
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

import torch
import triton

from .. import _languages
from .._building.base import BuildContext, Built
from .._building.toolchain import has_nvidia_driver
from .._checking.compare import compare
from .._checking.rule import Rule
from .._confinement.confine import confine
from .._confinement.policy import Policy
from .._examining import examiner
from .._judge.judge import Judge
from .._messages.channel import Channel
from .._messages.protocol import (
    ORDERS,
    Backward,
    Build,
    Call,
    Evaluate,
    Examine,
    Hello,
    Measured,
    MeasureLimits,
    Ready,
)
from .._models.job import Confinement, Machine, Recipe
from .._models.results import Gpu
from .._runner import census
from .._runner.runner import Runner
from .._tensors.device import device, has_gpu, seed_generators
from .._timing.interference import is_gpu_busy
from .._timing.limits import measure_limits
from .._timing.surroundings import warm_up_eviction
from .._timing.trace import TraceTimer
from . import building
from .scratch import move_in


def preload() -> None:
    """Work that the zygote does once for every worker. None of it may touch CUDA."""
    # torch imports these on first use, which would cost each worker half a second or more.
    for module in ("setuptools.command.build_ext", "torch.fx.experimental.symbolic_shapes"):
        importlib.import_module(module)
    importlib.import_module(".._formats.binding", __package__)  # the server has no torch for it
    if not has_nvidia_driver():
        importlib.import_module("torch._dynamo")  # for sizing cases on the meta device
    _languages.preload()


def main(
    channel: Channel, builds: Channel, scratch: Path, policy: Policy, *, warms_up: bool = True
) -> NoReturn:
    confinement = confine(scratch, policy)
    move_in(scratch)
    machine = _describe_machine(confinement)
    seed_generators(secrets.randbits(32))  # every fork inherits the same state
    context = set_up(scratch, partial(building.request, builds))
    if has_gpu() and warms_up:
        _warm_up_gpu(context)
    judge, runner = Judge(channel, context, machine), Runner(channel, context)
    while True:
        match channel.receive(ORDERS):
            case Hello():
                channel.send(Ready(machine=machine))
            case MeasureLimits():
                channel.send(Measured(limits=measure_limits(), was_disturbed=is_gpu_busy()))
            case Evaluate() as order:
                judge.evaluate(order)
            case Build(recipe=recipe):
                building.build(channel, context, recipe)
            case Examine():
                examiner.serve(channel, context)
            case order:
                channel.send(runner.obey(order))
                if isinstance(order, Call | Backward):
                    channel.spin_until_readable(order.manner.stay_awake_s)


def set_up(scratch: Path, builder: Callable[[BuildContext, Recipe], Built]) -> BuildContext:
    torch.set_grad_enabled(False)
    torch.autograd.set_multithreading_enabled(False)  # waking its thread would blur backward times
    context = BuildContext(scratch, has_gpu(), builder)
    _languages.install(context)
    return context


def _describe_machine(confinement: Confinement) -> Machine:
    gpu = uuid = None
    if has_gpu():
        properties = torch.cuda.get_device_properties(device())
        uuid = str(properties.uuid)
        gpu = Gpu(
            name=properties.name,
            arch=f"sm_{properties.major}{properties.minor}",
            memory_bytes=properties.total_memory,
            l2_bytes=properties.L2_cache_size,
            multiprocessors=properties.multi_processor_count,
        )
    return Machine(
        confinement=confinement,
        gpu=gpu,
        gpu_uuid=uuid,
        python_version=platform.python_version(),
        torch_version=str(torch.__version__),
        torch_cuda_version=torch.version.cuda,
        triton_version=triton.__version__,
    )


def _warm_up_gpu(context: BuildContext) -> None:
    """Pay for the context, CUPTI, Triton's start and the judge's kernels before anyone waits."""
    values = torch.randn(64, 64, device=device())
    compare(values + 1e-7, values, Rule())
    with contextlib.suppress(RuntimeError):  # without CUPTI, jobs fall back to events and say so
        timer = TraceTimer()
        timer.sample(lambda: None, gate_limit_us=1000)
        timer.end_sample()
        timer.stop()
    warm_up_eviction()
    with census.taken(context):
        pass
    _languages.warm_up()
