"""`benchmark` says where a pass ends, and no probe can change the pass."""

import pytest
from corpus.case import elementwise
from support import DOUBLE, RIGHT, code, codes, expect, function

QUICK = {"baselines": ["reference"], "samples": 5}


def task(reference, draw="torch.randn(rows, cols)", arguments="x"):
    return code(f"""
        CASES = [{{"rows": 48, "cols": 100}}]
        def make_inputs(rows, cols):
            return ({draw},)
        def reference({arguments}):
            return {reference}
    """)


def in_triton(value, load_mask="at < n"):
    source = elementwise(value).replace("x_ptr + at, mask=at < n", f"x_ptr + at, mask={load_mask}")
    return function("return launch(x.contiguous())") + source


def limits_of(server, task, kernel, **options):
    verdict = server.finish("benchmark", task=task, kernel=kernel, **QUICK, **options)
    expect(verdict, "passed")
    assert "trial_skipped" not in codes(verdict)
    if verdict["limits"]:
        assert f"Limit ({verdict['limits'][0]['code']})" in verdict["summary"]
    return {each["code"]: each["input"] for each in verdict["limits"]}


LABELS = "torch.randn(rows, cols), torch.randint(cols, (rows,))"
LOSS = task("torch.nn.functional.cross_entropy(x, y, reduction='none')", LABELS, "x, y")
SCALED = task("x * y", "torch.randn(rows, cols), 0.5", "x, y")
ONLINE_SUM = """
    peak, total = x.new_full((len(x),), -torch.inf), 0
    for part in x.split(16, 1):
        old, peak = peak, peak.maximum(part.amax(1))
        total = total * (old - peak).exp() + (part - peak[:, None]).exp().sum(1)
    return peak + total.log()
"""
MASKED = "x * torch.ones_like(x).triu(1)"
SUFFIX_SUMS = "return x.flip(1).cumsum(1).flip(1)[:, :9]"
LIMITED = {
    "strides": (DOUBLE, function("assert x.is_contiguous()\nreturn x * 2"), "transposed"),
    "alignment": (DOUBLE, function("assert x.data_ptr() % 16 == 0\nreturn x * 2"), "one element"),
    "sizes": (task("x.sum(1)"), function("return x[:, :128].sum(1)"), "cols=199"),
    "ignored_label": (LOSS, function("return -x.log_softmax(1)[range(len(y)), y]", "x, y"), "-100"),
    "large_mean": (
        task("x.var(1, correction=0)"),
        function("return x.square().mean(1) - x.mean(1).square()"),
        "added to input 0",
    ),
    "nan": (task("x.relu()"), function("return x.where(x > 0, 0)"), "NaN"),
    "negative_infinity": (task("x.logsumexp(1)"), function(ONLINE_SUM), "-inf"),
    "scalar_arguments": (SCALED, function("return x / 2", "x, y"), "input 1 set to 0.375"),
    "stray_read": (DOUBLE, in_triton("x * 2", "at <= n"), "past the end"),
}


@pytest.mark.parametrize(
    "limit",
    [
        pytest.param(each, marks=[pytest.mark.not_portable] * (each == "stray_read"))
        for each in LIMITED
    ],
)
def test_a_limit_is_found_with_an_input_that_shows_it(server, limit):
    task, kernel, words = LIMITED[limit]
    found = limits_of(server, task, kernel)
    assert list(found) == [limit] and words in found[limit]


@pytest.mark.parametrize(
    ("limit", "task", "kernel"),
    [
        (
            "ignored_label",
            LOSS.replace(", reduction='none'", "").replace('"rows": 48', '"rows": 4096'),
            function("return -x.log_softmax(1)[range(len(y)), y].mean()", "x, y"),
        ),
        (
            "large_mean",
            task(
                "x.var(1, correction=0) * y", "torch.randn(rows, cols), torch.randn(rows)", "x, y"
            ),
            function("return (x.square().mean(1) - x.mean(1).square()) * y", "x, y"),
        ),
        (
            "sizes",
            task("x.logsumexp(1)").replace('"cols": 100', '"cols": 1024'),
            function("return x[:, : x.shape[1] // 4 * 4].logsumexp(1)"),
        ),
        (
            "nan",
            task("x.relu(), (x > 0).sum(1)"),
            function("return x.where(x > 0, 0), (x > 0).sum(1)"),
        ),
        ("nan", task(MASKED), function(f"return ({MASKED}).nan_to_num(0, torch.inf, -torch.inf)")),
    ],
    ids=["in a mean", "beside a weight", "a short tail", "beside integers", "behind a mask"],
)
def test_a_limit_is_found_where_it_could_hide(server, limit, task, kernel):
    assert limit in limits_of(server, task, kernel, seed=1)


@pytest.mark.parametrize(
    ("task", "kernel"),
    [
        (DOUBLE, in_triton("x * 2")),
        (SCALED, function("return y * x", "x, y")),
        (task("x.softmax(1)"), function("return x.log_softmax(1).exp()")),
        (task("x @ x.new_ones(x.shape[1], 9).tril()"), function(SUFFIX_SUMS)),
    ],
    ids=["Triton", "a scalar", "softmax", "a NaN that the reference multiplies by 0"],
)
def test_a_kernel_with_no_limit_gets_none(server, task, kernel):
    assert not limits_of(server, task, kernel)


def test_a_gradient_whose_rows_lie_apart_is_probed(server):
    kernel = code("""
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x * 2)
            backward = staticmethod(
                lambda _, g: 2 * (g.as_strided(g.shape, (g.shape[1], 1)) if g.stride(1) == 1 else g)
            )
        kernel_function = Twice.apply
    """)
    assert "wider rows" in limits_of(server, DOUBLE, kernel, backward=True)["strides"]


def test_a_crash_in_a_probe_costs_neither_the_times_nor_the_other_probes(server):
    kernel = function("""
        import os
        if not x.is_contiguous():
            os.abort()
        return (x * 2).nan_to_num(0, torch.inf, -torch.inf)
    """)
    verdict = expect(server.finish("benchmark", task=DOUBLE, kernel=kernel, **QUICK), "passed")
    assert [each["code"] for each in verdict["limits"]] == ["strides", "nan"]
    assert "SIGABRT" in verdict["limits"][0]["message"] and verdict["speedup"]
    expect(server.check(DOUBLE, RIGHT), "passed")


@pytest.mark.slow
def test_a_hang_in_a_probe_is_no_limit(server):
    kernel = function("import time\ntime.sleep(120 * (x.shape[0] > 64))\nreturn x * 2")
    verdict = server.finish("benchmark", task=DOUBLE, kernel=kernel, timeout_s=5, **QUICK)
    assert not expect(verdict, "passed")["limits"] and "trial_skipped" in codes(verdict)


def test_build_and_test_does_not_probe(server):
    assert not expect(server.check(*LIMITED["strides"][:2]), "passed")["limits"]
