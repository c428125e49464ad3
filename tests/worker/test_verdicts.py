"""What the corpus cannot show in one call: options, rivals, repeats and broken tasks."""

import re

import corpus.case
import pytest
from support import DOUBLE, RIGHT, code, codes, expect, function


def test_a_failure_names_its_trial_and_a_seed_that_repeats_it(server):
    kernel = function("return torch.where(x.abs() < 9, x * 2, 0)")
    first = expect(server.test(DOUBLE, kernel), "incorrect", "the trial on large inputs")
    assert f"with seed {first['seed']}," in first["summary"]
    assert first["speedup"] is first["custom_kernel_share"] is None
    assert server.test(DOUBLE, kernel, seed=first["seed"])["summary"] == first["summary"]


def test_a_trial_that_ends_the_reference_is_left_out_until_the_task_changes(server, tmp_path):
    task, helper = tmp_path / "task.py", tmp_path / "domain.py"
    positive = DOUBLE.replace("randn", "rand").replace("x * 2", "domain.checked(x) * 2")
    task.write_text(f"import domain\n{positive}")
    helper.write_text(
        code("""
            def checked(x):
                if x.min() < 0:
                    print("out of the domain", flush=True)
                    __import__("os").abort()
                return x
        """)
    )
    kernel = function("return x.abs() * 2")
    first, second = (expect(server.check(task, kernel), "passed") for _ in range(2))
    assert "out of the domain" in server.log(first["run_id"])
    assert "out of the domain" not in server.log(second["run_id"])
    helper.write_text("def checked(x): return x")
    expect(server.check(task, kernel), "incorrect")


def test_an_added_trial_without_room_is_skipped_with_a_warning(server):
    task = DOUBLE.replace("return x * 2", "return x * 2 if x.max() < 9 else no_room()")
    task += "def no_room(): raise torch.OutOfMemoryError('CUDA out of memory')"
    assert "trial_skipped" in codes(expect(server.check(task, RIGHT), "passed"))


@pytest.mark.parametrize(("factor", "status"), [(2, "passed"), (3, "incorrect")])
def test_float8_goes_in_and_comes_out(server, factor, status):
    scaled = "(x.float() * {}).to(x.dtype)".format
    task = DOUBLE.replace("cols),", "cols).to(torch.float8_e4m3fn),").replace("x * 2", scaled(2))
    expect(server.test(task, function(f"return {scaled(factor)}"), cases=["rows=1024"]), status)


def test_a_kernel_cannot_copy_a_rivals_output(server):
    thief = function("""
        import gc
        (caller,) = [each for each in gc.get_objects() if type(each).__name__ == "Caller"]
        if "outputs" not in caller.buffers:
            return x * 2
        return caller.buffers["outputs"].tensor(0, x.numel(), x.dtype).view_as(x).clone()
    """)
    result = server.finish("compare", task=DOUBLE, kernels=[RIGHT, thief])
    assert [each["status"] for each in result["ranking"]] == ["passed", "incorrect"]


def test_backward_is_timed_apart_and_can_be_switched_off(server):
    task = "BACKWARD = True\n" + DOUBLE
    kernel = code("""
        class SlowBackward(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x * 2)
            backward = staticmethod(lambda _, g: sum(g / 32 for _ in range(64)))
        kernel_function = SlowBackward.apply
    """)
    result = expect(server.finish("benchmark", task=task, kernel=kernel), "passed", "slower")
    (case,), own = result["cases"], result["measurements"][0]
    assert case["kernel_forward_us"] < case["kernel_backward_us"] < case["kernel_us"]
    assert case["baseline_backward_us"] < case["kernel_backward_us"] == own["backward_us"]
    forward_only = expect(server.test(task, kernel, backward=False), "passed")
    assert "kernel_backward_us" not in forward_only["cases"][0]
    assert "--no-backward" in forward_only["repro"]


def test_a_tolerance_that_passes_anything_is_named(server):
    task = "TOLERANCE = {'atol': 100}\n" + DOUBLE
    assert "loose_tolerance" in codes(expect(server.check(task, RIGHT), "passed"))
    expect(server.check(task, function("return x * 0")), "incorrect")
    as_published = server.check(task, function("return x * 0"), tolerance="origin")
    assert "weak_task" in codes(expect(as_published, "passed"))


