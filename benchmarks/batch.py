"""How fast `batch` goes, whether that moves its speedups, and how it grows with its input.

python benchmarks/batch.py throughput [--kernelbench PATH] [--kernels N]    needs a GPU
python benchmarks/batch.py mixed    needs a GPU
python benchmarks/batch.py growth [--kernels N]
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import psutil
from harness import ROOT, call, fresh_server, never_seen, phases_s
from soak import ON_THE_CPU, TASK
from turnaround import SOFTMAX_PROBLEM, softmax_kernel, theirs

IDLE_CALLS, IDLE_PAUSE_S = 10, 1.5
PEER_KERNELS = 3
MIXED_TASKS = "softmax rms_norm layer_norm swiglu swish glu rope add_layer_norm matmul vector_add"
KERNELS_FOR_A_TASK, CALLS_ALONE = 8, 3
COMMAND = [sys.executable, "-m", "kernelbench_mcp"]
POLL_S = 0.05


class Batch(NamedTuple):
    verdicts: list[dict[str, Any]]
    start_s: float  # until the first verdict
    total_s: float
    resident_bytes: list[int]  # at each poll

    def __str__(self) -> str:
        count, polls = len(self.verdicts), len(self.resident_bytes)
        peaks = (max(self.resident_bytes[: polls * fifth // 5]) for fifth in range(1, 6))
        return (
            f"{count} kernels in {self.total_s:.1f} s: {count / self.total_s:.2f} a second, or "
            f"{(count - 1) / (self.total_s - self.start_s):.2f} after the first. "
            "Its own process's peak after each fifth of the time: "
            f"{', '.join(f'{each / 1e6:.0f}' for each in peaks)} MB."
        )


class Alone(NamedTuple):
    speedup: float
    timing_s: float  # with the GPU to itself


@contextlib.contextmanager
def fresh_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as home:
        try:
            yield Path(home)
        finally:
            settings = os.environ | {"KERNELBENCH_HOME": home}
            subprocess.run([*COMMAND, "stop"], env=settings, capture_output=True, check=True)


def run_fresh_batch(jobs: Iterable[tuple[str, str]]) -> Batch:
    with fresh_home() as home:
        return run_batch(home, jobs)


def run_batch(home: Path, jobs: Iterable[tuple[str, str]]) -> Batch:
    """Each job is a task and a kernel."""
    with tempfile.TemporaryDirectory() as folder:
        lines, out = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        with lines.open("w") as file:
            for number, (task, kernel) in enumerate(jobs):
                print(json.dumps({"id": number, "task": task, "kernel": kernel}), file=file)
        start, start_s, resident_bytes = time.monotonic(), 0.0, []
        process = psutil.Popen(
            [*COMMAND, "batch", lines, "--out", out],
            env=os.environ | {"KERNELBENCH_HOME": str(home)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                resident_bytes.append(process.memory_info().rss)
            if not start_s and out.exists() and out.stat().st_size:
                start_s = time.monotonic() - start
            time.sleep(POLL_S)
        total_s = time.monotonic() - start
        verdicts = list(map(json.loads, out.read_text().splitlines()))
    for verdict in (each for each in verdicts if not each.get("speedup")):
        raise SystemExit(f"Not timed: {verdict}")
    return Batch(verdicts, start_s, total_s, resident_bytes)


async def idle_speedups(kernels: list[str]) -> list[float]:
    speedups = []
    async with fresh_server() as client:
        for kernel in kernels:
            verdict = await call(client, "build_and_test", task=SOFTMAX_PROBLEM, kernel=kernel)
            speedups.append(verdict["speedup"])
            await anyio.sleep(IDLE_PAUSE_S)
    return speedups


def throughput(count: int, checkout: Path | None) -> None:
    """Each kernel has its own name, so is really compiled, and all have one true speedup."""
    kernels = [softmax_kernel(as_model=True) for _ in range(count)]
    print(batch := run_fresh_batch((SOFTMAX_PROBLEM, each) for each in kernels), flush=True)
    loaded = [each["speedup"] for each in batch.verdicts]
    idle = statistics.median(anyio.run(idle_speedups, kernels[:IDLE_CALLS]))
    errors = [abs(each / idle - 1) for each in loaded]
    print(
        f"Median speedup {statistics.median(loaded):.3f} under load and {idle:.3f} idle. "
        f"{sum(each <= 0.02 for each in errors)} are within 2%, "
        f"and the worst is off by {max(errors):.1%}."
    )
    if checkout:
        peer_s = theirs(checkout, "softmax", SOFTMAX_PROBLEM, kernels[:PEER_KERNELS])
        print(f"{peer_s * count / batch.total_s:.1f}x the peer")


def new_solution(task: str) -> str:
    source = (ROOT / "tasks" / task / "solution.py").read_text()
    for function in re.findall(r"@triton.jit\ndef (\w+)", source):
        source = never_seen(source, function)
    return source


def mixed() -> None:
    """Like a step of training: several new kernels for each of several tasks."""
    tasks = MIXED_TASKS.split()
    with fresh_home() as home:
        for label in ("From empty caches", "With the service running"):
            jobs = [(each, new_solution(each)) for each in tasks for _ in range(KERNELS_FOR_A_TASK)]
            print(f"{label}: {(batch := run_batch(home, jobs))}", flush=True)
        results = anyio.run(each_alone, str(home), tasks)
    alone = {task: each.speedup for task, each in results.items()}
    errors = []
    for task in tasks:
        loaded = [each["speedup"] for each in batch.verdicts if jobs[each["id"]][0] == task]
        errors += [abs(each / alone[task] - 1) for each in loaded]
        print(f"{task}: {min(loaded):.3f} to {max(loaded):.3f}, and {alone[task]:.3f} alone")
    print(f"{sum(each <= 0.02 for each in errors)} are within 2%. The worst: {max(errors):.1%}.")
    timing_s = statistics.fmean(each.timing_s for each in results.values())
    print(
        f"Alone, a job is timed for {timing_s:.2f} s. While no other may work meanwhile, no "
        f"schedule passes {1 / timing_s:.2f} a second."
    )


async def each_alone(home: str, tasks: list[str]) -> dict[str, Alone]:
    async with fresh_server(home) as client:

        async def once(task: str) -> Alone:
            verdict = await call(client, "build_and_test", task=task, kernel=new_solution(task))
            phases = (await phases_s(client, verdict)).items()
            timing_s = sum(seconds for phase, seconds in phases if phase.startswith("timing case"))
            return Alone(verdict["speedup"], timing_s)

        async def medians(task: str) -> Alone:
            calls = [await once(task) for _ in range(CALLS_ALONE)]
            return Alone(*map(statistics.median, zip(*calls, strict=True)))

        return {task: await medians(task) for task in tasks}


def growth(count: int) -> None:
    for size in (count, 10 * count):
        jobs = ((TASK.format(rows=8), f"{ON_THE_CPU}# {number}\n") for number in range(size))
        print(run_fresh_batch(jobs), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["throughput", "mixed", "growth"])
    parser.add_argument("--kernels", type=int, default=200)
    parser.add_argument("--kernelbench", type=Path)
    options = parser.parse_args()
    if options.part == "growth":
        growth(options.kernels)
    elif options.part == "mixed":
        mixed()
    else:
        throughput(options.kernels, options.kernelbench)
