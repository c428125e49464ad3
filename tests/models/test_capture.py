"""Tasks made of a program's own calls, and tasks with tensor files."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import safetensors.torch
import torch
from support import code, codes, function

from kernelbench_core import RequestError, capture

SCRIPT = code("""
    from kernelbench_core import capture
    from ops import Gain, pick

    OFFSET = 3
    def shifted(x, *, by=1):
        return x * by + OFFSET

    with capture(pick, "picked"), capture(Gain, "gain", backward=True):
        for rows in (4, 4, 9):
            table = torch.randn(6, rows).T
            table[0, 0] = 12345
            pick(table, torch.tensor([3, 0]))
            Gain()(table)
    with capture(shifted, "shifted"):
        shifted(torch.randn(8), by=2)
""")
OPS = code("""
    def pick(table, rows):
        return table[rows] * 2
    class Gain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(6))
        def forward(self, x):
            return x * self.gain
""")


def test_a_programs_calls_are_judged_as_they_stand(server, python, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "ops.py").write_text(OPS)
    assert python("train.py").stderr == ""
    (tmp_path / "ops.py").unlink()
    picked = tmp_path / "picked"
    assert len(server.call("get_task", task=str(picked))["cases"]) == 2
    body = "assert t.stride(0) == 1\nreturn 2 * t.index_select(0, i)"
    verdict = server.test(picked, function(body, "t, i"))
    assert (verdict["status"], "fixed_inputs" in codes(verdict)) == ("passed", False)
    assert verdict["speedup"] > 0
    clamped = server.check(picked, function("return 2 * t[i].clamp(max=1e4)", "t, i"))
    assert "trial 1" in clamped["summary"]
    gain = server.test(tmp_path / "gain", function("return w * x", "x, w"))
    assert gain["cases"][0]["kernel_backward_us"]
    (tmp_path / "shifted/kernel.py").write_text(function("return 3 + by * x", "x, by"))
    assert server.check(tmp_path / "shifted", "")["status"] == "passed"


def test_tensors_past_the_limit_are_drawn_and_indices_never_are(server, tmp_path):
    def gather(values, index):
        return values[index]

    with pytest.warns(UserWarning, match="left out"), capture(gather, tmp_path, max_bytes=5000):
        for count in (10, 10_000):
            assert len(gather(torch.randn(100_000), torch.arange(count))) == count
    (kept,) = safetensors.torch.load_file(tmp_path / "tensors.safetensors").values()
    assert kept.tolist() == list(range(10))
    assert server.test(tmp_path, function("return x.take(i)", "x, i"))["status"] == "passed"


def test_an_input_that_the_call_changes_is_an_output(server, tmp_path):
    def accumulate(total, x):
        total += x

    with capture(accumulate, tmp_path):
        accumulate(torch.randn(32), torch.randn(32))
    kernels = (function(each, "total, x") for each in ("total.add_(x)", "total.sub_(x)"))
    assert [server.check(tmp_path, each)["status"] for each in kernels] == ["passed", "incorrect"]


def test_only_a_capture_is_overwritten_and_only_by_a_whole_one(tmp_path):
    def double(x):
        return x * 2

    (tmp_path / "task.py").write_text("mine")
    with pytest.raises(RequestError, match="not a capture"), capture(double, tmp_path):
        pass
    for size in (3, 5):
        with capture(double, folder := tmp_path / "new"):
            double(torch.randn(size))
        with (folder / "task.py").open("a") as file:
            file.write(f"NOTE_{size} = 1\n")
    assert "NOTE_3 = 1" in (folder / "task.py").read_text()
    with pytest.raises(RequestError, match="not called"), capture(double, folder):
        pass
    with pytest.raises(ZeroDivisionError), capture(double, folder):
        double(torch.randn(7) + 1 // 0)
    assert "x=(5,)" in (folder / "calls.json").read_text()
    with pytest.raises(RequestError, match=r"type\(module\)"), capture(torch.nn.ReLU(), folder):
        pass


@pytest.mark.slow
def test_state_outside_the_arguments_is_recorded_or_refused(server, python, tmp_path):
    (tmp_path / "ops.py").write_text(
        "SCALE, TABLE = 1.0, {}\n"
        "def scaled(x):\n    return x * SCALE\n"
        "def looked_up(x):\n    return x * TABLE.get('scale', 1)\n"
    )
    script = """
        import ops
        from kernelbench_core import capture
        ops.SCALE = ops.TABLE["scale"] = 7.0
        for name in ("scaled", "looked_up"):
            with capture(f"ops:{name}", name):
                getattr(ops, name)(torch.randn(32))
    """
    assert python("-c", code(script)).stderr == ""
    starter = server.call("get_task", task=str(tmp_path / "scaled"))["starter"]
    assert "SCALE = 7.0" in starter
    assert server.check(tmp_path / "scaled", starter)["status"] == "passed"
    assert "not recorded" in server.check(tmp_path / "looked_up", starter)["summary"]


def test_only_the_functions_own_finished_calls_count_in_any_thread(tmp_path):
    def make(factor):
        return lambda x: x.view(2, -1) * factor

    wanted, sibling = make(2), make(3)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with capture(wanted, tmp_path):
            sibling(torch.ones(6))
            assert pool.submit(wanted, torch.ones(3)).exception()
            assert pool.submit(wanted, torch.ones(4)).result().sum() == 8
    assert list(json.loads((tmp_path / "calls.json").read_text())["cases"]) == ["x=(4,)"]


def test_a_damaged_recording_is_refused(server, tmp_path):
    with capture(torch.nn.ReLU, tmp_path):
        torch.nn.ReLU()(torch.randn(4))
    calls = tmp_path / "calls.json"
    text = calls.read_text()
    calls.write_text(text.replace("{", '{"project": ["../secret.py"],', 1))
    assert "outside its folder" in server.error("get_task", task=str(tmp_path))
    calls.write_text(text[:-9])
    assert "damaged" in server.error("get_task", task=str(tmp_path))


@pytest.mark.parametrize(
    "load",
    [
        "load_file(Path(__file__).with_name('table.safetensors'))['table']",
        "torch.load(Path(__file__).parent / 'data' / f'table_{2 * 8}.pt')",
        "torch.from_numpy(numpy.load('table.npy'))",
    ],
)
def test_a_task_loads_tensor_files_from_beside_itself(server, tmp_path, load):
    table = torch.randn(16)
    (tmp_path / "data").mkdir()
    safetensors.torch.save_file({"table": table}, tmp_path / "table.safetensors")
    torch.save(table, tmp_path / "data/table_16.pt")
    numpy.save(tmp_path / "table.npy", table.numpy())
    (tmp_path / "task.py").write_text(
        code(f"""
        import numpy
        from pathlib import Path
        from safetensors.torch import load_file
        TABLE = {load}
        def make_inputs():
            return torch.randn(16), TABLE.clone()
        def reference(x, table):
            return x * table
    """)
    )
    verdict = server.test(tmp_path, function("return table * x", "x, table"))
    assert (verdict["status"], bool(verdict["speedup"])) == ("passed", True), verdict
