"""Call-to-verdict time and memory, beside KernelBench's own evaluator. Needs a GPU.

python benchmarks/turnaround.py --kernelbench PATH_TO_A_CHECKOUT [--only PART] [--solutions RUN ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import anyio
import cuda_turnaround
import light_builds
import psutil
import pynvml
from harness import ROOT, call, fresh_server, gpu_used_bytes, never_seen, report, time_verdicts
from peer import evaluate

SOFTMAX_PROBLEM = """
import torch

rows = cols = 4096

class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1)

def get_inputs():
    return [torch.rand(rows, cols)]

def get_init_inputs():
    return []
"""
AS_MODEL = """
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(x)
"""
PARTS = ("triton", "cuda", "extensions")
SETTLE_S = 3  # for replacement workers to finish warming up


def softmax_kernel(*, as_model: bool) -> str:
    source = never_seen((ROOT / "tasks/softmax/solution.py").read_text(), "softmax")
    return source.replace("kernel_function", "launch") + AS_MODEL if as_model else source


def relu_kernel() -> str:
    return never_seen((ROOT / "benchmarks/kernels/relu.py").read_text(), "relu")


def theirs(checkout: Path, label: str, problem: str, kernels: list[str]) -> float:
    """One process a kernel, as its scripts run it, with one Triton cache among them."""
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for kernel in kernels:
            start = time.perf_counter()
            result = evaluate(checkout, Path(cache), problem, kernel, timed=True)
            seconds.append(time.perf_counter() - start)
            if not result.speedup:
                raise SystemExit(f"The peer did not time {label}: {result}")
    return report(f"KernelBench's evaluator, {label}", seconds)


async def report_memory(when: str, gpu_before_bytes: int) -> None:
    await anyio.sleep(SETTLE_S)
    (server,) = psutil.Process().children()
    print(
        f"Memory {when}: server {server.memory_info().rss / 1e6:.0f} MB resident; idle workers "
        f"{(gpu_used_bytes() - gpu_before_bytes) / 1e9:.2f} GB of GPU memory"
    )


async def measure_start() -> None:
    seconds = []
    for _ in range(5):
        launched = time.perf_counter()
        async with fresh_server() as client:
            await client.list_tools()
            seconds.append(time.perf_counter() - launched)
    report("Launch to tools/list", seconds)


async def measure_ours(relu_problem: Path, repeats: int) -> tuple[float, float]:
    gpu_before_bytes, launched = gpu_used_bytes(), time.perf_counter()
    async with fresh_server() as client:
        environment = await call(client, "environment")
        print(f"Launch to first worker ready: {time.perf_counter() - launched:.2f} s")
        print(environment["summary"], environment["checks"][0]["detail"])
        await report_memory("before any call", gpu_before_bytes)

        def softmaxes(count: int, *, as_model: bool = True) -> list[str]:
            return [softmax_kernel(as_model=as_model) for _ in range(count)]

        await time_verdicts(client, "Softmax, first call", SOFTMAX_PROBLEM, softmaxes(1), 0)
        softmax_s = await time_verdicts(
            client, "Softmax, back to back", SOFTMAX_PROBLEM, softmaxes(repeats), 0
        )
        await time_verdicts(client, "Softmax, 1.5 s apart", SOFTMAX_PROBLEM, softmaxes(5), 1.5)
        natives = softmaxes(repeats, as_model=False)
        await time_verdicts(
            client, "Catalogue softmax (two cases), back to back", "softmax", natives, 0
        )
        await report_memory("after softmax", gpu_before_bytes)
        relus = [relu_kernel() for _ in range(3)]
        relu_s = await time_verdicts(client, "Level 1 problem 19", str(relu_problem), relus, 0)
        await report_memory("after problem 19", gpu_before_bytes)
        resnet = str(relu_problem.parent.parent / "level3/9_ResNet18.py")  # loads cuDNN and cuBLAS
        await call(client, "build_and_test", task=resnet, kernel=resnet)
        await report_memory("after ResNet18", gpu_before_bytes)
    return softmax_s, relu_s


def measure_triton(checkout: Path, repeats: int, *, with_peer: bool) -> None:
    relu_problem = checkout / "KernelBench/level1/19_ReLU.py"
    pynvml.nvmlInit()
    anyio.run(measure_start)
    softmax_s, relu_s = anyio.run(measure_ours, relu_problem, repeats)
    if with_peer:
        kernels = [softmax_kernel(as_model=True) for _ in range(3)]
        print(f"    {theirs(checkout, 'softmax', SOFTMAX_PROBLEM, kernels) / softmax_s:.1f}x ours")
        peer_s = theirs(checkout, "problem 19", relu_problem.read_text(), [relu_kernel()])
        print(f"    {peer_s / relu_s:.1f}x ours")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernelbench", type=Path, required=True, help="a KernelBench checkout")
    parser.add_argument("--only", choices=PARTS, action="append", help="default: all")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--no-peer", action="store_true", help="the peer takes several minutes")
    parser.add_argument(
        "--solutions",
        type=Path,
        nargs="+",
        default=[],
        help="KernelBench run folders, with eval_results.json, to draw public extensions from",
    )
    arguments = parser.parse_args()
    checkout, parts = arguments.kernelbench.resolve(), arguments.only or PARTS
    if not (checkout / "KernelBench/level1").is_dir():
        parser.error(f"{checkout} is not a KernelBench checkout: it has no KernelBench/level1")
    if "triton" in parts:
        measure_triton(checkout, arguments.repeats, with_peer=not arguments.no_peer)
    if "cuda" in parts:
        cuda_turnaround.measure(checkout, with_peer=not arguments.no_peer)
    if "extensions" in parts:
        anyio.run(light_builds.compare_with_full, checkout, arguments.solutions)


if __name__ == "__main__":
    main()
