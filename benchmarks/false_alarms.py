"""KernelBench problems at full size, each with its own reference as the kernel. Needs a GPU.

python benchmarks/false_alarms.py --kernelbench PATH_TO_A_CHECKOUT [PATTERN ...]

Prints a line for each, and exits with 1 if any is neither passed nor a bad task. Every fifth
problem is timed too, since timed outputs are checked.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import anyio
from harness import call, find_problems, problem_number, share_out, warning_codes
from mcp import Client

TIMED_EVERY = 5


async def run_all(problems: list[Path], at_once: int) -> bool:
    statuses, warnings = Counter[str](), Counter[str]()

    async def run(client: Client, problem: Path) -> None:
        timed = problem_number(problem) % TIMED_EVERY == 0
        source = str(problem)
        verdict = await call(client, "build_and_test", task=source, kernel=source, timed=timed)
        statuses[verdict["status"]] += 1
        warnings.update(warning_codes(verdict))
        words = verdict["summary"] if timed or verdict["status"] != "passed" else ""
        print(
            f"{problem.parent.name}/{problem.stem}: {verdict['status']}, own share "
            f"{verdict['custom_kernel_share']}, {warning_codes(verdict)} {words}"
        )

    await share_out(problems, run, at_once)
    print(f"{len(problems)} problems: {dict(statuses)}\nWarnings: {dict(warnings)}")
    return statuses.keys() <= {"passed", "bad_task"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", type=Path, required=True, help="a KernelBench checkout")
    parser.add_argument("--at-once", type=int, default=2)
    parser.add_argument("patterns", nargs="*", default=["level[123]/*"], help="like level1/45_*")
    arguments = parser.parse_args()
    problems = find_problems(arguments.kernelbench, arguments.patterns)
    sys.exit(0 if anyio.run(run_all, problems, arguments.at_once) else 1)


if __name__ == "__main__":
    main()
