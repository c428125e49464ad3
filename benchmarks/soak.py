"""Many jobs from eight HTTP clients, one in five of them crashing, hanging or cancelled.

python benchmarks/soak.py [--jobs N]

After each fifth of the jobs the server is left to settle, and what it holds is printed.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import anyio
import psutil
import pynvml
from harness import ROOT, HttpServer, call, fresh_http_server, gpu_used_bytes, never_seen
from mcp import Client

CLIENTS, STAGES = 8, 5
SETTLE_S = 4
TASK = """import torch
CASES = [{{"rows": {rows}, "cols": 500}}]
def make_inputs(rows, cols): return (torch.randn(rows, cols),)
def reference(x): return x.softmax(-1)
"""
ON_THE_CPU = "def kernel_function(x): return (x - x.logsumexp(-1, keepdim=True)).exp()\n"
# Each fault leaves a child, a file and a tensor behind. None can outlast two minutes.
FAULT = """
import ctypes, os, pathlib, subprocess, time
def kernel_function(x):
    subprocess.Popen(["sleep", "120"], start_new_session=True)
    pathlib.Path("litter").write_bytes(bytes(1 << 20))
    held = x.new_zeros(1 << 22)
    {}
"""
FAULTS = (
    ("os._exit(3)", "runtime_error"),
    ("ctypes.string_at(8)", "runtime_error"),
    ("time.sleep(120)", "timeout"),
    ("time.sleep(120)", "cancelled"),
)


class Order(NamedTuple):
    task: str
    kernel: str
    status: str
    patience_s: float  # before it is cancelled


def orders(count: int, has_gpu: bool) -> Iterator[Order]:
    draw = random.Random(0)
    right = (ROOT / "tasks/softmax/solution.py").read_text() if has_gpu else ON_THE_CPU
    for number in range(count):
        task = TASK.format(rows=draw.choice([64, 64, 64, 128]))
        kernel, status = f"{never_seen(right, 'softmax')}# {number}\n", "passed"
        if number % 5 == 4:
            statement, status = draw.choice(FAULTS)
            kernel += FAULT.format(statement)
        elif number % 10 == 2:
            kernel += "right = kernel_function\nkernel_function = lambda x: right(x) * 2\n"
            status = "incorrect"
        yield Order(task, kernel, status, draw.uniform(0, 10))


async def status_of(client: Client, order: Order) -> str:
    arguments = {"task": order.task, "kernel": order.kernel}
    if order.status != "cancelled":
        limit_s = 2 if order.status == "timeout" else 100
        return str((await call(client, "build_and_test", **arguments, timeout_s=limit_s))["status"])
    reply = await client.call_tool("build_and_test", arguments | {"wait_s": order.patience_s})
    ended = await call(client, "cancel_run", run_id=reply.structured_content["run_id"])
    return str(ended["status"])


def holdings(server: HttpServer, has_gpu: bool) -> str:
    workers = server.process.children(recursive=True)
    scratch = list((server.home / "cache/scratch").rglob("*"))
    figures = [
        f"server {server.process.memory_info().rss / 1e6:.0f} MB",
        f"{server.process.num_fds()} descriptors",
        f"{len(workers)} processes with {sum(map(psutil.Process.num_fds, workers))} descriptors",
        f"{sum(each.memory_full_info().pss for each in workers) / 1e6:.0f} MB",
        f"scratch {len(scratch)} entries, {sum(each.lstat().st_size for each in scratch):,} bytes",
        f"GPU {gpu_used_bytes() / 1e9:.2f} GB" if has_gpu else "no GPU",
    ]
    return "; ".join(figures)


async def soak(server: HttpServer, count: int) -> int:
    async with server.client("first") as client:
        if has_gpu := bool((await call(client, "environment"))["gpu"]):
            pynvml.nvmlInit()
    waiting, seen = list(orders(count, has_gpu)), Counter[tuple[str, str]]()

    async def send(name: str, stage: Iterator[Order]) -> None:
        async with server.client(name) as client:
            for order in stage:
                seen[order.status, await status_of(client, order)] += 1

    start = time.monotonic()
    for at in range(STAGES):
        stage = iter(waiting[count * at // STAGES : count * (at + 1) // STAGES])
        async with anyio.create_task_group() as clients:
            for number in range(CLIENTS):
                clients.start_soon(send, f"client {number}", stage)
        async with server.client("last") as client:  # so that each stage ends with a task warm
            await status_of(client, waiting[0])
        await anyio.sleep(SETTLE_S)
        elapsed_s = time.monotonic() - start
        print(f"{seen.total()} jobs, {elapsed_s:.0f} s: {holdings(server, has_gpu)}", flush=True)
    for (expected, status), jobs in sorted(seen.items()):
        print(f"{jobs} should be {expected}, and are {status}")
    return sum(jobs for (expected, status), jobs in seen.items() if expected != status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    with fresh_http_server() as started:
        raise SystemExit(min(1, anyio.run(soak, started, parser.parse_args().jobs)))
