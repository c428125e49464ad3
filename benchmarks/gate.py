"""False alarms and catches of `--max-slowdown`, through the real command. Needs a GPU.

python benchmarks/gate.py [--runs 100]

A Triton vector add is committed to `main` in a temporary repository, and held against `git:main`:
first unchanged, and then, a fifth as often, with 10% more work. Exits with 1 after a false alarm, a
miss, or a run that the gate could not judge.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KERNEL = (Path(__file__).parent / "kernels/padded_add.py").read_text()
SLOWED = KERNEL.replace("work=1)", "work=1.1)")  # it ends by doing its first 10% again
LIMIT_PERCENT = 3
UNCHANGED_FOR_EACH_SLOWED = 5
COMMAND_LIMIT_S = 120


@dataclass(frozen=True)
class Gated:
    exit_code: int
    verdict: dict[str, Any]  # empty if the command printed none
    words: str

    @property
    def status(self) -> str:
        """The gate's, if the exit code agrees: a wrong kernel or a crash also exits with 1."""
        found = self.verdict.get("gate", {}).get("status"), self.exit_code
        return str(found[0]) if found in (("passed", 0), ("failed", 1)) else "not_judged"

    def change_percent(self, field: str = "speedup") -> float:
        return 100 * (1 / float(self.verdict[field]) - 1)


class Repository:
    def __init__(self, folder: Path, elements: int) -> None:
        self._folder, self._elements = folder / "repository", elements
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            "GIT_CONFIG_GLOBAL": os.devnull,
            "KERNELBENCH_HOME": str(folder / "home"),
        }
        self._folder.mkdir()
        self.write(KERNEL)
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for words in (["init", "-b", "main"], ["add", "."], [*identity, "commit", "-m", "Start"]):
            self._run("git", *words).check_returncode()

    def write(self, kernel: str) -> None:
        (self._folder / "add.py").write_text(kernel)

    def gate(self) -> Gated:
        finished = self.command(
            *("test", "vector_add", "add.py", "--case", f"n={self._elements}", "--json"),
            *("--baseline", "git:main", "--max-slowdown", str(LIMIT_PERCENT)),
        )
        verdict = json.loads(finished.stdout or "{}")
        words = f"{verdict.get('summary', '')} {finished.stderr}".strip()
        return Gated(finished.returncode, verdict, words)

    def command(self, *words: str) -> subprocess.CompletedProcess[str]:
        return self._run(sys.executable, "-P", "-m", "kernelbench_mcp", *words)

    def _run(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            words,
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=COMMAND_LIMIT_S,
        )


def series(repository: Repository, label: str, runs: int, at_once: int, right: str) -> Counter[str]:
    """Commands overlap to hide their start-up. The service still times each job alone."""
    start = time.monotonic()
    with ThreadPoolExecutor(at_once) as threads:
        found = list(threads.map(lambda _: repository.gate(), range(runs)))
    print(f"\n{label}: {runs} runs in {time.monotonic() - start:.0f} s")
    for each in (each for each in found if each.status != right):
        print(f"    exit code {each.exit_code}: {each.words}")
    if judged := [each for each in found if each.status != "not_judged"]:
        for name, field in (("slowdown", "speedup"), ("interval's low end", "speedup_high")):
            read = [each.change_percent(field) for each in judged]
            middle = statistics.median(read)
            print(f"    {name}: median {middle:+.2f}%, {min(read):+.2f}% to {max(read):+.2f}%")
        timers = Counter(each.verdict["cases"][0]["timer"] for each in judged)
        warnings = Counter(one["code"] for each in judged for one in each.verdict["warnings"])
        print(f"    timers {dict(timers)}, warnings {dict(warnings)}", flush=True)
    return Counter(each.status for each in found)


def measure(repository: Repository, runs: int, at_once: int) -> bool:
    first = repository.gate()  # it starts the service, compiles, and measures the ceilings
    if first.status == "not_judged":
        raise SystemExit(f"The gate cannot judge here (exit code {first.exit_code}): {first.words}")
    case = first.verdict["cases"][0]
    print(f"{first.verdict['device']}: {case['baseline_us']:g} us on case {case['name']}")
    print(f"The first run, which is not counted: {first.status}", flush=True)
    unchanged = series(repository, "Unchanged", runs, at_once, right="passed")
    repository.write(SLOWED)
    slowed_runs = math.ceil(runs / UNCHANGED_FOR_EACH_SLOWED)
    slowed = series(repository, "With 10% more work", slowed_runs, at_once, right="failed")
    print(f"\nFalse alarms at {LIMIT_PERCENT}%: {unchanged['failed']} of {runs}")
    print(f"Regressions caught: {slowed['failed']} of {slowed_runs}")
    print(f"Not judged: {(unchanged + slowed)['not_judged']}")
    return unchanged["passed"] == runs and slowed["failed"] == slowed_runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="of the unchanged kernel")
    parser.add_argument("--at-once", type=int, default=4, help="commands that run side by side")
    parser.add_argument("--elements", type=int, default=2**24, help="a multiple of 1024")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.at_once, arguments.elements) < 1 or arguments.elements % 1024:
        parser.error("Give counts of 1 or more, and a multiple of 1024 for --elements.")
    assert SLOWED != KERNEL, "padded_add.py no longer has the default that this changes"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        repository = Repository(Path(folder), arguments.elements)
        try:
            is_met = measure(repository, arguments.runs, arguments.at_once)
        finally:
            repository.command("stop")
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
