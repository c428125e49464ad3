"""Other tools' own tasks and kernels, unchanged. Needs a GPU, and a checkout of each to be run.

python benchmarks/formats.py --sol-execbench PATH --gpu-mode PATH --packages FOLDER...

Prints a Markdown table. Some of the kernels are meant to be wrong, so read it beside
`docs/reference/compatibility.md`, which says what each should give.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import anyio
from harness import ROOT, call, share_out, warning_codes
from mcp import Client

Job = tuple[str, dict[str, Any]]  # a name, and the arguments of build_and_test


def sol_execbench(checkout: Path) -> Iterator[Job]:
    for definition in sorted(checkout.glob("examples/*/*/definition.json")):
        yield (
            f"{definition.parent.parent.name}/{definition.parent.name}",
            {"task": definition.parent},
        )


def flashinfer(checkout: Path) -> Iterator[Job]:
    for tree in sorted(each.parent for each in checkout.rglob("definitions/")):
        for definition in tree.glob("definitions/*.json"):
            for solution in tree.glob("solutions/*.json"):
                yield definition.stem, {"task": definition, "kernel": solution}


def kernelagent(checkout: Path) -> Iterator[Job]:
    for problem in sorted(checkout.glob("examples/*/problem.py")):
        yield problem.parent.name, {"task": problem.parent, "dtype": "bf16"}  # as its tests run


def gpu_mode(checkout: Path) -> Iterator[Job]:
    for problem in sorted(each.parent for each in checkout.glob("problems/pmpp_v2/*/task.yml")):
        yield f"{problem.name}/submission.py", {"task": problem}
        for kernel in sorted(problem.glob("solutions/*/*.py")):
            name = f"{problem.name}/{kernel.parent.name}/{kernel.name}"
            yield name, {"task": problem, "kernel": kernel}


def liger(checkout: Path) -> Iterator[Job]:
    kernel = f"{checkout}/src/liger_kernel/ops/rms_norm.py::LigerRMSNormFunction.apply"
    yield "rms_norm", {"task": ROOT / "benchmarks/kernels/rms_norm_task.py", "kernel": kernel}


def packages(folder: Path) -> Iterator[Job]:
    yield folder.name, {"folder_path": folder}


PEERS: dict[str, Callable[[Path], Iterator[Job]]] = {
    each.__name__: each
    for each in (sol_execbench, flashinfer, kernelagent, gpu_mode, liger, packages)
}


async def run(client: Client, job: Job) -> None:
    name, arguments = job
    texts = {argument: str(value) for argument, value in arguments.items()}
    verdict = await call(client, "build_and_test", **texts)
    status = verdict["status"]
    if status == "incorrect" and name.startswith(("sol_execbench", "flashinfer")):
        as_origin = await call(client, "build_and_test", tolerance="origin", timed=False, **texts)
        status += f"; by its own format's rule, {as_origin['status']}"
    cells = [
        name,
        status,
        f"{verdict['waited_s']:.1f} s",
        verdict["summary"].partition("\n")[0],
        verdict.get("binding") or verdict["build"] or "",
        ", ".join(warning_codes(verdict)),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for peer in PEERS:
        parser.add_argument(f"--{peer.replace('_', '-')}", type=Path, nargs="+", default=[])
    parser.add_argument("--match", default="", help="a pattern for the names of the kernels to run")
    parser.add_argument("--at-once", type=int, default=1, help="more overlap their builds")
    arguments = parser.parse_args()
    jobs: list[Job] = []
    for peer, find in PEERS.items():
        for path in getattr(arguments, peer):
            found = [(f"{peer}: {name}", request) for name, request in find(path.resolve())]
            if not found:
                parser.error(f"{path} holds no {peer} example. Give the root of its checkout")
            jobs += [job for job in found if re.search(arguments.match, job[0])]
    if not jobs:
        parser.error("nothing to run. Give the path of at least one checkout, or widen --match")
    print(
        "| Kernel | Status | Waited | Summary | Binding or build | Warnings |\n" + "|---" * 6 + "|"
    )
    anyio.run(share_out, jobs, run, arguments.at_once)


if __name__ == "__main__":
    main()
