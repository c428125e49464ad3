"""An optimisation loop on a real MCP client: propose, test, read the diagnosis, keep the best.

    python examples/agent_loop.py softmax
    python examples/agent_loop.py softmax --endpoint http://localhost:8000/v1 --model NAME

With an endpoint, proposals come from any model behind an OpenAI-style chat API, with the key in
LLM_API_KEY if it needs one. That path has been tried only against a local mock. Without one, they
come from doubling and halving the kernel's top-level constants.
"""

import argparse
import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import anyio
import httpx2
from mcp import Client, StdioServerParameters

KEY_VARIABLE = "LLM_API_KEY"
REPLY_LIMIT_S = 600
CONSTANT = re.compile(r"^([A-Z][A-Z0-9_]*) = (\d+)\b", re.MULTILINE)
CODE_BLOCK = re.compile(r"^```[\w+]*\r?\n(.*?)^```", re.MULTILINE | re.DOTALL)
INSTRUCTIONS = (
    "You write fast GPU kernels. Each turn, change one thing, guided by the diagnosis. Answer with "
    "the whole new file in one code block."
)

Result = dict[str, Any]


class Stop(Exception):
    """The loop cannot go on. The message says why."""


@dataclass(frozen=True)
class Attempt:
    source: str
    verdict: Result

    @property
    def name(self) -> str:
        return f"run:{self.verdict['run_id']}"


class Proposer(Protocol):
    async def propose(self, best: Attempt, last: Attempt) -> str | None:
        """The next kernel to try, or None if it has no more."""


