"""A real stdio client on a real server with empty caches, for the benchmarks to share."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters

ROOT = Path(__file__).resolve().parent.parent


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
    reply = await client.call_tool(tool, arguments)
    if reply.is_error:
        raise RuntimeError(reply.content)
    result: dict[str, Any] = reply.structured_content
    while result.get("status") == "running":
        result = (await call(client, "get_run", run_id=result["run_id"]))["result"]
    return result | {"waited_s": time.perf_counter() - start}