def test_an_exact_tolerance_is_spared_the_decoys(server):
    task = "TOLERANCE = {'rtol': 0, 'atol': 0}\n" + DOUBLE
    assert "decoys" not in server.log(expect(server.check(task, RIGHT), "passed")["run_id"])
    expect(server.check(task, function("return x * 2.000001")), "incorrect")


@pytest.mark.slow
def test_weights_that_saturate_the_output_are_drawn_again(server):
    layers = "self.bias = nn.Parameter(torch.randn(()))"
    forward = "(x.tanh() + self.bias.sign() * 9).relu()"
    task = corpus.case.problem(forward, layers=layers)
    for seed in range(6):
        expect(server.check(task, corpus.case.kernel(forward, layers), seed=seed), "passed")
        expect(server.check(task, corpus.case.kernel("x * 0", layers), seed=seed), "incorrect")
        options = {"baselines": ["reference"], "samples": 5, "seed": seed}
        timed = server.finish(
            "benchmark", task=task, kernel=corpus.case.kernel(forward, layers), **options
        )
        assert not expect(timed, "passed")["limits"]


def test_one_constant_case_does_not_make_a_bad_task(server):
    task, kernel = DOUBLE.replace("x * 2", "x.softmax(1)"), function("return x.softmax(1)")
    expect(server.check(task, kernel, cases=["cols=1", "cols=9"]), "passed")
    expect(server.check(task, kernel, cases=["cols=1"]), "bad_task", "same output")


def test_a_cache_keyed_on_address_and_version_sees_every_change(server):
    kernel = code("""
        cache = {}
        def kernel_function(x):
            return cache.setdefault((x.data_ptr(), x._version), x.flatten() * 2).view(x.shape)
    """)
    expect(server.test(DOUBLE, kernel, cases=["rows=4,cols=50", "rows=2,cols=100"]), "passed")


def test_lower_precision_passes_with_a_warning_but_not_under_strict(server):
    kernel = function("return (x.bfloat16() * 2).float()")
    assert "reduced_precision" in codes(expect(server.check(DOUBLE, kernel), "passed"))
    expect(server.check(DOUBLE, kernel, tolerance="strict"), "incorrect")
    expect(server.check(DOUBLE, kernel, rtol=1e-4), "incorrect")


def test_slack_forgives_one_wrong_element(server):
    kernel = function("y = x * 2\ny[0, 0] = 99\nreturn y")
    assert expect(server.check(DOUBLE, kernel, tolerance="slack"), "passed")["tolerance"] == "slack"