class ParameterSearch:
    """Climbs from the best kernel to any neighbour that has not been tried."""

    def __init__(self) -> None:
        self._tried: set[str] = set()

    async def propose(self, best: Attempt, last: Attempt) -> str | None:
        self._tried.add(last.source)
        for constant in CONSTANT.finditer(best.source):
            (start, end), value = constant.span(2), int(constant[2])
            for other in (value * 2, max(1, value // 2)):
                if (
                    source := f"{best.source[:start]}{other}{best.source[end:]}"
                ) not in self._tried:
                    return source
        return None


class Model:
    def __init__(self, endpoint: str, name: str, client: Client, task: str) -> None:
        self._url, self._name = f"{endpoint.rstrip('/')}/chat/completions", name
        self._client, self._task = client, task

    async def propose(self, best: Attempt, last: Attempt) -> str | None:
        task = await call(self._client, "get_task", task=self._task)
        parts = [
            f"The task:\n```\n{task['source']}```\n{task['calling_convention']}",
            f"The best kernel so far:\n```\n{best.source}```\n{await self._diagnosis(best)}",
        ]
        if last is not best:
            parts.append(
                f"Your last try was not kept:\n```\n{last.source}```\n{words(last.verdict)}"
            )
        reply = await self._ask("\n\n".join(parts))
        # A reply with no block goes as it is, and the model is shown why it was refused.
        return max(CODE_BLOCK.findall(reply), key=len, default=f"{reply}\n")

    async def _diagnosis(self, best: Attempt) -> str:
        if best.verdict["status"] != "passed" or best.verdict["executed_on"] != "gpu":
            return words(best.verdict)
        profile = await call(self._client, "profile", task=self._task, kernel=best.name)
        return f"{words(profile)}\n{json.dumps(profile['timeline'])}"

    async def _ask(self, prompt: str) -> str:
        key = os.getenv(KEY_VARIABLE)
        messages = [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": prompt},
        ]
        try:
            async with httpx2.AsyncClient(timeout=REPLY_LIMIT_S) as http:
                reply = await http.post(
                    self._url,
                    json={"model": self._name, "messages": messages},
                    headers={"Authorization": f"Bearer {key}"} if key else {},
                )
            return str(reply.raise_for_status().json()["choices"][0]["message"]["content"])
        except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
            advice = f"Check --endpoint, --model and {KEY_VARIABLE}."
            raise Stop(f"The model gave no answer: {error!r}. {advice}") from None


def words(result: Result) -> str:
    errors = (f"Line {each['line']}: {each['message']}" for each in result["diagnostics"])
    return "\n".join([f"{result['status']}: {result['summary']}", *errors, result["next_step"]])


async def call(client: Client, tool: str, /, **arguments: Any) -> Result:
    reply = await client.call_tool(tool, arguments)
    if reply.is_error:
        raise Stop(" ".join(getattr(each, "text", "") for each in reply.content))
    result: Result = reply.structured_content
    if tool != "get_run" and result.get("status") == "running":
        while result["status"] == "running":
            result = (await call(client, "get_run", run_id=result["run_id"]))["result"]
    return result


async def attempt(client: Client, task: str, source: str, best: Attempt | None) -> Attempt:
    """Timed against the best in one interleaved run, which tells small gains from noise."""
    baseline = best.name if best and best.verdict["status"] == "passed" else "reference"
    verdict = await call(client, "build_and_test", task=task, kernel=source, baseline=baseline)
    print(f"run:{verdict['run_id']} {verdict['status']}: {verdict['summary']}", flush=True)
    return Attempt(source, verdict)


async def improve(
    client: Client, task: str, first: Attempt, proposer: Proposer, steps: int
) -> Attempt:
    best = last = first
    for _ in range(steps):
        if not (source := await proposer.propose(best, last)):
            break
        try:
            last = await attempt(client, task, source, best)
        except Stop as refusal:  # it has no entry point, say
            print(f"refused: {refusal}")
            verdict = {"status": "refused", "summary": refusal, "next_step": "", "diagnostics": []}
            last = Attempt(source, verdict)
        is_first_pass = last.verdict["status"] == "passed" != best.verdict["status"]
        if is_first_pass or (last.verdict.get("speedup_low") or 0) > 1:
            best = last
    return best


async def optimise(client: Client, options: argparse.Namespace) -> bool:
    """Whether it ends with a right kernel, measurably faster than the first if that was right."""
    task = options.task
    source = options.kernel or (await call(client, "get_task", task=task))["starter"]
    first = await attempt(client, task, source, None)
    if first.verdict["status"] in ("bad_task", "unavailable"):
        raise Stop(first.verdict["next_step"])
    if first.verdict["executed_on"] == "interpreter":
        raise Stop("Triton kernels cannot be timed without a GPU.")
    model = options.endpoint and Model(options.endpoint, options.model, client, task)
    best = await improve(client, task, first, model or ParameterSearch(), options.steps)
    if best is first:
        print("Nothing beat the first kernel.")
        return False
    # Measured again, since the run that made it the best may have been a lucky one.
    baselines = ["reference", first.name] if first.verdict["status"] == "passed" else ["reference"]
    final = await call(client, "benchmark", task=task, kernel=best.name, baselines=baselines)
    print(f"\nThe best is {best.name}. {final['summary']}")
    for each in (each for each in final["baselines"][1:] if each["speedup"]):
        interval = f"{each['speedup_low']:.3g} to {each['speedup_high']:.3g}"
        print(f"Its speedup over the first kernel is {each['speedup']:.3g}x ({interval}).")
    print(f"Print it with: kernelbench-mcp show {best.verdict['run_id']} kernel")
    gains = [each["speedup_low"] or 0 for each in final["baselines"][1:]]
    return final["status"] == "passed" and all(each > 1 for each in gains)


async def main(options: argparse.Namespace) -> int:
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "kernelbench_mcp", "serve"],
        env={name: value for name, value in os.environ.items() if name != KEY_VARIABLE},
    )
    async with Client(server) as client:
        try:
            return 0 if await optimise(client, options) else 1
        except Stop as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", help="a catalogue name or a path")
    parser.add_argument("--kernel", type=Path, help="a file to start from, in place of the starter")
    parser.add_argument("--steps", type=int, default=12, help="the most proposals to try")
    parser.add_argument("--endpoint", help="the address before /chat/completions")
    parser.add_argument("--model", help="the name that the endpoint knows it by")
    options = parser.parse_args()
    if bool(options.endpoint) != bool(options.model):
        parser.error("give both --endpoint and --model, or neither")
    try:
        options.kernel = options.kernel and options.kernel.read_text("utf-8-sig") + "\n"
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read --kernel as UTF-8 text: {error}")
    return options


if __name__ == "__main__":
    sys.exit(anyio.run(main, read_options()))
