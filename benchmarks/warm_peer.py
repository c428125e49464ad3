"""New Triton kernels from call to verdict, beside flashinfer-bench's warm worker. Needs a GPU.

python benchmarks/warm_peer.py [--flashinfer-bench PATH_TO_A_CHECKOUT] [--calls N]

The peer needs its own requirements, with cupti-python. Both sides start with empty caches.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
import pynvml
from harness import call, fresh_server, gpu_used_bytes, report, time_verdicts
from turnaround import softmax_kernel

SIDE = 4096
REFERENCE = "def {name}(x):\n    return x.softmax(-1)\n"
TASK = f"""
import torch

CASES = [{{"side": {SIDE}}}]

def make_inputs(side):
    return (torch.randn(side, side),)

{REFERENCE.format(name="reference")}"""
PAUSE_S = 2
IDLE_S = 5
PEER_LIMIT_S = 120


def new_kernels(count: int) -> list[str]:
    return [softmax_kernel(as_model=False) for _ in range(count)]


async def ours(calls: int) -> float:
    async with fresh_server() as client:
        await time_verdicts(client, "Ours, the first call", TASK, new_kernels(1), 0)
        median_s = await time_verdicts(client, "Ours, back to back", TASK, new_kernels(calls), 0)
        await time_verdicts(client, f"Ours, {PAUSE_S} s apart", TASK, new_kernels(5), PAUSE_S)
        untimed = [
            await call(client, "build_and_test", task=TASK, kernel=kernel, timed=False)
            for kernel in new_kernels(calls)
        ]
        assert all(each["status"] == "passed" for each in untimed)
        report("Ours, untimed", [each["waited_s"] for each in untimed])
    return median_s


def from_a_shell(calls: int) -> None:
    pynvml.nvmlInit()
    before_bytes, seconds = gpu_used_bytes(), []
    with tempfile.TemporaryDirectory() as home:
        settings = {"KERNELBENCH_HOME": home, "KERNELBENCH_IDLE_S": str(IDLE_S)}
        Path(home, "task.py").write_text(TASK)
        for kernel in new_kernels(1 + calls):
            Path(home, "kernel.py").write_text(kernel)
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "kernelbench_mcp", "test", "task.py", "kernel.py"],
                cwd=home,
                env=os.environ | settings,
                capture_output=True,
                check=True,
            )
            seconds.append(time.perf_counter() - start)
        report("From a shell, the first command", seconds[:1])
        report("From a shell, later commands", seconds[1:])
        held_bytes = gpu_used_bytes() - before_bytes
        time.sleep(IDLE_S + PAUSE_S)
        left_bytes = gpu_used_bytes() - before_bytes
    print(f"GPU memory held: {held_bytes / 1e9:.2f} GB, and {left_bytes / 1e9:.2f} GB once idle")


def theirs(checkout: Path, calls: int) -> float:
    """In this process, with its default settings, and not counting its imports."""
    sys.path.insert(0, str(checkout))
    import flashinfer_bench as peer
    from flashinfer_bench.serve.scheduler import Scheduler

    matrix = {"shape": ["side", "side"], "dtype": "float32"}
    definition = peer.Definition(
        name="softmax",
        op_type="softmax",
        axes={"side": {"type": "var"}},
        inputs={"x": matrix},
        outputs={"y": matrix},
        reference=REFERENCE.format(name="run"),
    )
    sizes = {"uuid": "square", "axes": {"side": SIDE}, "inputs": {"x": {"type": "random"}}}
    problems = peer.TraceSet(
        definitions={"softmax": definition},
        workloads={"softmax": [peer.Trace(definition="softmax", workload=sizes)]},
    )
    start, seconds = time.perf_counter(), []
    scheduler = Scheduler(problems, peer.BenchmarkConfig(), ["cuda:0"])
    for number, kernel in enumerate(new_kernels(1 + calls)):
        solution = peer.Solution(
            name=f"kernel_{number}",
            definition="softmax",
            author="benchmark",
            sources=[{"path": "kernel.py", "content": kernel}],
            spec={
                "language": "triton",
                "target_hardware": ["cuda"],
                "entry_point": "kernel.py::kernel_function",
                "destination_passing_style": False,
            },
        )
        scheduler.task_store.wait_for_all([job := scheduler.submit(solution)], PEER_LIMIT_S)
        seconds.append(time.perf_counter() - start)
        done = scheduler.task_store.get_task(job)
        if not done.traces or done.traces[0].evaluation.status.value != "PASSED":
            raise SystemExit(f"The peer did not pass it: {done.error or done.traces}")
        start = time.perf_counter()
    scheduler.shutdown()
    report("flashinfer-bench, the first call", seconds[:1])
    median_s = report("flashinfer-bench, back to back", seconds[1:])
    print(f"    {done.traces[0].evaluation.performance}")
    return median_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flashinfer-bench", type=Path, help="a checkout of it")
    parser.add_argument("--calls", type=int, default=12)
    arguments = parser.parse_args()
    ours_s = anyio.run(ours, arguments.calls)
    from_a_shell(arguments.calls // 2)
    if checkout := arguments.flashinfer_bench:
        with tempfile.TemporaryDirectory() as cache:
            os.environ |= {"TRITON_CACHE_DIR": cache, "FIB_CACHE_PATH": cache}
            print(f"We are {theirs(checkout.resolve(), arguments.calls) / ours_s:.2f}x as fast.")


if __name__ == "__main__":
    main()