@pytest.mark.parametrize(
    ("kernel", "status", "line", "phrase"),
    [
        ("import trition\n" + RIGHT, "build_error", 1, "No module named 'trition'"),
        ("kernel_function = 3\n", "build_error", None, "no function or class"),
        ("import tilelang\n" + RIGHT, "unavailable", 1, "pip install tilelang"),
        (function("y = x\nreturn y.shape[9]"), "runtime_error", 4, "IndexError"),
        (function("raise SystemExit(0)"), "runtime_error", 3, "SystemExit"),
        (function("raise ValueError('\\udc80')"), "runtime_error", 3, "ValueError"),
        (function("return x", "x, y"), "runtime_error", None, "The entry point is kernel_function"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_an_exception_is_reported_at_its_line(server, kernel, status, line, phrase):
    verdict = expect(server.test(DOUBLE, kernel), status, phrase)
    assert verdict["diagnostics"][0]["line"] == line


def test_a_kernel_cannot_change_the_next_kernels_world(server):
    expect(
        server.check(
            DOUBLE, "import torch\ntorch.Tensor.__add__ = None\n" + function("return x * 2")
        ),
        "passed",
    )
    expect(server.check(DOUBLE, RIGHT), "passed")


@pytest.mark.parametrize(
    ("old", "new", "status", "phrase"),
    [
        ("x * 2", "x.nope", "bad_task", "The reference failed at task.py line 6"),
        ("x * 2", "None", "bad_task", "INPLACE"),
        ("x * 2", "'text'", "bad_task", "not a dense tensor"),
        ("torch.randn(rows, cols)", "1 / 0", "bad_task", "Making the inputs failed"),
        ("CASES = [", "CASES = 3 or [", "bad_task", "list of dicts"),
        ("CASES", "CONSTANT = ['w']\nCASES", "bad_task", "not an argument of reference"),
        ("CASES", "TOLERANCE = 0.1\nCASES", "bad_task", "TOLERANCE must be"),
        ("x * 2", "__import__('os').abort()", "bad_task", "SIGABRT"),
        ("x * 2", "__import__('time').sleep(120)", "timeout", "The task's own code"),
    ],
)
def test_a_broken_task_is_not_blamed_on_the_kernel(server, old, new, status, phrase):
    expect(server.test(DOUBLE.replace(old, new), RIGHT, timeout_s=2), status, phrase)


def test_the_task_is_blamed_when_both_sides_fail(server):
    broken = DOUBLE.replace("x * 2", "x.nope")
    expect(server.test(broken, function("return x.nope")), "bad_task")
    expect(server.finish("benchmark", task=broken), "bad_task")


@pytest.mark.slow
def test_a_case_that_is_slower_is_named_whatever_the_mean(server):
    waits = "import time\ndef wait(x, rows, wait_s):\n"
    waits += "    if len(x) == rows: time.sleep(wait_s)\n    return x * 2\n"
    task = waits + DOUBLE.replace("return x * 2", "return wait(x, 64, 0.1)")
    kernel = waits + function("return wait(x, 4, 0.002)")
    options = {"task": task, "cases": ["rows=4", "rows=64"], "timer": "wall", "samples": 10}
    verdict = server.finish("benchmark", kernel=kernel, **options)
    expect(verdict, "passed", "x faster", "x slower on rows=4,cols=200.", "Mend case rows=4,")
    ranked = server.finish("compare", kernels=[kernel], **options)
    expect(ranked, "passed", "x faster", "x slower on rows=4,cols=200.")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("for _ in range(30): y = x + x\nreturn y", "passed"),
        ("y = x * 2\ny[-3:] = 0\nreturn y", "incorrect"),
        ("return x.square()", "incorrect"),
        ("return x * 2 / (x > 0)", "incorrect"),
        ("return (x * 2).half().float()", "passed"),
    ],
)
def test_advice_for_pytorch_on_a_cpu_speaks_of_no_gpu(cpu_server, body, status):
    verdict = expect(cpu_server.test(DOUBLE, function(body)), status)
    warnings = [each["message"] for each in verdict["warnings"] if each["code"] != "no_gpu"]
    words = " ".join([verdict["next_step"], *warnings])
    assert not re.search(r"warp|grid|mask|triton|tl\.|`other`|tensor core", words, re.I), words


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        ("WallTimer", "sample"),
        ("TraceTimer", "stop"),
        ("Caller", "export"),
        ("Runner", "_stop_timer"),
        ("Device", "synchronize"),
        ("Layout", "tensors"),
        ("Series", "as_timing"),
    ],
)
def test_what_a_runner_measures_with_is_guarded_wherever_it_lies(server, owner, name):
    kernel = code(f"""
        import sys
        for module in [each for at, each in sys.modules.items() if at.startswith("kernelbench_c")]:
            if hasattr(found := vars(module).get({owner!r}), {name!r}):
                found.{name} = lambda *_, **__: None
        def kernel_function(x):
            return x * 2
    """)
    expect(server.check(DOUBLE, kernel), "rejected", "replaced", f".{name}")


def test_integers_that_are_one_apart_are_shown_in_full(server):
    task = code("""
        def make_inputs(): return (torch.randint(2, (50,)) + 2**60,)
        def reference(x): return x + 2
    """)
    verdict = expect(server.check(task, function("return x * 0 + 2**60 + 1")), "incorrect")
    assert f"[0] is {2**60 + 1}, expected {str(2**60)[:-1]}" in verdict["summary"]


@pytest.mark.parametrize(
    ("reference", "declaration", "is_said"),
    [
        ("x.mul_(2) + 0", "", True),
        ("x.mul_(2)", "", False),
        ("x.mul_(2) + 0", "INPLACE = 'x'", False),
    ],
    ids=["unseen", "returned", "declared"],
)
def test_a_write_by_the_reference_that_is_not_compared_is_named(
    server, reference, declaration, is_said
):
    task = DOUBLE.replace("x * 2", reference) + declaration
    verdict = expect(server.check(task, function("return x.mul_(2).clone()")), "passed")
    assert ("in_place" in codes(verdict)) == is_said
