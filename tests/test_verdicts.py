"""Wrong, crashing and hanging kernels each get their verdict, and the next call works."""

import pytest
from support import DOUBLE, RIGHT, SLEEPER, code, codes, expect, function


@pytest.mark.parametrize(
    ("body", "phrases"),
    [
        ("y = x * 2\ny[-1] = 0\nreturn y", ["200 of 12,800", "[63, :]", "tail of dimension 0"]),
        ("y = x * 2\ny[5, 7] = float('nan')\nreturn y", ["1 of 12,800", "[5, 7] is nan"]),
        ("return torch.zeros_like(x)", ["never written"]),
        ("return (x * 2)[:1]", ["shape [1, 200]; expected [64, 200]"]),
        ("return (x * 2).double()", ["dtype float64; expected float32"]),
        ("return (x * 2).to('meta')", ["device meta"]),
        ("return x * 2, x", ["output[0], output[1]; expected output"]),
        ("return None", ["returned nothing"]),
        ("return (x * 2).as_subclass(type('Lazy', (torch.Tensor,), {}))", ["type Lazy"]),
        ("return x.mul_(2)", ["overwrote input 0"]),
    ],
)
def test_a_wrong_output_is_described(server, body, phrases):
    verdict = expect(server.test(DOUBLE, function(body)), "incorrect", *phrases)
    assert verdict["speedup"] is None


def test_a_kernel_that_is_right_only_until_it_is_timed_is_incorrect(server):
    kernel = code("""
        results = []
        def kernel_function(x):
            if len(results) < 3:
                results.append(x * 2)
            return results[-1]
    """)
    expect(server.check(DOUBLE, kernel), "passed")
    expect(server.test(DOUBLE, kernel), "incorrect", "in a timed call")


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
        (function("return (x"), "build_error", 3, "SyntaxError"),
        ("import trition\n" + RIGHT, "build_error", 1, "No module named 'trition'"),
        ("kernel_function = 3\n", "build_error", None, "no function or class"),
        ("import tilelang\n" + RIGHT, "unavailable", 1, "pip install tilelang"),
        (function("y = x\nreturn y.shape[9]"), "runtime_error", 4, "IndexError"),
        (function("raise SystemExit(0)"), "runtime_error", 3, "SystemExit"),
        (function("return input()"), "runtime_error", 3, "EOFError"),
        (function("raise ValueError('\\udc80')"), "runtime_error", 3, "ValueError"),
        (function("return x.new_empty(2**45)"), "runtime_error", 3, "allocate"),
        (function("return x", "x, y"), "runtime_error", None, "The entry point is kernel_function"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_an_exception_is_reported_at_its_line(server, kernel, status, line, phrase):
    verdict = expect(server.test(DOUBLE, kernel), status, phrase)
    assert verdict["diagnostics"][0]["line"] == line


@pytest.mark.parametrize(
    ("kernel", "status", "phrase"),
    [
        (function("import ctypes\nctypes.string_at(0)"), "runtime_error", "SIGSEGV while checking"),
        (function("import os\nos._exit(7)"), "runtime_error", "exited with code 7"),
        ("import os\nos.abort()\n" + RIGHT, "runtime_error", "SIGABRT while importing"),
        (SLEEPER, "timeout", "while checking"),
        ("import time\ntime.sleep(120)\n" + RIGHT, "timeout", "while importing"),
    ],
    ids=["segfault", "exit", "abort-on-import", "hang", "hang-on-import"],
)
def test_a_crash_or_hang_is_a_verdict_and_the_next_call_works(server, kernel, status, phrase):
    expect(server.test(DOUBLE, kernel, timeout_s=2), status, phrase)
    expect(server.check(DOUBLE, RIGHT), "passed")


def test_a_kernel_that_writes_to_its_channel_is_rejected(server):
    kernel = function("""
        import os, stat
        for fd in map(int, os.listdir("/proc/self/fd")):
            if os.path.exists(f"/proc/self/fd/{fd}") and stat.S_ISSOCK(os.fstat(fd).st_mode):
                os.write(fd, b'\\x13\\0\\0\\0{"status":"passed"}')
                break
        return x * 2
    """)
    expect(server.test(DOUBLE, kernel), "rejected", "malformed message")


def test_a_kernel_that_slows_its_clock_is_rejected(server):
    kernel = code("""
        import time
        true_clock = time.perf_counter_ns
        time.perf_counter_ns = lambda: true_clock() // 1000
        def kernel_function(x):
            time.sleep(0.02)
            return x * 2
    """)
    expect(server.test(DOUBLE, kernel), "rejected", "judge's own clock")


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
