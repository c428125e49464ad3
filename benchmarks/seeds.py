"""The catalogue's solutions on many seeds, in fp32 and bf16. Needs a GPU.

python benchmarks/seeds.py [TASK ...]

Exits with 1 if any run does not pass.
"""

import argparse
import sys
from collections import Counter

import anyio
from harness import ROOT, call, share_out, warning_codes
from mcp import Client


async def run_all(tasks: list[str], seeds: int, at_once: int) -> bool:
    passed: list[bool] = []

    async def run(client: Client, job: tuple[str, str]) -> None:
        task, dtype = job
        kernel = str(ROOT / "tasks" / task / "solution.py")
        statuses, warnings = Counter[str](), Counter[str]()
        for seed in range(seeds):
            options = {"dtype": dtype, "seed": seed, "timed": False}
            verdict = await call(client, "build_and_test", task=task, kernel=kernel, **options)
            statuses[verdict["status"]] += 1
            warnings.update(warning_codes(verdict))
            passed.append(verdict["status"] == "passed")
            if not passed[-1]:
                print(f"    {task}, {dtype}: {verdict['summary']}")
        print(f"{task}, {dtype}: {dict(statuses)}, warnings {dict(warnings)}")

    await share_out([(task, dtype) for task in tasks for dtype in ("fp32", "bf16")], run, at_once)
    print(f"{sum(passed)} of {len(passed)} passed")
    return all(passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--at-once", type=int, default=4)
    catalogue = sorted(path.parent.name for path in ROOT.glob("tasks/*/solution.py"))
    parser.add_argument("tasks", nargs="*", default=catalogue)
    arguments = parser.parse_args()
    sys.exit(0 if anyio.run(run_all, arguments.tasks, arguments.seeds, arguments.at_once) else 1)


if __name__ == "__main__":
    main()
