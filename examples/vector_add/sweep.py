"""Vector add in bf16, four ways, with device time and host time apart. Needs a GPU and matplotlib.

python examples/vector_add/sweep.py [PLOT_FILE]
"""

import sys
from pathlib import Path

import anyio

from kernelbench_core import BenchmarkVerdict, Engine

AUTOTUNED = Path(__file__).resolve().with_name("autotuned.py")
NAMES = ("static Triton", "autotuned Triton", "eager", "torch.compile")


class NotTimedError(Exception):
    pass


async def sweep(engine: Engine) -> BenchmarkVerdict:
    solutions = (await engine.get_task("vector_add")).examples  # in several languages
    static = next(each for each in solutions if Path(each).name == "solution.py")
    result = await engine.benchmark(
        "vector_add",
        static,
        baselines=[str(AUTOTUNED), "reference", "compile"],
        dtype="bf16",
        sweep="n=2**10..2**24",
        budget_s=0.15,
        wait_s=1000,
    )
    if result.executed_on != "gpu" or any(each.speedup is None for each in result.baselines):
        warnings = " ".join(each.message for each in result.warnings)
        raise NotTimedError(f"Not all four were timed on a GPU. {result.summary} {warnings}")
    return result


def plot(result: BenchmarkVerdict, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    device, host = figure.subplots(1, 2, sharex=True)
    for number, (name, marker) in enumerate(zip(NAMES, "ox+.", strict=True)):
        measured = result.measurements[number :: len(NAMES)]
        sizes = [int(each.case.removeprefix("n=")) for each in measured]
        style = {"marker": marker, "fillstyle": "none", "linewidth": 1, "label": name}
        device.loglog(sizes, [each.median_us for each in measured], **style)
        host.plot(sizes, [each.host_us for each in measured], **style)
    device.set_xscale("log", base=2)
    device.yaxis.set_major_formatter("{x:g}")
    device.set(title="Device time", xlabel="elements", ylabel="microseconds")
    host.set(title="Host time", xlabel="elements", ylim=(0, None))
    device.legend()
    figure.suptitle(f"Vector add in bf16, cold L2, {result.device}")
    figure.savefig(path, dpi=110)


async def main(path: Path) -> None:
    async with Engine() as engine:
        result = await sweep(engine)
    print(result.summary)
    plot(result, path)


if __name__ == "__main__":
    try:
        anyio.run(main, Path(sys.argv[1] if sys.argv[1:] else "vector_add.png"))
    except NotTimedError as error:
        sys.exit(str(error))
