"""Kernels and tasks that live in a user's own repository."""

import os
import subprocess

import pytest
from support import DOUBLE, code, expect, function, start_server

TASK = code("""
    from pkg.plain import cube
    BACKWARD = True
    def make_inputs():
        return (torch.randn(8, 50),)
    def reference(x):
        return cube(x)
""")
OPS = code("""
    from pkg import registry
    from ..helpers import square

    registry.only_once()

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return square(x) * x

        @staticmethod
        def backward(ctx, incoming):
            return 3 * square(*ctx.saved_tensors) * incoming
""")
FILES = {
    "pyproject.toml": "",
    "checks/task.py": TASK,
    "src/pkg/__init__.py": "import importlib\nimportlib.import_module('pkg.' + 'fast.ops')\n",
    "src/pkg/plain.py": "def cube(x):\n    return x**3\n",
    "src/pkg/helpers.py": "def square(x):\n    return sum([x * x / 512] * 512)\n",
    "src/pkg/registry.py": "only_once = [1].pop\n",
    "src/pkg/fast/ops.py": OPS,  # in a folder with no __init__.py
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def repository(tmp_path):
    write(tmp_path, FILES)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        subprocess.run(["git", "-C", tmp_path, *command], check=True, capture_output=True)
    return tmp_path


def test_an_operator_is_checked_both_ways_and_timed_against_its_last_commit(server, repository):
    task, kernel = repository / "checks/task.py", f"{repository}/src/pkg/fast/ops.py::Fused.apply"
    write(repository, {"src/pkg/helpers.py": "def square(x):\n    return x * x\n"})
    verdict = expect(server.test(task, kernel, baseline="git:HEAD"), "passed")
    (case,) = verdict["cases"]
    assert case["baseline_backward_us"] > case["kernel_backward_us"] and verdict["speedup_low"] > 1
    assert f":{kernel} " in verdict["repro"] and "git:HEAD" not in verdict["repro"]

    write(repository, {"src/pkg/fast/ops.py": OPS.replace("3 *", "2 *")})
    expect(server.check(task, kernel.removesuffix(".apply")), "incorrect", "gradient of input 0")
    expect(server.check(task, f"git:HEAD:{kernel}"), "passed")


def test_a_version_that_git_does_not_have_is_refused(server, repository, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "new.py").write_text(function("return x"))
    (new := repository / "new.py").write_text(function("return x"))
    for kernel, baseline, cause in [
        (new, "git:HEAD", "is not in 'HEAD'"),
        (new, "git:--output=written", "Cannot read that version"),
        (outside, "git:HEAD", "not a git repository"),
        (function("return x"), "git:HEAD", "needs a kernel that was sent as a path"),
    ]:
        arguments = {"task": DOUBLE, "kernel": str(kernel), "baseline": baseline}
        assert cause in server.error("build_and_test", **arguments)


def test_a_module_that_the_task_and_the_kernel_share_runs_once(server, tmp_path):
    operators = function("return x + x") + "library = torch.library.Library('mine', 'DEF')\n"
    task = DOUBLE + "import pkg.ops\n"
    write(tmp_path, {"pkg/__init__.py": "", "pkg/ops.py": operators, "task.py": task})
    write(tmp_path, {"task.yml": "run: nightly\n", "config.yaml": "# not a TestBase package\n"})
    expect(server.check(tmp_path, tmp_path / "pkg/ops.py"), "passed")


@pytest.mark.parametrize("package", ["kernels", "triton"])
def test_a_kernel_in_a_package_follows_a_problems_sizes(server, tmp_path, package):
    problem = code("""
        size = 8
        class Model(torch.nn.Module):
            def forward(self, x):
                return x * 2
        def get_inputs():
            return [torch.randn(size)]
    """)
    kernel = function("return x.view(size) * 2") + "size = 8\n"
    write(tmp_path, {f"{package}/__init__.py": "", f"{package}/mine.py": kernel})
    expect(server.check(problem, tmp_path / package / "mine.py", cases=["size=16"]), "passed")


def test_a_kernel_may_import_its_task_and_keeps_its_own_module_of_that_name(server, tmp_path):
    both = function("import problem, reference\nreturn problem.reference(x) * reference.ONE")
    write(tmp_path, {"kernel.py": both, "reference.py": "ONE = 1\n"})
    expect(server.check(DOUBLE, tmp_path / "kernel.py"), "passed")


@pytest.mark.slow
def test_a_users_folders_join_the_catalogue_and_an_installed_copy_is_not_used(home, tmp_path):
    problem = code('''
        import mylib.ops
        class Model(torch.nn.Module):
            """Doubles its input, with a description long enough to fill a page before long."""
            def forward(self, x):
                return x * 2
        def get_inputs():
            return [torch.randn(4, 9)]
    ''')
    write(tmp_path / "mine", {f"bench/level1/{at}_Double.py": problem for at in range(1, 101)})
    write(tmp_path / "mine", {"bench/level2/1_Double.py": problem, "notes.py": "x = 1\n"})
    write(tmp_path / "mine", {"softmax/task.py": DOUBLE, "broken/task.yml": "files: 3\n"})
    installed = {"mylib/__init__.py": "", "mylib/ops.py": function("return x * 3")}
    write(tmp_path / "site", installed)
    write(tmp_path / "work", installed | {"mylib/ops.py": function("return x * 2")})
    search_path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.getenv("PYTHONPATH")]))
    settings = {"KERNELBENCH_TASKS": str(tmp_path / "mine"), "PYTHONPATH": search_path}
    with start_server(home, **settings) as server:
        names, offset = [], 0
        while offset is not None:
            page = server.call("list_tasks", offset=offset)
            names, offset = names + [each["name"] for each in page["tasks"]], page["next_offset"]
        assert len(names) == page["total"] > len(page["tasks"])
        assert names[-4:] == [
            "bench/level1/100_Double",
            "bench/level2/1_Double",
            "broken",
            "mine/softmax",
        ]
        assert server.call("list_tasks", match="LEVEL2")["total"] == 1
        assert "Several tasks" in server.error("get_task", task="1_Double")
        assert "field files" in server.error("get_task", task="broken")
        expect(server.check("level1/7_Double", tmp_path / "work/mylib/ops.py"), "passed")
