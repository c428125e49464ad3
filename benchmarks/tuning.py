"""`tune` beside `triton.autotune` and an exhaustive search, on a tiled matmul. Needs a GPU.

python benchmarks/tuning.py [--repeats N]

Each side starts with empty caches. Neither is charged for importing torch or starting CUDA.
"""

import argparse
import itertools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import Any

import anyio
from harness import ROOT, call, fresh_server, report

SOLUTION = ROOT / "benchmarks/kernels/tiled_matmul.py"
SPACE = {
    "TILE_M": (64, 128),
    "TILE_N": (64, 128, 256),
    "TILE_K": (32, 64),
    "WARPS": (4, 8),
    "STAGES": (3, 4),
}
SIZE = 4096
ROUNDS = 40
START_S = 6  # for the server's spare workers to start CUDA


def name_of(values: Any) -> str:
    return ",".join(f"{name}={value}" for name, value in zip(SPACE, values, strict=True))


async def ours() -> dict[str, Any]:
    async with fresh_server() as client:
        await call(client, "environment")
        await anyio.sleep(START_S)
        space = [f"{name}={','.join(map(str, values))}" for name, values in SPACE.items()]
        result = await call(client, "tune", task="matmul", kernel=str(SOLUTION), space=space)
        if result["status"] != "passed" or result["tried"] != result["configurations"]:
            raise SystemExit(f"The search did not finish: {result}")
        return result


def theirs() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        printed = subprocess.check_output([sys.executable, __file__, "--peer"], env=environment)
    found: dict[str, Any] = json.loads(printed.splitlines()[-1])
    return found


def autotune_then_time_all() -> None:
    """Then torch's profiler times each configuration in turn, round after round, with a cold L2."""
    import torch
    import triton

    kernel = runpy.run_path(str(SOLUTION))["matmul"]
    a, b, out = (torch.randn(SIZE, SIZE, dtype=torch.half, device="cuda") for _ in range(3))
    configs = {
        name_of(values): triton.Config(
            dict(zip(SPACE, values[:3], strict=False), BAND=8), values[3], values[4]
        )
        for values in itertools.product(*SPACE.values())
    }

    def grid(given: dict[str, int]) -> tuple[int]:
        return (SIZE // given["TILE_M"] * (SIZE // given["TILE_N"]),)

    tuned = triton.autotune(list(configs.values()), key=["m", "n", "k"])(kernel)
    torch.cuda.synchronize()
    start = time.perf_counter()
    tuned[grid](a, b, out, SIZE, SIZE, SIZE)
    torch.cuda.synchronize()
    time_s = time.perf_counter() - start

    launch = partial(kernel[grid], a, b, out, SIZE, SIZE, SIZE)
    filler = torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _, config in itertools.product(range(ROUNDS), configs.values()):
            time.sleep(0.002)  # or the GPU would reach its power limit, and slow its clock
            filler.max()
            launch(**config.all_kwargs())
            torch.cuda.synchronize()
    spans = [each.time_range for each in profile.events() if each.name == "matmul"]
    samples_us = [each.elapsed_us() for each in sorted(spans, key=lambda each: each.start)]
    assert len(samples_us) == ROUNDS * len(configs)
    choice = next(name for name, config in configs.items() if config is tuned.best_config)
    medians_us = {
        name: statistics.median(samples_us[at :: len(configs)]) for at, name in enumerate(configs)
    }
    print(json.dumps({"time_s": time_s, "choice": choice, "times_us": medians_us}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        autotune_then_time_all()
        return
    ours_s, theirs_s = [], []
    for _ in range(arguments.repeats):
        result, peer = anyio.run(ours), theirs()
        times_us = peer["times_us"]
        best = min(times_us, key=times_us.get)
        print(f"{result['device']}: of {len(times_us)}, {best} takes {times_us[best]:.1f} us")
        for who, choice, time_s in (
            ("tune", name_of(result["winner"].values()), result["waited_s"]),
            ("triton.autotune", peer["choice"], peer["time_s"]),
        ):
            loss = times_us[choice] / times_us[best] - 1
            print(f"    {who} chose {choice}, {loss:.1%} slower, in {time_s:.1f} s", flush=True)
        ours_s.append(result["waited_s"])
        theirs_s.append(peer["time_s"])
    print(f"{report('tune', ours_s) / report('triton.autotune', theirs_s):.2f} of its time")


if __name__ == "__main__":
    main()
