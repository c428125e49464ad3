"""The catalogue's solutions against the fastest library that is installed. Needs a GPU.

python benchmarks/catalogue.py [TASK ...] [--libraries]

Prints a Markdown table, and exits with 1 if a kernel fails. With --libraries, each library
is judged as a kernel instead, on every trial.
"""

import argparse
import runpy
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import anyio
from harness import ROOT, call, share_out, warning_codes
from mcp import Client

TASKS = ROOT / "tasks"
HEADINGS = ("Task", "Baseline", "Its time", "Speedup", "With host", "Roofline", "Limits", "Others")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def describe(name: str, verdict: dict[str, Any]) -> list[str]:
    case = (verdict["cases"] or [{}])[-1]
    if verdict["status"] != "passed" or not case.get("baseline_us"):
        return [name, f"{verdict['status']}: {verdict['summary']} {verdict['warnings']}"]
    others = (
        f"{each['name']} " + (f"{each['time_us']:.3g} us" if "time_us" in each else each["status"])
        for each in verdict.get("libraries", [])
        if not each["used"]
    )
    notes = {"serial_wgmma", "noisy", "gpu_shared", "throttled", "timer_fallback"} & {
        *warning_codes(verdict)
    }
    return [
        name,
        verdict["baseline"].removeprefix("library:"),
        f"{case['baseline_us']:.4g} us",
        " ".join([f"{verdict['speedup']:.3g}", *sorted(notes)]) if verdict["speedup"] else "",
        f"{verdict['speedup_with_host']:.3g}" if verdict["speedup_with_host"] else "",
        f"{case['roofline_share']:.0%}" if case["roofline_share"] else "",
        ", ".join(each["code"] for each in verdict["limits"]),
        ", ".join(others),
    ]


async def time_solutions(names: list[str], at_once: int) -> list[dict[str, Any]]:
    verdicts = []

    async def run(client: Client, name: str) -> None:
        solution = TASKS / name / "solution.py"
        kernel = {"kernel": str(solution)} if solution.exists() else {}
        options = {"baselines": ["library"], "samples": 30, **kernel}
        verdicts.append(await call(client, "benchmark", task=name, **options))
        row(*describe(name, verdicts[-1]))

    row(*HEADINGS)
    print("|---" * len(HEADINGS) + "|")
    await share_out(names, run, at_once)
    if speedups := [each["speedup"] for each in verdicts if each["speedup"]]:
        ahead = sum((each["speedup_low"] or 0) > 1 for each in verdicts)
        print(f"Geometric mean {geometric_mean(speedups):.3g} of {len(speedups)}; {ahead} ahead.")
    return verdicts


async def judge_libraries(names: list[str], at_once: int) -> list[dict[str, Any]]:
    verdicts = []

    async def run(client: Client, pair: tuple[str, str]) -> None:
        options = {"task": pair[0], "kernel": f"library:{pair[1]}", "timed": False}
        verdicts.append(verdict := await call(client, "build_and_test", **options))
        row(*pair, verdict["status"], verdict["summary"])

    pairs = [(name, library) for name in names for library in libraries_of(TASKS / name)]
    await share_out(pairs, run, at_once)
    return verdicts


def libraries_of(folder: Path) -> list[str]:
    return list(runpy.run_path(str(folder / "task.py")).get("LIBRARIES", ()))


def main() -> None:
    catalogue = sorted(each.parent.name for each in TASKS.glob("*/task.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=catalogue)
    parser.add_argument("--libraries", action="store_true")
    parser.add_argument("--at-once", type=int, default=4, help="each is still timed alone")
    options = parser.parse_args()
    measure = judge_libraries if options.libraries else time_solutions
    verdicts = anyio.run(measure, options.tasks, options.at_once)
    sys.exit(any(each["status"] not in ("passed", "unavailable") for each in verdicts))


if __name__ == "__main__":
    main()
