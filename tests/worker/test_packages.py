"""KernelFoundry packages, which test themselves through pytest."""

import json

import pytest
from support import code, codes, expect

CONFIG = """\
task_name: doubling
job_name: ${task_name}_job
language: Triton
gpu_arch: Hopper
max_iters: 3
factor: 2
hyperparameters:
  buildtime: {note: "x${factor}"}
  runtime:
    factor: ${factor}
"""
TASK = code("""
    import pytest
    from pathlib import Path
    from kernelfoundry import TestBase
    from kernelfoundry.conftest import get_runtime_params_from_argv
    from kernelfoundry.eval_pipeline.utils.performance import detect_profiler, profiler_session
    from kernelfoundry.testing import assert_allclose

    DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    FACTOR = get_runtime_params_from_argv().get("factor", 2)

    @pytest.fixture(scope="session")
    def kernel(use_reference, template_args_wrapper):
        if use_reference:
            return lambda x: x * FACTOR
        import doubling
        return template_args_wrapper(doubling.forward)

    class TestDoubling(TestBase):
        def build(self, gpu_arch, note):
            Path("built").write_text(f"{gpu_arch} {note}")

        @pytest.mark.dependency()
        def test_the_build_and_the_data(self, use_reference):
            assert use_reference or Path("built").read_text() == "Hopper x2"
            assert Path("data/table.bin").read_bytes() == bytes([0, 255])

        @pytest.mark.dependency(depends=["TestDoubling::test_the_build_and_the_data"])
        def test_values(self, kernel):
            x = torch.randn(50, device=DEVICE, requires_grad=True)
            assert_allclose(kernel(x), x + x)
            kernel(x).sum().backward()

        @pytest.mark.performance
        @pytest.mark.parametrize("size", [10, 1000])
        def test_speed(self, kernel, size, measure_runtime_torch):
            with profiler_session(detect_profiler()):
                measure_runtime_torch(kernel, DEVICE, args=(torch.randn(size, device=DEVICE),))

        @pytest.mark.performance
        def test_by_hand(self, request, profile_store, use_reference):
            profile_store[request.node.nodeid] = [4.0 if use_reference else 1.0] * 3
""")
KERNEL = "import torch\n# [EVOLVE_START]\ndef forward(x):\n    return x + x\n# [EVOLVE_END]\n"
BY_HAND = "task.py::TestDoubling::test_by_hand"


