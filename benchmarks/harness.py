"""A real stdio client on a real server with empty caches, for the benchmarks to share."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import anyio
from mcp import Client, StdioServerParameters

ROOT = Path(__file__).resolve().parent.parent

T = TypeVar("T")


@contextlib.asynccontextmanager
async def fresh_server() -> AsyncIterator[Client]:
    with tempfile.TemporaryDirectory() as home:
        launch = StdioServerParameters(
            command=sys.executable,
            args=["-m", "kernelbench_mcp", "serve"],
            env={**os.environ, "KERNELBENCH_HOME": home},
        )
        async with Client(launch) as client:
            yield client


async def call(client: Client, tool: str, **arguments: Any) -> dict[str, Any]:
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
    items: Iterable[T], work: Callable[[Client, T], Awaitable[None]], servers: int
) -> None:
    """Servers take turns on the GPU, but one's workers warm up during another's turn."""
    waiting = iter(items)

    async def serve() -> None:
        async with fresh_server() as client:
            await call(client, "environment")
            for item in waiting:
                await work(client, item)

    async with anyio.create_task_group() as tasks:
        for _ in range(servers):
            tasks.start_soon(serve)


def warning_codes(verdict: dict[str, Any]) -> list[str]:
    return [each["code"] for each in verdict["warnings"]]
