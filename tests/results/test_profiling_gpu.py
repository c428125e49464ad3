"""`profile` on kernels with planted faults, through the real tools."""

import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, codes, expect, function, needs_ncu

from kernelbench_core._contracts.settings import Settings

pytestmark = pytest.mark.gpu

PLANTED = ROOT / "tests/results/planted"
TASK = str(PLANTED / "task.py")
NCU = shutil.which("ncu")
needs_sanitizer = pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs it")


def profile(server, name, **options):
    (kernel,) = PLANTED.glob(f"{name}.*")
    result = server.finish("profile", task=TASK, kernel=str(kernel), **options)
    print(json.dumps(result), server.log(result["run_id"]))
    return result


def occupancy_of(share):
    return None if Settings.read().portable else pytest.approx(share, abs=0.001)


@pytest.mark.parametrize("cause", ["launch_bound", "small_grid", "register_spills"])
def test_the_trace_names_the_planted_cause(server, cause):
    result = expect(profile(server, cause), "passed", cause)
    assert result["findings"][0]["cause"] == cause


@needs_ncu
@pytest.mark.parametrize("cause", ["uncoalesced_access", "bank_conflicts", "register_spills"])
def test_nsight_compute_names_the_planted_cause(server, cause):
    result = expect(profile(server, cause, tool="ncu"), "passed", cause)
    assert result["findings"][0]["cause"] == cause
    assert Path(result["files"]["report.ncu-rep"]).stat().st_size > 10_000
    (counters,), (kernel,) = result["counters"], result["timeline"]["kernels"]
    assert kernel["occupancy"] == occupancy_of(counters["occupancy"])
    assert counters["stalls"] and 0 < counters["dram_share"] < 1


def test_a_trace_has_both_sides_and_a_file_for_perfetto(server):
    result = expect(profile(server, "launch_bound", code=True), "passed")
    own, theirs = result["timeline"], result["baseline_timeline"]
    (kernel,) = own["kernels"]
    assert (kernel["name"], kernel["launches"], kernel["grid"]) == ("twice", 64, [256, 1, 1])
    assert kernel["spill_bytes"] == 0 and kernel["occupancy"] == occupancy_of(1)
    assert own["gaps_us"] > own["busy_us"] > 0
    assert (theirs["launches"], theirs["gaps_us"]) == (1, 0)
    events = json.loads(Path(result["files"]["trace.json"]).read_text())["traceEvents"]
    assert sum(each["name"] == "twice" and each["ph"] == "X" for each in events) == 64
    assert "STG.E" in server.log(result["run_id"], "kernel.sass")


def test_a_kernel_at_the_roofline_is_told_so_and_a_backward_pass_is_traced(server):
    solution = str(ROOT / "tasks/softmax/solution.py")
    result = expect(server.finish("profile", task="softmax", kernel=solution), "passed")
    assert [each["cause"] for each in result["findings"]] == ["memory_bound"]
    both = server.finish("profile", task=TASK, kernel=function("return 2 * x"), backward=True)
    assert expect(both, "passed", "library_bound")["timeline"]["launches"] == 2


@needs_sanitizer
@pytest.mark.parametrize(
    ("name", "phrase"), [("out_of_bounds", "Invalid __global__ write"), ("race", "Race reported")]
)
def test_the_sanitizer_gives_the_line_of_the_planted_fault(server, name, phrase):
    result = expect(profile(server, name, tool="sanitizer"), "runtime_error", phrase)
    lines = (PLANTED / f"{name}.py").read_text().split("\n")
    first = result["diagnostics"][0]
    assert first["file"] == f"{name}.py"
    assert lines[first["line"] - 1].endswith("the fault")


@needs_sanitizer
@pytest.mark.parametrize(("has_barrier", "status"), [(False, "incorrect"), (True, "passed")])
def test_benchmark_finds_a_race_that_no_trial_shows(server, has_barrier, status):
    kernel = (PLANTED / "hidden_race.py").read_text().replace("False", str(has_barrier))
    options = {"cases": ["rows=37,cols=101"], "baselines": ["reference"], "samples": 5}
    result = expect(server.finish("benchmark", task=TASK, kernel=kernel, **options), status)
    assert has_barrier or "Race reported" in result["summary"]
    assert not result["limits"]
    assert ("trial_skipped" in codes(result)) == Settings.read().portable


@needs_sanitizer
def test_a_kernel_under_a_tool_is_still_confined_and_can_be_found_clean(server, tmp_path):
    (secret := tmp_path / "secret").write_text("x")
    probes = f"""
import os, socket
def is_refused(action):
    try:
        action()
    except PermissionError:
        return True
assert is_refused(lambda: open({str(secret)!r}))
assert is_refused(lambda: os.listdir({str(tmp_path)!r}))
assert is_refused(lambda: socket.socket(socket.AF_UNIX).connect({str(secret)!r}))
"""
    kernel = (PLANTED / "small_grid.py").read_text() + probes
    result = server.finish("profile", task=TASK, kernel=kernel, tool="sanitizer")
    expect(result, "passed", "no bad access on 2 cases")


@needs_ncu
def test_the_single_call_is_all_that_the_nvtx_range_holds(python):
    ncu = [NCU, "--clock-control", "none", "--nvtx", "--nvtx-include", "kernelbench/"]
    ncu += ["--section", "LaunchStats"]
    run = (
        "import subprocess, sys; a = sys.argv[1:]; subprocess.run([x or sys.executable for x in a])"
    )
    once = ["", "-m", "kernelbench_mcp", "once", TASK, PLANTED / "uncoalesced_access.cu"]
    finished = python("-c", run, *ncu, *once)
    assert finished.stdout.count('Profiling "') == 1, finished
    assert 'Profiling "twice"' in finished.stdout
