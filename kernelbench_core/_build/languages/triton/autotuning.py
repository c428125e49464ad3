"""Compiling an autotuner's configurations side by side. Triton takes them one at a time."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import triton

from ...._contracts.resources import cores
from ...._internals import of_triton
from ...._internals.of_triton import Autotuner

# Triton's front end is Python, so more would only wait for the interpreter's lock.
_MAX_THREADS = 8


def install() -> None:
    prune, waiting = Autotuner.prune_configs, dict[Autotuner, list[Any]]()

    def prune_and_keep(self: Autotuner, *args: Any) -> Any:
        waiting[self] = configurations = list(prune(self, *args))
        return configurations

    def compile_first(tuner: Autotuner, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        if len(configurations := waiting.pop(tuner, [])) > 1:
            _compile(tuner, configurations, args, options)

    Autotuner.prune_configs = prune_and_keep
    of_triton.before_each_trial_of_an_autotuner(compile_first)


def _compile(
    tuner: Autotuner, configurations: list[Any], args: tuple[Any, ...], options: dict[str, Any]
) -> None:
    """Whatever goes wrong here goes wrong again in that configuration's trial."""
    with (
        contextlib.suppress(Exception),
        ThreadPoolExecutor(min(_MAX_THREADS, cores())) as threads,
        triton.AsyncCompileMode(threads, ignore_errors=True),
    ):
        for configuration in configurations:
            chosen = options | configuration.all_kwargs() | {"warmup": True}
            if configuration.pre_hook:  # it may set the block shape of a descriptor
                configuration.pre_hook(tuner.nargs | chosen)
            tuner.fn.run(*args, **chosen)
