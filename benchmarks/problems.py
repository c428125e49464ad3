"""The three tools on unchanged, full-size KernelBench problems. Needs a GPU.

python benchmarks/problems.py --kernelbench PATH_TO_A_CHECKOUT

Prints a Markdown table, and exits with 1 if any call does not pass. Where `kernels/` has nothing
for a problem, the kernel is its starter, which is its own code: that speedup should be 1.
"""

import argparse
import sys
from pathlib import Path

import anyio
from harness import ROOT, call, find_problems, fresh_server
from mcp import Client

PROBLEMS = {
    (1, 1): None,
    (1, 5): None,  # a Python float among the inputs
    (1, 19): "relu.py",
    (1, 51): None,  # 8 GiB in, integers out
    (1, 95): None,  # integer labels in, a scalar out
    (2, 1): "conv_relu_bias.py",
    (2, 12): "gemm_leaky_relu.py",
    (2, 66): None,  # dropout
    (3, 4): None,
    (3, 9): None,  # batch norm in training mode
    (3, 33): None,  # state outside the state_dict
    (3, 43): None,
}


async def run_three_tools(client: Client, name: str, task: str, kernel: str | None) -> bool:
    starter = (await call(client, "get_task", task=task))["starter"]
    test = await call(client, "build_and_test", task=task, kernel=kernel or starter)
    deep = await call(client, "benchmark", task=task, kernel=kernel or starter)
    ranked = await call(client, "compare", task=task, kernels=[kernel or starter, starter])
    failed = [each for each in (test, deep, *ranked["ranking"]) if each["speedup"] is None]
    if failed:
        print(f"| {name} | {failed[0]['status']}: {failed[0]['summary']} |")
        return False
    case = deep["cases"][-1]
    ranks = [
        str(each["rank"]) for each in sorted(ranked["ranking"], key=lambda each: each["kernel"])
    ]
    cells = [
        name,
        "Triton" if kernel else "starter",
        f"{test['waited_s']:.1f} s",
        f"{test['speedup']:.3f}",
        f"{deep['speedup']:.3f} ({deep['speedup_low']:.3f} to {deep['speedup_high']:.3f})",
        f"{case['kernel_us']:g} us",
        case["timer"],
        ", ".join(ranks),
        ", ".join(each["code"] for each in deep["warnings"]),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return True


async def run_all(problems: dict[str, tuple[Path, str | None]]) -> bool:
    passed = []
    async with fresh_server() as client:
        print((await call(client, "environment"))["summary"], end="\n\n")
        print("| Task | Kernel | Verdict | Speedup | In depth | Time | Timer | Ranks | Warnings |")
        print("|---" * 9 + "|")
        for name, (path, file) in problems.items():
            kernel = str(ROOT / "benchmarks/kernels" / file) if file else None
            passed.append(await run_three_tools(client, name, str(path), kernel))
    return all(passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", type=Path, required=True, help="a KernelBench checkout")
    checkout = parser.parse_args().kernelbench
    problems = {}
    for (level, number), kernel in PROBLEMS.items():
        path = find_problems(checkout, [f"level{level}/{number}_*"])[0]
        problems[f"L{level}/{path.stem.rstrip('_')}"] = (path, kernel)
    sys.exit(0 if anyio.run(run_all, problems) else 1)


if __name__ == "__main__":
    main()
