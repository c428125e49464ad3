"""Planted bugs in the catalogue's Triton solutions. Needs a GPU.

python benchmarks/mutations.py

A mutant that passes is run again here, outside the server, against a float64 reference. Exits with
1 if one of those is beyond the tolerance after all.
"""

import argparse
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import anyio
from harness import ROOT, call, share_out
from mcp import Client
from mutants import Mutant, mutants_of

CAUGHT = ("incorrect", "runtime_error", "timeout")
TASKS = ("layer_norm", "matmul", "matmul_bias_gelu", "rms_norm", "softmax", "vector_add")
DRAWS = 3


async def find_survivors(at_once: int) -> list[tuple[str, Mutant]]:
    survivors, tally = [], Counter[tuple[str, str]]()

    async def run(client: Client, planted: tuple[str, Mutant]) -> None:
        task, mutant = planted
        options = {"timed": False, "timeout_s": 20}
        verdict = await call(client, "build_and_test", task=task, kernel=mutant.source, **options)
        status = verdict["status"]
        tally[mutant.kind, "caught" if status in CAUGHT else status] += 1
        if status == "passed":
            survivors.append(planted)

    solutions = [ROOT / "tasks" / name / "solution.py" for name in TASKS]
    planted = [(at.parent.name, each) for at in solutions for each in mutants_of(at.read_text())]
    await share_out(planted, run, at_once)
    print(f"{len(planted)} mutants")
    for (kind, outcome), count in sorted(tally.items()):
        print(f"    {kind}: {count} {outcome}")
    return survivors


def share_of_tolerance(task_name: str, source: str, file: Path) -> float:
    """The worst error on the task's cases, where 1 is 1% of the value plus 1% of the RMS."""
    import torch

    task = runpy.run_path(str(ROOT / "tasks" / task_name / "task.py"))
    file.write_text(source)
    kernel, worst = runpy.run_path(str(file))["kernel_function"], 0.0
    for sizes in (task["UNTIMED"] + task["CASES"]) * DRAWS:
        with torch.device("cuda"):
            inputs = task["make_inputs"](**sizes)
        truth = task["reference"](*(each.double() for each in inputs))
        allowed = 0.01 * (truth.abs() + truth.square().mean().sqrt())
        errors = (kernel(*inputs).double() - truth).abs() / allowed
        worst = max(worst, float(errors.nan_to_num(nan=torch.inf).max()))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-once", type=int, default=4)
    survivors, missed = anyio.run(find_survivors, parser.parse_args().at_once), 0
    with tempfile.TemporaryDirectory() as folder:
        for number, (task, mutant) in enumerate(survivors):
            share = share_of_tolerance(task, mutant.source, Path(folder, f"mutant_{number}.py"))
            missed += share > 1
            print(f"Passed, at {share:.2g} of the tolerance: {task}, {mutant.change}")
    print(f"{missed} of the {len(survivors)} that passed are beyond the tolerance")
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
