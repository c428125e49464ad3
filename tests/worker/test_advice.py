"""`next_step` names a cause only where the evidence singles it out."""

import pytest
from support import DOUBLE, code, expect, function

COUNTED = "kernel_function.calls = calls = getattr(kernel_function, 'calls', 0) + 1\n"
CAUSES = {
    "a race": (COUNTED + "return x * 2 + (calls == 5)", "race", "negative"),
    "kept state": (COUNTED + "return x * 2 + (calls >= 5)", "state kept", "The task's own"),
    "the inputs": ("return x * 2 + (x.max() < 0)", "every value is negative", "race"),
    "a cast": ("return (x.half() * 2).float() + 1e-3 * x.flip(0)", "rounding", "TF32"),
    "three even rows": ("y = x * 2\ny[2:7:2, 3] = 99\nreturn y", "Compare the formula", "every 2"),
    "two late rows": (
        "y = x * 2\ny[40, 3] = y[63, 9] = 99\nreturn y",
        "Compare the formula",
        "tail",
    ),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_is_named_and_its_rival_is_not(server, cause):
    body, named, rival = CAUSES[cause]
    advice = expect(server.check(DOUBLE, function(body), seed=1), "incorrect")["next_step"]
    assert named in advice and rival not in advice


def test_a_recurrence_in_tf32_is_told_so_and_passes_where_that_is_allowed(server):
    task = code("""
        def make_inputs(): return torch.randn(64, 64), torch.randn(64, 64)
        def reference(x, y):
            return torch.stack([(row[:, None] * y).sum(0) for row in x])
    """)
    body = "x, y = ((t.view(torch.int32) & -8192).view(t.dtype).double() for t in (x, y))\n"
    kernel = function(body + "return (x @ y).float()", "x, y")
    expect(server.check(task, kernel, seed=1), "incorrect", "TF32")
    expect(server.check(task, kernel, dtype="tf32"), "passed")


def test_an_exception_on_an_added_trial_names_that_trial(server):
    kernel = function("assert x.max() < 20\nreturn x * 2")
    expect(server.check(DOUBLE, kernel), "runtime_error", "trial on large inputs", "KEEP_RANGE")
