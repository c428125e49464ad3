"""From a model to a faster model, through a real MCP client. The kernels beside it are the agent's.

python examples/faster_llama/run.py [MODEL] [CASE]

The default is a model of Llama-3.2-1B's shape, with random weights, and needs a GPU.
"""

import os
import sys
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters

HERE = Path(__file__).resolve().parent


async def call(client: Client, tool: str, **arguments: Any) -> dict[str, Any]:
    reply = await client.call_tool(tool, arguments)
    if reply.is_error:
        raise SystemExit(reply.content)
    result: dict[str, Any] = reply.structured_content
    while result["status"] == "running":
        report = await client.call_tool("get_run", {"run_id": result["run_id"]})
        result = report.structured_content["result"]
    print(f"{tool}: {result['status']} after {result['elapsed_s']:.1f} s. {result['summary']}")
    return result


async def main(model: str = str(HERE), case: str = "batch=8,length=1024") -> bool:
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "kernelbench_mcp", "serve"], env=dict(os.environ)
    )
    async with Client(server) as client:
        profile, swaps = await call(client, "profile_model", model=model, cases=[case]), []
        for hotspot in profile["hotspots"]:
            print("    {name}: {share:.1%} in {calls} calls, ceiling {ceiling}".format(**hotspot))
            if (kernel := HERE / f"{hotspot['name']}.py").exists():
                verdict = await call(
                    client, "build_and_test", task=hotspot["task"], kernel=str(kernel)
                )
                if verdict["status"] == "passed":
                    swaps.append(f"{hotspot['name']}=run:{verdict['run_id']}")
        if not swaps:
            return False
        baselines = ["compile"] if profile["device"] != "cpu" else []
        verdict = await call(
            client, "test_model", model=model, cases=[case], swaps=swaps, baselines=baselines
        )
    for swap in verdict["swaps"]:
        print("    {name}: {hits} hits, saving {saved_us} us".format(**swap))
    return bool(verdict["status"] == "passed")


if __name__ == "__main__":
    sys.exit(0 if anyio.run(lambda: main(*sys.argv[1:])) else 1)
