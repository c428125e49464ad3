"""Every starter and Triton solution of the catalogue, checked and timed. Needs a GPU.

python benchmarks/catalogue.py

Prints a Markdown table, and exits with 1 if any kernel does not pass.
"""

import sys
from typing import Any

import anyio
from harness import ROOT, call, fresh_server, warning_codes


def describe(verdict: dict[str, Any]) -> str:
    if verdict["speedup"] is None:
        return f"{verdict['status']}: {verdict['summary']}"
    return f"{verdict['speedup']:.3g}"


async def run_all() -> bool:
    verdicts = []
    async with fresh_server() as client:
        print((await call(client, "environment"))["summary"], end="\n\n")
        print(
            "| Task | Reference | Starter | Solution | Of roofline | Warnings |\n"
            + "|---" * 6
            + "|"
        )
        for folder in sorted(each.parent for each in ROOT.glob("tasks/*/task.py")):
            own = [
                await call(client, "build_and_test", task=folder.name, kernel=str(kernel))
                for kernel in (folder / "starter.py", folder / "solution.py")
                if kernel.exists()
            ]
            case, speedups = (own[-1]["cases"] or [{}])[-1], [*map(describe, own), ""][:2]
            share = f"{case['roofline_share']:.0%}" if case.get("roofline_share") else ""
            cells = [folder.name, f"{case.get('baseline_us')} us", *speedups, share]
            print(f"| {' | '.join(cells)} | {', '.join(warning_codes(own[-1]))} |", flush=True)
            verdicts += own
    return all(each["speedup"] for each in verdicts)


if __name__ == "__main__":
    sys.exit(0 if anyio.run(run_all) else 1)
