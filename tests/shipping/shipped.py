"""Shipping through the server, and using what it wrote in a Python that cannot import it."""

import subprocess
import sys
import textwrap

from support import code, expect

# References repeat their work, so that no kernel here is ever measurably slower.
ROW_SUM = code("""
    CASES = [{"rows": 64, "cols": 200}]
    def make_inputs(rows, cols):
        return (torch.randn(rows, cols),)
    def reference(x):
        return [x.sum(-1) for _ in range(100)][0]
""")
_PRELUDE = """
import sys
sys.modules["kernelbench_core"] = sys.modules["kernelbench_mcp"] = None
sys.path.insert(0, sys.argv[1])
import torch
from torch.testing import assert_close
torch.manual_seed(0)
if torch.cuda.is_available():
    torch.set_default_device("cuda")

def by_kernel(function, *args, **kwargs):
    "Whether the call reaches a kernel, and its result."
    calls = []
    def watch(frame, event, _):
        is_ours = frame.f_code.co_filename.endswith("_runtime/kernels.py")
        calls.append(is_ours and frame.f_code.co_qualname == "Kernel.__call__")
    sys.setprofile(watch)
    try:
        result = function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return any(calls), result

def same(function, reference, *args, kernel, **tolerance):
    is_by_kernel, result = by_kernel(function, *args)
    assert is_by_kernel == kernel, [getattr(each, "shape", each) for each in args]
    assert_close(result, reference(*args), **{"rtol": 1e-3, "atol": 1e-3, **tolerance})
"""


def ship(server, out, task, kernel="", name="mine", **options):
    arguments = {"task": str(task), "kernel": str(kernel), "out": str(out), "name": name}
    return server.finish("ship", **arguments, **options)


def shipped(*arguments, **options):
    return expect(ship(*arguments, **options), "passed")


def use(out, script, folder="src"):
    command = [sys.executable, "-P", "-c", _PRELUDE + textwrap.dedent(script), str(out / folder)]
    ending = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert not ending.returncode, ending.stdout + ending.stderr[-4000:]
    return ending.stdout
