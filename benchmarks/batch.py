"""How fast `batch` goes, whether that moves its speedups, and how it grows with its input.

python benchmarks/batch.py throughput [--kernelbench PATH] [--kernels N]    needs a GPU
python benchmarks/batch.py growth [--kernels N]
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import psutil
from harness import call, fresh_server
from soak import ON_THE_CPU, TASK
from turnaround import SOFTMAX_PROBLEM, softmax_kernel, theirs

IDLE_CALLS, IDLE_PAUSE_S = 10, 1.5
PEER_KERNELS = 3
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


def run_batch(task: str, kernels: Iterable[str]) -> Batch:
    with tempfile.TemporaryDirectory() as home:
        lines, out = Path(home, "in.jsonl"), Path(home, "out.jsonl")
        with lines.open("w") as file:
            for number, kernel in enumerate(kernels):
                print(json.dumps({"id": number, "task": task, "kernel": kernel}), file=file)
        start, start_s, resident_bytes = time.monotonic(), 0.0, []
        process = psutil.Popen(
            [sys.executable, "-m", "kernelbench_mcp", "batch", lines, "--out", out],
            env=os.environ | {"KERNELBENCH_HOME": home},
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
    print(batch := run_batch(SOFTMAX_PROBLEM, kernels), flush=True)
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


def growth(count: int) -> None:
    for size in (count, 10 * count):
        kernels = (f"{ON_THE_CPU}# {number}\n" for number in range(size))
        print(run_batch(TASK.format(rows=8), kernels), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["throughput", "growth"])
    parser.add_argument("--kernels", type=int, default=200)
    parser.add_argument("--kernelbench", type=Path)
    options = parser.parse_args()
    if options.part == "growth":
        growth(options.kernels)
    else:
        throughput(options.kernels, options.kernelbench)