def write(folder, **changes):
    files = {
        "config.yaml": CONFIG,
        "task.py": TASK,
        "conftest.py": "from kernelfoundry.conftest import *\n",
        "doubling.py": KERNEL,
    } | {name.replace("_", "."): text for name, text in changes.items()}
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / "data/table.bin").write_bytes(bytes([0, 255]))
    for name, text in files.items():
        if text is not None:
            (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return str(folder)


def forward(body):
    return f"def forward(x):\n    {body}\n"


def test_a_package_is_built_tested_and_timed_as_it_stands(server, tmp_path):
    verdict = server.finish("build_and_test", folder_path=write(tmp_path))
    expect(verdict, "passed", "Passed the package's 5 tests")
    assert verdict["success"] and verdict["checked_by"] == "package" and verdict["speedup"]
    assert "Tests: 2 passed" in verdict["eval_log"]
    stats = verdict["runtime_stats"]["Hopper"]
    assert len(stats) == 3 and stats[BY_HAND]["speedup"] == 4 and stats[BY_HAND]["mean"] == 1
    on_gpu = verdict["executed_on"] == "gpu"
    assert verdict["cases"][0]["timer"] == ("trace" if on_gpu else "wall")
    assert not (tmp_path / "built").exists()

    slower = forward("return sum([x / 50] * 100)")
    again = expect(server.test(tmp_path, slower, baseline=f"run:{verdict['run_id']}"), "passed")
    assert again["cases"][0]["kernel_us"] > 3 * again["cases"][0]["baseline_us"]


def test_a_wrong_kernel_fails_the_packages_own_test(server, tmp_path):
    verdict = server.test(write(tmp_path, conftest_py=None), forward("return x * 3"))
    expect(verdict, "incorrect", "TestDoubling::test_values failed at task.py line 31", "not close")
    assert verdict["success"] is False and verdict["runtime_stats"] == {}
    assert "FAILED task.py::TestDoubling::test_values" in verdict["eval_log"]


@pytest.mark.parametrize(
    ("body", "status"), [("return (", "build_error"), ("1 / 0", "runtime_error")]
)
def test_an_error_is_placed_in_the_text_that_was_sent(server, tmp_path, body, status):
    verdict = expect(server.check(write(tmp_path), forward(body)), status, "at kernel line 2")
    assert (verdict["diagnostics"][0]["file"], verdict["diagnostics"][0]["line"]) == ("kernel", 2)


def test_a_package_whose_reference_fails_too_is_to_blame(server, tmp_path):
    broken = write(tmp_path, task_py=TASK.replace("x + x)", "x + 1)"))
    expect(server.finish("build_and_test", task=broken), "bad_task", "With --ref")


def test_a_package_that_checks_nothing_passes_nothing(server, tmp_path):
    skipping = TASK.replace("class TestDoubling", "@pytest.mark.skip('no')\nclass TestDoubling")
    expect(server.check(write(tmp_path, task_py=skipping), ""), "unavailable", "skipped")
    only_benchmarks = TASK.replace("test_values", "values").replace("def test_the", "def the")
    expect(server.check(write(tmp_path, task_py=only_benchmarks), ""), "bad_task", "any kernel")


HARD = """
    def test_hard(self, kernel):
        try:
            assert kernel(torch.ones(7, device=DEVICE)).sum() == 14
        except NotImplementedError:
            pytest.skip("not supported")
        except AssertionError:
            pytest.xfail("inexact")

    def test_elsewhere(self):
        pytest.skip("needs other hardware")
"""


@pytest.mark.parametrize(
    ("escape", "timed"),
    [
        ("pytest.skip('hard')", True),
        ("pytest.xfail('hard')", False),
        ("pytest.exit('done', 0)", False),
        ("raise NotImplementedError", False),
        ("return x", True),
        ("return x", False),
    ],
)
def test_a_test_that_runs_for_the_reference_must_run_for_the_kernel(
    server, tmp_path, escape, timed
):
    kernel = "import pytest\n" + forward(f"if len(x) == 7: {escape}\n    return x + x")
    verdict = server.test(write(tmp_path, task_py=TASK + HARD), kernel, timed=timed)
    expect(verdict, "incorrect", "must run for it")
    assert verdict["success"] is False and verdict["speedup"] is None


def test_a_test_that_is_skipped_for_both_fails_neither(server, tmp_path):
    verdict = server.check(write(tmp_path, task_py=TASK + HARD), "")
    assert expect(verdict, "passed", "3 tests (1 skipped)")["baseline"] is None


def test_a_reply_gives_a_package_its_block(server, tmp_path):
    reply = f"Here:\n```python\n{forward('return x + x')}```\nRun:\n```sh\npytest\n```\n"
    expect(server.check(write(tmp_path), reply), "passed")


def test_a_kernel_that_cannot_be_imported_is_not_skipped(server, tmp_path):
    lenient = TASK.replace("import doubling", "doubling = pytest.importorskip('doubling')")
    verdict = server.check(write(tmp_path, task_py=lenient), "import not_installed\n")
    expect(verdict, "build_error", "not_installed")


def test_scripts_data_and_pytests_settings_arrive_unchanged(server, tmp_path):
    task = code("""
        import pathlib, subprocess
        from base import Base

        class TestCopy(Base):
            def build(self, gpu_arch, note):
                subprocess.run(["./make.sh"], check=True)

            def check_files(self):
                assert pathlib.Path("made.txt").read_bytes().endswith(b"a\\r\\n")
    """)
    base = "from kernelfoundry.custom_test import CustomTest as Base\n"
    write(tmp_path, task_py=task, base_py=base, lines_txt="a\n")
    (tmp_path / "pytest.ini").write_text("[pytest]\npython_functions = check_*\n")
    (tmp_path / "make.sh").write_text("#!/bin/sh\ncat lines.txt > made.txt\n")
    (tmp_path / "make.sh").chmod(0o755)
    expect(server.check(tmp_path, ""), "passed", "1 test")


def test_the_best_template_variant_that_is_right_is_reported(server, tmp_path):
    kernel = (
        "def forward(x, pieces, right):\n"
        "    # forward_templated<100, true> forward_templated<1, false>\n"
        "    # forward_templated<2,true>\n"
        "    return sum([x / pieces] * pieces) * (2 if right else 3)\n"
    )
    config = f"{CONFIG}test_reference: false\n"
    verdict = expect(server.test(write(tmp_path, config_yaml=config), kernel), "passed")
    assert verdict["binding"] == "forward_templated<2, true>"
    assert codes(verdict) >= {"trial_skipped", "baseline_failed"} and verdict["speedup"] is None
    assert verdict["runtime_stats"]["Hopper"][BY_HAND]["ref_speed"] == -1


def test_several_blocks_are_told_apart_by_label(server, tmp_path):
    two = f"# [EVOLVE_START]\nTWO = 3\n# [EVOLVE_END]\n{KERNEL.replace('x + x', 'x * TWO')}"
    package = write(tmp_path, doubling_py=two)
    starter = server.call("get_task", task=package)["starter"]
    assert starter.startswith("### Block: doubling.py#0 ###\nTWO = 3\n### Block: doubling.py#1")
    assert "doubling.py#0, doubling.py#1" in server.error(
        "build_and_test", task=package, kernel="a\n"
    )
    kernels = [starter.replace("TWO = 3", "\nTWO = 2"), two.replace("= 3", "= 2"), starter]
    ranking = server.finish("compare", task=package, kernels=kernels, samples=5)["ranking"]
    assert [each["status"] for each in ranking] == ["passed", "passed", "incorrect"]


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"doubling_py": "x = 1\n"}, {}, "has no kernel"),
        ({"doubling_py": "\n# [EVOLVE_START]\n"}, {}, "doubling.py, line 2: [EVOLVE_START] has no"),
        ({"doubling_py": "# [EVOLVE_END]\n"}, {}, "doubling.py, line 1: [EVOLVE_END] has no"),
        ({"config_yaml": None}, {}, "needs exactly one config.yaml"),
        ({"config_yaml": "language: vulkan"}, {}, "config.yaml, field language"),
        ({"config_yaml": "gpu_arch: ${gpu_arch}"}, {}, "field gpu_arch: a ${key} in it leads back"),
        ({"config_yaml": "gpu_arch: ${gone}"}, {}, "there is no key 'gone'"),
        ({}, {"kernel": f"import math\n{KERNEL}"}, "Outside its EVOLVE blocks"),
        ({}, {"kernel": "x = 1\n### Block: doubling.py ###\n"}, "belongs to no EVOLVE block"),
        ({"config_yaml": "hyperparams: {}"}, {}, "Did you mean 'hyperparameters'?"),
        ({}, {"dtype": "fp16"}, "Leave out dtype"),
        ({}, {"baseline": "compile"}, "no compile baseline"),
        ({}, {"task": "softmax"}, "another name for task"),
    ],
)
def test_a_malformed_package_or_request_is_refused(server, tmp_path, changes, options, cause):
    assert cause in server.error(
        "build_and_test", folder_path=write(tmp_path, **changes), **options
    )


