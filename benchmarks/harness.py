"""A real client on a real server with empty caches, for the benchmarks to share."""

import contextlib
import itertools
import os
import re
import secrets
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
import psutil
import pynvml
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

ROOT = Path(__file__).resolve().parent.parent

T = TypeVar("T")


@contextlib.asynccontextmanager
async def fresh_server(shared_home: str = "") -> AsyncIterator[Client]:
    with tempfile.TemporaryDirectory() as home:
        launch = StdioServerParameters(
            command=sys.executable,
            args=["-m", "kernelbench_mcp", "serve"],
            env={**os.environ, "KERNELBENCH_HOME": shared_home or home},
        )
        async with Client(launch) as client:
            yield client


@dataclass(frozen=True)
class HttpServer:
    process: psutil.Process
    home: Path
    url: str
    token: str

    @contextlib.asynccontextmanager
    async def client(self, name: str) -> AsyncIterator[Client]:
        headers = {"Authorization": f"Bearer {self.token}", "X-Client-Name": name}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=600, trust_env=False) as http,
            Client(streamable_http_client(self.url, http_client=http)) as client,
        ):
            yield client


@contextlib.contextmanager
def fresh_http_server() -> Iterator[HttpServer]:
    token = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as errors:
        process = psutil.Popen(
            [sys.executable, "-m", "kernelbench_mcp", "serve", "--http", "--port", "0"],
            env={**os.environ, "KERNELBENCH_HOME": home, "KERNELBENCH_TOKEN": token},
            stderr=errors,
        )
        try:
            printed = ""
            while not (url := re.search(r"Serving (\S+)\n", printed)) and process.poll() is None:
                time.sleep(0.1)
                printed = os.pread(errors.fileno(), 4096, 0).decode()
            assert url, printed
            yield HttpServer(process, Path(home), url[1], token)
        finally:
            family = process.children(recursive=True)
            process.terminate()
            _, left = psutil.wait_procs([process, *family], timeout=10)
            print(f"Of {len(family)} processes, {len(left)} outlived the server.")
            print(os.pread(errors.fileno(), 20_000, 0).decode(), end="")


def gpu_used_bytes() -> int:
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return sum(int(pynvml.nvmlDeviceGetMemoryInfo(handle).used) for handle in handles)


async def call(client: Client, tool: str, /, **arguments: Any) -> dict[str, Any]:
    """The tool's result once it has finished, with the seconds that the client waited."""
    start = time.perf_counter()
    result = await _once(client, tool, arguments)
    while result.get("status") == "running":
        result = (await _once(client, "get_run", {"run_id": result["run_id"]}))["result"]
    return result | {"waited_s": time.perf_counter() - start}


async def _once(client: Client, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    reply = await client.call_tool(tool, arguments)
    if reply.is_error:
        raise RuntimeError(reply.content)
    result: dict[str, Any] = reply.structured_content
    return result


async def share_out(
    items: Iterable[T], work: Callable[[Client, T], Awaitable[None]], at_once: int
) -> None:
    """Caches change none of their results, so `KERNELBENCH_HOME` is used if it is set."""
    waiting, home = iter(items), os.environ.get("KERNELBENCH_HOME", "")

    async def take_from_queue(client: Client) -> None:
        for item in waiting:
            await work(client, item)

    async with fresh_server(home) as client, anyio.create_task_group() as tasks:
        print((await call(client, "environment"))["summary"])
        for _ in range(at_once):
            tasks.start_soon(take_from_queue, client)


def problem_number(problem: Path) -> int:
    return int(problem.name.partition("_")[0])


def find_problems(checkout: Path, patterns: list[str]) -> list[Path]:
    """The KernelBench problems that patterns like `level1/45_*` match, by level and number."""
    folder = checkout.resolve() / "KernelBench"
    problems = {path for each in patterns for path in folder.glob(f"{each}.py")}
    if not problems:
        raise SystemExit(f"No problem in {folder} matches {' or '.join(patterns)}.")
    return sorted(problems, key=lambda path: (path.parent, problem_number(path)))


def claims_difference(verdict: dict[str, Any]) -> bool:
    return not verdict["speedup_low"] <= 1 <= verdict["speedup_high"]


def warning_codes(verdict: dict[str, Any]) -> list[str]:
    return [each["code"] for each in verdict["warnings"]]


def report(label: str, seconds: list[float]) -> float:
    median = statistics.median(seconds)
    extremes = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"{label}: median {median:.2f} s ({extremes}, n={len(seconds)})")
    return median


def never_seen(source: str, function: str) -> str:
    """Renaming a kernel's function changes its cache key, and so forces a real compilation."""
    return re.sub(rf"(?<!\.)\b{function}\b", f"k_{secrets.token_hex(6)}", source)


async def phases_s(client: Client, verdict: dict[str, Any]) -> dict[str, float]:
    log = (await call(client, "get_run", run_id=verdict["run_id"]))["log"]
    marks = re.findall(r"^\[([\d.]+) s\] (.+)$", log, re.MULTILINE)
    spent_s: dict[str, float] = defaultdict(float)  # a phase may be taken up again
    for (start, phase), (end, _) in itertools.pairwise(marks):
        spent_s[phase] += float(end) - float(start)
    return spent_s


async def time_verdicts(
    client: Client, label: str, task: str, kernels: list[str], pause_s: float
) -> float:
    verdicts: list[dict[str, Any]] = []
    for kernel in kernels:
        await anyio.sleep(pause_s)
        verdicts.append(await call(client, "build_and_test", task=task, kernel=kernel))
        if verdicts[-1]["speedup"] is None or verdicts[-1]["executed_on"] != "gpu":
            raise SystemExit(f"Not timed on a GPU: {verdicts[-1]}")
    median = report(label, [verdict["waited_s"] for verdict in verdicts])
    print(f"    {verdicts[-1]['summary']} {verdicts[-1]['cases'][-1]}")
    phases: dict[str, list[float]] = defaultdict(list)
    for verdict in verdicts:
        for phase, seconds_in_it in (await phases_s(client, verdict)).items():
            phases[phase].append(seconds_in_it)
        phases["(request and reply)"].append(verdict["waited_s"] - verdict["elapsed_s"])
    for phase, seconds in phases.items():
        in_every_run = seconds + [0] * (len(kernels) - len(seconds))
        print(f"    {statistics.median(in_every_run) * 1000:6.0f} ms  {phase}")
    return median
