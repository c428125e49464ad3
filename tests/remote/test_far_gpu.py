"""What needs the other machine's GPU, through another environment's command in place of ssh."""

import sys
from pathlib import Path

import pytest
from box import script
from support import ROOT, SLOW_ADD, expect, needs_ncu, start_server

pytestmark = pytest.mark.gpu

KERNEL = str(ROOT / "tasks/vector_add/solution.py")


@pytest.fixture(scope="module")
def far_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("far")
    settings = f"unset KERNELBENCH_REMOTE\nexport KERNELBENCH_HOME={folder}/home"
    text = f'#!/bin/sh\n{settings}\nexec {sys.executable} -P -m kernelbench_mcp "$@"\n'
    return script(folder / "kernelbench-mcp", text)


@pytest.fixture(scope="module")
def remote(home, far_command):
    with start_server(home, KERNELBENCH_REMOTE=str(far_command)) as started:
        yield started


@needs_ncu
def test_a_profilers_report_comes_back(remote, home):
    result = expect(remote.finish("profile", task=SLOW_ADD, kernel=KERNEL, tool="ncu"), "passed")
    report = Path(result["files"]["report.ncu-rep"])
    assert result["counters"] and report.is_relative_to(home) and report.stat().st_size > 10_000


def test_a_shipped_package_comes_back(remote, tmp_path):
    verdict = remote.finish("ship", task=SLOW_ADD, kernel=KERNEL, out=str(tmp_path), name="add")
    assert expect(verdict, "passed")["custom_kernel_share"] == 1 and verdict["guards"]
    assert "in a CUDA graph | passed" in (tmp_path / "README.md").read_text()


@needs_ncu
def test_once_runs_under_the_profiler_that_the_command_names(cli, far_command):
    ncu = "ncu --target-processes all --clock-control none --nvtx --nvtx-include kernelbench/"
    command = f"{ncu} --section LaunchStats {far_command}"
    finished = cli("once", SLOW_ADD, KERNEL, KERNELBENCH_REMOTE=command)
    printed = finished.stdout + finished.stderr
    assert (finished.returncode, printed.count("Grid Size")) == (0, 1), printed