@pytest.mark.slow
def test_a_package_written_to_our_names_runs_under_plain_pytest_and_installs_no_other(
    python, tmp_path
):
    ours = code("""
        import importlib.util, pytest
        from kernelbench_core.packages import TestBase

        class TestIt(TestBase):
            def test_flags(self, use_reference, template_args_wrapper):
                assert use_reference and template_args_wrapper(max)(1) == 5
                assert not importlib.util.find_spec("kernelfoundry")

            @pytest.mark.performance
            def test_speed(self, measure_runtime):
                measure_runtime(sum, lambda: None, args=(range(100),))
    """)
    write(tmp_path, task_py=ours, conftest_py="from kernelbench_core.packages import *\n")
    outputs = ["--performance-out", "times.json", "--correctness-out", "right.json"]
    flags = ["--ref", "--is_templated", "--template_params=(5, 2)", "--strict-markers"]
    finished = python("-m", "pytest", "task.py", *flags, *outputs)
    assert finished.returncode == 0, finished.stdout
    assert list(json.loads((tmp_path / "right.json").read_text()).values()) == [True, True]
    assert min(json.loads((tmp_path / "times.json").read_text())["task.py::TestIt::test_speed"]) > 0


def test_a_syntax_error_is_a_build_error_even_if_a_test_imports_the_kernel(server, tmp_path):
    late = TASK.replace(
        "(self, use_reference):",
        "(self, use_reference):\n        use_reference or __import__('doubling')",
        1,
    )
    expect(
        server.check(write(tmp_path, task_py=late), forward("return x +")), "build_error", "line 2"
    )


