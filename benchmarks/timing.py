"""The timers' accuracy, beside Triton's `do_bench` and KernelBench's event timer. Needs a GPU.

python benchmarks/timing.py --kernelbench PATH_TO_A_CHECKOUT [--plot FILE]

Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import importlib.util
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import numpy as np
import torch
from harness import ROOT, call, claims_difference, fresh_server, warning_codes
from mcp import Client
from triton.testing import do_bench

from kernelbench_core import Engine
from kernelbench_core.timing import measure

SPIN, ADD = (ROOT / "benchmarks/kernels" / name for name in ("spin.py", "padded_add.py"))
SPIN_TASK = """
import torch
CASES = [{"time_us": time_us} for time_us in (2, 10, 100, 1000)]
def make_inputs(time_us):
    return torch.randn(1), time_us
def reference(x, time_us):
    return 2 * x
"""
PLANTED_BUDGET_S = 0.3  # for each side, which leaves room for warming up and checks within 1 s
SETTLE_S = 2  # for replacement workers to finish warming up, before this process times anything

Peers = dict[str, Callable[[Callable[[], object]], float]]  # each gives a median in microseconds


def load(path: Path) -> dict[str, Any]:
    spec = importlib.util.spec_from_file_location(f"loaded_{path.stem}", path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return vars(module)


def load_peers(checkout: Path) -> Peers:
    events = load(checkout / "src/kernelbench/timing.py")["time_execution_with_cuda_event"]

    def kernelbench_us(function: Callable[[], object]) -> float:
        with contextlib.redirect_stdout(None):
            times_ms = events(function, [], num_trials=100, verbose=False, device=torch.device(0))
        return 1000 * float(statistics.median(times_ms))

    return {
        "do_bench": lambda function: 1000 * do_bench(function, return_mode="median"),
        "KernelBench": kernelbench_us,
    }


def verdict_line(check: str, is_met: bool) -> bool:
    print(f"{'MET' if is_met else 'MISSED'}: {check}\n")
    return is_met


async def spins(client: Client, peers: Peers) -> bool:
    verdict = await call(client, "build_and_test", task=SPIN_TASK, kernel=str(SPIN))
    await anyio.sleep(SETTLE_S)
    spin, x, errors = load(SPIN)["kernel_function"], torch.randn(1, device="cuda"), []
    for case in verdict["cases"]:
        time_us = int(case["name"].partition("=")[2])
        function = partial(spin, x, time_us)
        ours = {"server": case["kernel_us"], "library": measure(function).median_us}
        errors += [abs(each - time_us) / max(1, time_us / 100) for each in ours.values()]
        readings = ours | {name: peer(function) for name, peer in peers.items()}
        print(f"Spin of {time_us} us:", ", ".join(f"{n} {us:.2f}" for n, us in readings.items()))
    return verdict_line("spin kernels within 1 us or 1%", len(errors) == 8 and max(errors) <= 1)


def add_sizes(ceilings: dict[str, Any], least_us: float, steps: int, repeats: int) -> list[int]:
    """Elements for a vector add to take from `least_us` to 2 ms."""
    moving_us = np.geomspace(least_us, 2000, steps) - ceilings["launch_us"]
    blocks = moving_us * ceilings["tb_per_s"] * 1e6 / (3 * 4 * 1024)
    return [1024 * int(each) for each in blocks for _ in range(repeats)]


async def peers_speedups(peers: Peers, sizes: list[int], entry: str) -> dict[str, list[float]]:
    await anyio.sleep(SETTLE_S)
    names, speedups = load(ADD), {name: list[float]() for name in peers}
    for size in sizes:
        x, y = torch.randn(2, size, device="cuda")
        baseline, kernel = (partial(names[each], x, y) for each in ("kernel_function", entry))
        for name, peer in peers.items():
            speedups[name].append(peer(baseline) / peer(kernel))
    del x, y, baseline, kernel
    torch.cuda.empty_cache()
    return speedups


async def against_plain_add(
    client: Client, tool: str, size: int, entry: str, **options: Any
) -> dict[str, Any]:
    kernel, cases = f"{ADD}::{entry}", [f"n={size}"]
    verdict = await call(client, tool, task="vector_add", kernel=kernel, cases=cases, **options)
    if verdict["speedup"] is None or verdict["cases"][0]["timer"] != "trace":
        raise SystemExit(f"Not traced: {verdict}")
    case, log = (
        verdict["cases"][0],
        (await call(client, "get_run", run_id=verdict["run_id"]))["log"],
    )
    start_s = re.findall(r"\[([\d.]+) s\] warming up", log)[0]
    verdict["timing_s"] = verdict["elapsed_s"] - float(start_s)
    print(
        f"    {case['baseline_us']:g} us: {verdict['speedup']:.4f} ({verdict['speedup_low']:.4f} "
        f"to {verdict['speedup_high']:.4f}), with host {verdict['speedup_with_host']:.3f}, "
        f"{case['samples']} samples in {verdict['timing_s']:.2f} s {warning_codes(verdict) or ''}"
    )
    return verdict


async def against_itself(client: Client, peers: Peers, sizes: list[int]) -> bool:
    run = partial(against_plain_add, client, "build_and_test", baseline=str(ADD))
    verdicts = [await run(size, "kernel_function") for size in sizes]
    claimed = sum(map(claims_difference, verdicts))
    speedups = {"ours": [each["speedup"] for each in verdicts]}
    speedups |= await peers_speedups(peers, sizes, "kernel_function")
    near = {name: sum(abs(each - 1) <= 0.015 for each in found) for name, found in speedups.items()}
    for name, found in speedups.items():
        worst = max(abs(each - 1) for each in found)
        print(
            f"Against itself, {name}: {near[name]} of {len(sizes)} within 1.5%, worst {worst:.1%}"
        )
    allowed = len(sizes) // 20
    is_met = claimed <= allowed and near["ours"] >= len(sizes) - allowed
    return verdict_line(f"a kernel against itself; a difference was claimed in {claimed}", is_met)


async def planted(client: Client, peers: Peers, sizes: list[int]) -> bool:
    options = {"baselines": [str(ADD)], "budget_s": PLANTED_BUDGET_S}
    verdicts = [
        await against_plain_add(client, "benchmark", size, "slowed", **options) for size in sizes
    ]
    found = sum(each["speedup_high"] < 1 and each["timing_s"] <= 1 for each in verdicts)
    speedups = {"ours": [each["speedup"] for each in verdicts]}
    for name, ratios in (speedups | await peers_speedups(peers, sizes, "slowed")).items():
        print(f"Planted 2%, {name}: read {1 / max(ratios) - 1:.1%} to {1 / min(ratios) - 1:.1%}")
    check = f"a planted 2% slowdown, found within 1 s in {found} of {len(sizes)}"
    return verdict_line(check, found >= len(sizes) - len(sizes) // 20)


async def four_adds(engine: Engine, peers: Peers, plot: Path | None) -> bool:
    example = load(ROOT / "examples/vector_add/sweep.py")
    result = await example["sweep"](engine)
    if plot:
        example["plot"](result, plot)
    await anyio.sleep(SETTLE_S)
    sources = ROOT / "tasks/vector_add/solution.py", example["AUTOTUNED"]
    functions = [load(each)["kernel_function"] for each in sources]
    ties, costs_us = [], []
    for at in range(0, len(result.measurements), 4):
        static, autotuned, *_ = four = result.measurements[at : at + 4]
        ties.append(static.speedup_low <= 1 <= static.speedup_high)
        costs_us.append(autotuned.host_us - static.host_us)
        x, y = torch.randn(2, int(static.case[2:]), device="cuda", dtype=torch.bfloat16)
        readings = {"device": [each.median_us for each in four]}
        readings["host"] = [each.host_us for each in four]
        for name, peer in peers.items():
            readings[name] = [round(peer(partial(each, x, y)), 1) for each in functions]
        print(f"{static.case}: {readings}")
    check = (
        f"static and autotuned tie on {sum(ties)} of {len(ties)} sizes, and the autotuner costs "
        f"the host {min(costs_us):.1f} to {max(costs_us):.1f} us"
    )
    return verdict_line(check, all(ties) and statistics.median(costs_us) > 0)


async def run_all(checkout: Path, repeats: int, plot: Path | None) -> bool:
    peers = load_peers(checkout)
    async with fresh_server() as client, Engine() as engine:  # a whole sweep is too large for MCP
        print((await engine.environment()).summary)
        ceilings = (await call(client, "benchmark", task="vector_add", samples=5))["ceilings"]
        print(f"Ceilings: {ceilings}\n")
        checks = [
            await spins(client, peers),
            await against_itself(client, peers, add_sizes(ceilings, 2, 10, repeats)),
            await planted(client, peers, add_sizes(ceilings, 55, 5, repeats)),
            await four_adds(engine, peers, plot),
        ]
    return all(checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", type=Path, required=True, help="a KernelBench checkout")
    parser.add_argument("--repeats", type=int, default=4, help="runs at each size")
    parser.add_argument("--plot", type=Path, help="where to save the plot of the vector adds")
    arguments = parser.parse_args()
    sys.exit(
        0 if anyio.run(run_all, arguments.kernelbench, arguments.repeats, arguments.plot) else 1
    )


if __name__ == "__main__":
    main()
