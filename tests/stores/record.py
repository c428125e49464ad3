"""Writes the fixture for the current format: a run of each tool, and their export.

python tests/stores/record.py [FOLDER]

Without a GPU the kernels are PyTorch's, and `profile` is stored as unavailable.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import anyio

from kernelbench_core import Engine, RunStore
from kernelbench_core._results.store.database import VERSION

HERE = Path(__file__).resolve().parent
SOFTMAX = HERE.parent.parent / "tasks/softmax"
SLOW_ON_CPU = """import torch
BLOCK = 512
def kernel_function(x):
    wide = [(part - x.amax(-1, True)).float().exp() for part in x.split(BLOCK, -1)]
    total = sum(part.sum(-1, True) for part in wide)
    return (torch.cat(wide, -1) / total).to(x.dtype)
"""
FAST_ON_CPU = "def kernel_function(x):\n    return x.softmax(-1)\n"
MODEL = """import torch


class Softmax(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.softmax = torch.nn.Parameter(torch.randn(16)), Softmax()

    def forward(self, x):
        return self.softmax(x * self.scale)


def get_inputs():
    return [torch.randn(8, 16)]
"""


async def run_each_tool():
    slow, fast = ((SOFTMAX / name).read_text() for name in ("starter.py", "solution.py"))
    async with Engine() as engine:
        if not (await engine.environment()).gpu:
            slow, fast = SLOW_ON_CPU, FAST_ON_CPU
        wrong = slow.replace("/ total", "* total")
        await engine.build_and_test("softmax", slow, tag="first é", wait_s=600)
        await engine.build_and_test("softmax", wrong)
        await engine.profile("softmax", slow)
        tuned = await engine.tune("softmax", slow, ["BLOCK=512,2048"])
        await engine.compare("softmax", [fast, f"run:{tuned.run_id}", wrong])
        await engine.benchmark("softmax", fast, sweep="cols=256..16384:*4", samples=20)
        await engine.build_and_test("softmax", fast, baseline=f"run:{tuned.run_id}")
        await engine.profile_model(MODEL)
        await engine.test_model(MODEL, [f"Softmax={FAST_ON_CPU}"])
        await engine.ship("softmax", fast, name="softmax", cases=["rows=8,cols=16"], wait_s=600)


with tempfile.TemporaryDirectory() as home:
    os.environ["KERNELBENCH_HOME"] = home
    anyio.run(run_each_tool)
    folder = Path(sys.argv[1]) if sys.argv[1:] else HERE / str(VERSION)
    shutil.copytree(Path(home, "runs"), folder, ignore=shutil.ignore_patterns("servers"))
    with (folder / "export.jsonl").open("w") as lines:
        lines.writelines(f"{json.dumps(each)}\n" for each in RunStore().export())