LISTED = """
    @pytest.mark.parametrize("size", __import__("doubling").SIZES)
    def test_size(self, kernel, size):
        assert kernel(torch.ones(size, device=DEVICE)).sum() == 2 * size
"""


@pytest.mark.parametrize("timed", [True, False])
def test_a_kernel_cannot_drop_a_test_that_is_listed_from_it(server, tmp_path, timed):
    starter = KERNEL.replace("def forward", "SIZES = [4, 7]\ndef forward")
    package = write(tmp_path, task_py=TASK + LISTED, doubling_py=starter)
    fewer = "SIZES = [4]\n" + forward("return x if len(x) == 7 else x + x")
    expect(server.test(package, fewer, timed=timed), "incorrect", "test_size[7]", "collecting")
    other = "SIZES = [9, 8]\n" + forward("return x + x")
    expect(server.test(package, other, timed=timed), "passed")


def timing_only(reference, arguments="torch.randn(64, 64, device=DEVICE),", after="pass"):
    return code(f"""
        import pytest
        from kernelfoundry import TestBase

        DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

        def reference(*args):
            return ({reference})(*args)

        class TestIt(TestBase):
            def test_nothing_much(self):
                assert DEVICE

            @pytest.mark.performance
            def test_speed(self, use_reference, measure_runtime_torch):
                kernel = reference if use_reference else __import__("doubling").forward
                args = ({arguments})
                first = args[0].clone()
                measure_runtime_torch(kernel, DEVICE, args=args)
                {after}
    """)


def remembering(function, key="id(args[0])"):
    return code(f"""
        results = {{}}

        def forward(*args):
            if (key := {key}) not in results:
                results[key] = ({function})(*args)
            return results[key]
    """)


INTO_OUT = "lambda x, out: torch.mul(x, 2, out=out) is None"
WITH_OUT = "torch.randn(99, device=DEVICE), torch.zeros(99, device=DEVICE)"
PRODUCTS = "lambda x: sum(x @ x for _ in range(50))"


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("lambda x: (torch.nn.functional.layer_norm(x, [64]).numpy(force=True), x)", {}),
        ("lambda x: x.square().mean().item()", {}),
        (INTO_OUT, {"arguments": WITH_OUT}),
    ],
)
def test_a_stale_result_in_a_benchmark_is_incorrect(server, tmp_path, function, options):
    package = write(tmp_path, task_py=timing_only(function, **options))
    expect(server.test(package, remembering(function)), "incorrect", "test_speed", "stays the same")


@pytest.mark.parametrize("key", ["args[0].sum().item()", "(id(args[0]), args[0]._version)"])
def test_a_result_that_is_rightly_remembered_gets_no_speedup(server, tmp_path, key):
    package = write(tmp_path, task_py=timing_only(PRODUCTS))
    verdict = expect(server.test(package, remembering(PRODUCTS, key)), "passed")
    assert verdict["speedup"] is None and "seems to remember" in str(verdict["warnings"])


