"""How often a KernelBench problem is said to differ in speed from its own code.

python benchmarks/ties.py --kernelbench PATH_TO_A_CHECKOUT [PATTERN ...]

Prints a Markdown table, and exits with 1 if over one run in twenty claims a difference. Unlike the
vector add of `timing.py`, these are calls of many launches.
"""

import argparse
import sys
from pathlib import Path

import anyio
from harness import call, claims_difference, find_problems, fresh_server
from mcp import Client

MODELS = ["level3/4_*", "level3/9_*", "level3/20_*"]  # LeNet-5, ResNet-18 and MobileNetV2


async def count_claims(client: Client, problem: Path, repeats: int) -> int:
    task, verdicts = str(problem), []
    starter = (await call(client, "get_task", task=task))["starter"]
    for _ in range(repeats):
        verdicts.append(await call(client, "benchmark", task=task, kernel=starter))
        if verdicts[-1]["speedup"] is None:
            raise SystemExit(f"{problem.stem} was not timed: {verdicts[-1]['summary']}")
    claimed = sum(map(claims_difference, verdicts))
    speedups = sorted(each["speedup"] for each in verdicts)
    measured = verdicts[-1]["measurements"][0]
    cells = [
        problem.stem,
        f"{measured['median_us']:g} us",
        measured["timer"],
        str(measured["launches"] or ""),
        f"{claimed} of {repeats}",
        " ".join(f"{each:.3f}" for each in speedups),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return claimed


async def run_all(problems: list[Path], repeats: int) -> bool:
    async with fresh_server() as client:
        print((await call(client, "environment"))["summary"], end="\n\n")
        print("| Task | Time | Timer | Launches | Differences claimed | Speedups |")
        print("|---" * 6 + "|")
        claims = [await count_claims(client, problem, repeats) for problem in problems]
    return sum(claims) <= len(problems) * repeats // 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", type=Path, required=True, help="a KernelBench checkout")
    parser.add_argument("--repeats", type=int, default=10, help="runs of each problem")
    parser.add_argument("patterns", nargs="*", default=MODELS, help="like level3/9_*")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    problems = find_problems(arguments.kernelbench, arguments.patterns)
    sys.exit(0 if anyio.run(run_all, problems, arguments.repeats) else 1)


if __name__ == "__main__":
    main()
