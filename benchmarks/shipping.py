"""The Llama example, shipped, and timed in an environment that lacks this project. Needs a GPU.

python benchmarks/shipping.py [--accept CODE ...] [MODEL CASE]

This project must be an editable install, which the new environment then cannot see.
"""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path
from typing import Any

import anyio
from harness import ROOT, call, fresh_server

LLAMA = ROOT / "examples/faster_llama"
AS_A_USER = """
import copy, importlib.util, statistics, sys, time, warnings
import torch, transformers
from faster_llama import apply

assert not importlib.util.find_spec("kernelbench_core")
sizes = {name: int(size) for name, size in (each.split("=") for each in sys.argv[2].split(","))}
config = transformers.AutoConfig.from_pretrained(sys.argv[1])
with torch.device("cuda"):
    eager = transformers.AutoModel.from_config(config).eval()
    tokens = torch.randint(config.vocab_size, (sizes["batch"], sizes["length"]))
with warnings.catch_warnings(action="error"):
    faster = apply(copy.deepcopy(eager))

def seconds(model):
    torch.cuda.synchronize()
    start = time.perf_counter()
    model(tokens, use_cache=False)
    torch.cuda.synchronize()
    return time.perf_counter() - start

with torch.no_grad():
    theirs, ours = (each(tokens, use_cache=False)[0].float() for each in (eager, faster))
    rounds = [(seconds(eager), seconds(faster)) for _ in range(25)][5:]
print(*map(statistics.median, zip(*rounds)), float((ours - theirs).norm() / theirs.norm()))
"""


async def ship(out: Path, model: str, case: str, accept: list[str]) -> dict[str, Any]:
    swaps = [f"{each.stem}={each}" for each in sorted(LLAMA.glob("Llama*.py"))]
    arguments = {"model": model, "cases": [case], "swaps": swaps, "accept": accept}
    async with fresh_server() as client:
        verdict = await call(client, "ship", name="faster_llama", out=str(out), **arguments)
        print(f"{verdict['status']} in {verdict['waited_s']:.0f} s: {verdict['summary']}")
        print(*verdict["guards"], *verdict["limits"], sep="\n")
    return verdict


def time_as_a_user(folder: Path, model: str, case: str) -> list[float]:
    venv.create(environment := folder / "environment")
    (site,) = environment.glob("lib/python*/site-packages")
    (site / "torch.pth").write_text(sysconfig.get_path("purelib"))
    python, offline = (
        environment / "bin/python",
        ["--no-deps", "--no-index", "--no-build-isolation"],
    )
    subprocess.run([python, "-m", "pip", "install", "-q", *offline, folder / "out"], check=True)
    printed = subprocess.check_output([python, "-I", "-c", AS_A_USER, model, case], text=True)
    return list(map(float, printed.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=str(LLAMA))
    parser.add_argument("case", nargs="?", default="batch=8,length=1024")
    parser.add_argument("--accept", action="append", default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        verdict = anyio.run(ship, out, options.model, options.case, options.accept)
        if verdict["status"] != "passed":
            sys.exit(verdict["next_step"])
        eager_s, faster_s, error = time_as_a_user(Path(folder), options.model, options.case)
    speedup = eager_s / faster_s
    print(
        f"For a user: {eager_s * 1000:.1f} ms eager and {faster_s * 1000:.1f} ms with the package, "
        f"or {speedup:.3f}x. That is {speedup / verdict['speedup'] - 1:+.1%} from the verdict's "
        f"{verdict['speedup']}. The outputs differ by {error:.1%}."
    )


if __name__ == "__main__":
    main()
