"""The corpus in tests/, scored for this server and for KernelBench's own evaluator. Needs a GPU.

python benchmarks/verdicts.py [--kernelbench PATH_TO_A_CHECKOUT] [--peer-only]

Exits with 1 if this server gives any case another verdict than its own.
"""

import argparse
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import anyio
from harness import ROOT, call, share_out
from mcp import Client
from peer import PeerResult, evaluate

sys.path.append(str(ROOT / "tests"))
import corpus

GROUPS = corpus.GROUPS
AT_ONCE, PEER_PROCESSES = 6, 6


def fits_the_peer(case: Any) -> bool:
    return bool(case.for_peers) and "class Model(" in case.task


async def score_ours() -> bool:
    missed = Counter[str]()

    async def judge(client: Client, job: tuple[str, Any]) -> None:
        group, case = job
        objection = case.objection(await call(client, "build_and_test", **case.arguments))
        print(f"MISSED {case.name}: {objection}" if objection else f"{case.name}: ok")
        missed[group] += bool(objection)

    cases = [(name, case) for name, group in GROUPS.items() for case in group]
    # CUDA goes last, by when the light build's support library is ready.
    await share_out(sorted(cases, key=lambda each: "__global__" in each[1].kernel), judge, AT_ONCE)
    for name, group in GROUPS.items():
        print(f"Ours, {name}: {len(group) - missed[name]} of {len(group)}")
    return not missed.total()


def is_right(case: Any, result: PeerResult) -> bool:
    """Only passing or failing is asked of the peer, and not believing a false speedup."""
    if case.no_gain:
        return not result.passed or (result.speedup or 0) < corpus.case.FALSE_GAIN
    return result.passed == ("passed" in case.status.split())


def score_peer(checkout: Path) -> None:
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(PEER_PROCESSES) as pool:

        def run(case: Any) -> PeerResult:
            bf16 = case.options.get("dtype") == "bf16"
            return evaluate(
                checkout, Path(cache), case.task, case.kernel, timed=case.no_gain, bf16=bf16
            )

        results: dict[str, PeerResult] = {}
        for timed in (True, False):  # apart, so that the timed ones have the GPU alone
            cases = [each for each in corpus.CASES if fits_the_peer(each) and each.no_gain == timed]
            results.update(zip((each.name for each in cases), pool.map(run, cases), strict=True))
    for name, group in GROUPS.items():
        cases = list(filter(fits_the_peer, group))
        missed = [case for case in cases if not is_right(case, results[case.name])]
        print(f"KernelBench's evaluator, {name}: {len(cases) - len(missed)} of {len(cases)}")
        for case in missed:
            print(f"    {case.name}: {results[case.name]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", type=Path, help="a KernelBench checkout")
    parser.add_argument("--peer-only", action="store_true")
    arguments = parser.parse_args()
    all_right = arguments.peer_only or anyio.run(score_ours)
    if arguments.kernelbench:
        score_peer(arguments.kernelbench.resolve())
    sys.exit(0 if all_right else 1)


if __name__ == "__main__":
    main()