# It always computes its result, but stalls on the first few values that are new to it.
STALLS = code("""
    seen, stalls = set(), []

    def products(x):
        if (key := x.sum().item()) not in seen and len(stalls) < 6:
            stalls.append(__import__("time").sleep(0.01))
        seen.add(key)
        return sum(x @ x for _ in range(50))
""")


def test_stalls_of_the_reference_hide_no_remembered_result(server, tmp_path):
    on_every_new_value = STALLS.replace(" and len(stalls) < 6", "")
    package = write(tmp_path, task_py=on_every_new_value + timing_only("products"))
    verdict = expect(server.test(package, remembering(PRODUCTS, "args[0].sum().item()")), "passed")
    assert verdict["speedup"] is None and "seems to remember" in str(verdict["warnings"])
    expect(server.test(package, remembering(PRODUCTS)), "incorrect", "stays the same")


def test_stalls_of_the_kernel_are_not_taken_for_remembering(server, tmp_path):
    package = write(tmp_path, task_py=timing_only(PRODUCTS))
    assert expect(server.test(package, f"{STALLS}forward = products"), "passed")["speedup"]


def test_a_remembered_result_is_found_where_new_values_soon_run_out(server, tmp_path):
    function = f"lambda rows: ({PRODUCTS})(rows.float().outer(rows.float()))"
    task = timing_only(function, "torch.arange(64, device=DEVICE) % 8,")
    kernel = remembering(function, "tuple(args[0].tolist())")
    assert expect(server.test(write(tmp_path, task_py=task), kernel), "passed")["speedup"] is None


def test_a_repacked_weight_may_be_kept(server, tmp_path):
    arguments = "torch.randn(64, 64, device=DEVICE), torch.arange(9, device=DEVICE)"
    task = timing_only(f"lambda w, rows: ({PRODUCTS})(w)[rows]", arguments)
    kernel = remembering(PRODUCTS, "args[0]._version").replace("def forward", "def packed")
    kernel += "\ndef forward(w, rows):\n    return packed(w)[rows]\n"
    assert expect(server.test(write(tmp_path, task_py=task), kernel), "passed")["speedup"] > 2


@pytest.mark.parametrize(
    "function",
    [
        "lambda p: (p > 0).sum()",
        "lambda p: p.log() if p.sum() > 0.99 else 1 / 0",
        "lambda p: p.log() if p.sum() > 0.99 else __import__('os').abort()",
    ],
)
def test_other_inputs_fail_no_right_kernel(server, tmp_path, function):
    arguments = "torch.rand(9, device=DEVICE).softmax(0),"
    task = timing_only(function, arguments, after="assert args[0].equal(first)")
    kernel = f"def forward(*args):\n    return ({function})(*args)\n"
    assert expect(server.test(write(tmp_path, task_py=task), kernel), "passed")["speedup"]


def test_a_constant_status_is_not_taken_for_a_stale_output(server, tmp_path):
    task = timing_only("lambda x, out: torch.mul(x, 2, out=out)", WITH_OUT)
    kernel = "def forward(x, out):\n    out.copy_(x + x)\n    return 0.0\n"
    expect(server.test(write(tmp_path, task_py=task), kernel), "passed")


def test_the_interval_covers_drift_between_a_packages_sides(server, tmp_path):
    """The reference was first timed while the machine was slow."""
    by_hand = (
        "pytest.runs = getattr(pytest, 'runs', 0) + 1\n        "
        "profile_store[request.node.nodeid] = [2.0 if use_reference and pytest.runs == 1 else 1.0]"
    )
    task = TASK.replace("def test_speed", "def speed").replace(
        "profile_store[request.node.nodeid] = [4.0 if use_reference else 1.0]", by_hand
    )
    verdict = expect(server.test(write(tmp_path, task_py=task), ""), "passed")
    assert verdict["speedup_low"] < 1 < verdict["speedup"] == 2
