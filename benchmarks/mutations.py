"""Planted bugs in the catalogue's Triton solutions.

python benchmarks/mutations.py [TASK ...] [--sample N]

A mutant that passes is run again outside the server, beside the solution that it came from. Exits
with 1 if one of those is beyond the tolerance after all. Without a GPU, only each task's small case
is run, in Triton's interpreter, and Gluon code is left alone.
"""

import argparse
import math
import multiprocessing
import os
import random
import runpy
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import anyio
from harness import ROOT, call, share_out
from mcp import Client
from mutants import Mutant, mutants_of

MISSED = "MISSED"
TASKS = ROOT / "tasks"
DRAWS = 3
HAS_GPU = Path("/dev/nvidiactl").exists()
TIMEOUT_S = 30 if HAS_GPU else 120  # a mutant of a barrier may wait for ever


def needs_fp16(task: str) -> bool:
    """Triton's interpreter cannot compute in bfloat16."""
    return not HAS_GPU and "torch.bfloat16" in (TASKS / task / "task.py").read_text()


def plant(task: str, sample: int | None) -> list[tuple[str, Mutant]]:
    source = (TASKS / task / "solution.py").read_text()
    mutants = [each for each in mutants_of(source) if HAS_GPU or not each.is_in_gluon]
    chosen = random.Random(task).sample(mutants, min(sample or len(mutants), len(mutants)))
    return [(task, each) for each in chosen]


async def count_missed(planted: list[tuple[str, Mutant]], at_once: int) -> int:
    tally = Counter[str]()

    async def run(client: Client, pair: tuple[str, Mutant]) -> None:
        task, mutant = pair
        cases = [] if HAS_GPU else (await call(client, "get_task", task=task))["cases"][1:]
        options = {"timed": False, "timeout_s": TIMEOUT_S, "cases": cases}
        options["dtype"] = "fp16" if needs_fp16(task) else "task"
        verdict = await call(client, "build_and_test", task=task, kernel=mutant.source, **options)
        outcome, error = verdict["status"], ""
        if outcome == "passed":
            share = await anyio.to_thread.run_sync(run_again, task, mutant)
            outcome = MISSED if share > 1 else "harmless" if share else "identical"
            error = f" ({share:.2g} of the tolerance)"
        print(f"{outcome}{error}: {task}, {mutant.kind}, {mutant.change}", flush=True)
        tally[outcome] += 1

    await share_out(planted, run, at_once)
    print(f"{len(planted)} mutants:", ", ".join(f"{n} {each}" for each, n in tally.most_common()))
    return tally[MISSED]


def share_of_tolerance(task_name: str, file: Path) -> float:
    """The worst difference on the task's cases, where 1 is 1% of the value plus 1% of the RMS."""
    os.environ["TRITON_INTERPRET"] = "0" if HAS_GPU else "1"
    import torch

    task = runpy.run_path(str(TASKS / task_name / "task.py"))
    files, worst = (TASKS / task_name / "solution.py", file), 0.0
    kernels = [runpy.run_path(str(each))["kernel_function"] for each in files]
    for seed, sizes in enumerate((task["UNTIMED"] + task["CASES"] * HAS_GPU) * DRAWS):
        arguments = sizes | {"dtype": torch.float16} if needs_fp16(task_name) else sizes
        sides = (results_of(each, task, arguments, seed) for each in kernels)
        for pair in zip(*sides, strict=True):
            truth, found = (each.detach().double() for each in pair)
            rtol = 0.125 if pair[0].dtype == torch.float8_e4m3fn else 0.01  # one step of it
            allowed = rtol * truth.abs() + 0.01 * truth.square().mean().sqrt()
            errors = ((found - truth).abs() / allowed).where(found != truth, 0)
            worst = max(worst, float(errors.nan_to_num(nan=torch.inf).max()))
    return worst


def results_of(kernel: Any, task: dict[str, Any], sizes: dict[str, Any], seed: int) -> list[Any]:
    """Its outputs, its inputs as it left them, and any gradients."""
    import torch
    from torch.utils._pytree import tree_leaves

    torch.manual_seed(seed)
    with torch.device("cuda" if HAS_GPU else "cpu"):
        inputs = task["make_inputs"](**sizes)
    tensors = list(filter(torch.is_tensor, tree_leaves(inputs)))
    tracked = [
        each.requires_grad_()
        for each in tensors
        if task.get("BACKWARD") and each.is_floating_point()
    ]
    outputs = list(filter(torch.is_tensor, tree_leaves(kernel(*inputs))))
    incoming = list(map(torch.rand_like, outputs)) if tracked else []
    gradients = torch.autograd.grad(outputs, tracked, incoming) if tracked else ()
    return [*outputs, *tensors, *gradients]


def run_again(task: str, mutant: Mutant) -> float:
    """In a process of its own, since it may crash or hang where the judge's padding is missing."""
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1) as process,
    ):
        (file := Path(folder, "mutant.py")).write_text(mutant.source)
        try:
            return process.apply_async(share_of_tolerance, (task, file)).get(5 * TIMEOUT_S)
        except (multiprocessing.TimeoutError, RuntimeError):
            traceback.print_exc()
            return math.inf


def main() -> None:
    solved = sorted(each.parent.name for each in TASKS.glob("*/solution.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=solved)
    parser.add_argument("--sample", type=int, help="of each task's mutants. Default: all")
    parser.add_argument("--at-once", type=int, default=4)
    options = parser.parse_args()
    planted = [each for task in options.tasks for each in plant(task, options.sample)]
    sys.exit(anyio.run(count_missed, planted, options.at_once) > 0)


if __name__ == "__main__":
    main()
