"""Tasks whose outputs are random, and are judged by `output_cdf`."""

import pytest
import torch
from support import code, codes, expect, function, slow_case

from kernelbench_core._worker.judge.comparison.uniformity import worst_departure

DROPOUT = code("""
    def make_inputs():
        return (torch.randn(48, 200),)
    def reference(x):
        return torch.nn.functional.dropout(x, 0.2)
    def output_cdf(draws, x):
        dropped = draws == 0
        assert (dropped | torch.isclose(draws, x / 0.8)).all(), "a kept value is wrong"
        return torch.where(dropped, 0, 0.2), torch.where(dropped & (x != 0), 0.2, 1)
""")
NOISE = code("""
    def make_inputs():
        return (torch.randn(3000),)
    def reference(x):
        return x + torch.randn_like(x), x.sum()
    def output_cdf(draws, x):
        noisy, total = draws
        assert torch.allclose(total, x.sum()), "the sum is wrong"
        return torch.special.ndtr(noisy - x)
""")


def dropping(uniform, rate=0.2):
    return function(f"return x * ({uniform} > {rate}) / 0.8")


def test_a_large_case_is_not_drawn_from_on_a_cpu(cpu_server):
    verdict = cpu_server.check(DROPOUT.replace("48, 200", "4096, 4096"), dropping("x.sigmoid()"))
    expect(verdict, "unavailable", "too much without a GPU")


@pytest.mark.slow
def test_another_stream_of_random_numbers_passes_and_is_timed(server):
    kernel = dropping("torch.tensor(__import__('numpy').random.rand(*x.shape), device=x.device)")
    verdict = expect(server.test(DROPOUT, kernel), "passed")
    assert verdict["speedup"] and "random_reference" in codes(verdict)


@pytest.mark.parametrize(
    ("kernel", "phrase"),
    [
        (function("return x * (torch.rand_like(x) > 0.2)"), "a kept value is wrong"),
        (dropping("torch.rand_like(x)", rate=0.25), "distribution is wrong"),
        (
            dropping("torch.rand_like(x).index_fill(1, torch.tensor(199, device=x.device), 0)"),
            "199 of dimension 1",
        ),
        slow_case(dropping("torch.rand_like(x) * (x != x[-1, -1])"), "flat index 9599"),
        (dropping("torch.rand_like(x[0])"), "200 apart"),
        (dropping("torch.rand(4096, device=x.device).repeat(3)[:9600].view_as(x)"), "4,096 apart"),
        (
            dropping("torch.manual_seed(torch.initial_seed()) and torch.rand_like(x)"),
            "call to call",
        ),
    ],
    ids=[
        "unscaled",
        "rate",
        "last column",
        "last element",
        "one mask for all rows",
        "one for all blocks",
        "no offset",
    ],
)
def test_a_wrong_sampler_is_told_what_is_wrong(server, kernel, phrase):
    expect(server.check(DROPOUT, kernel), "incorrect", phrase)


def test_a_slow_sampler_is_still_drawn_from_often_enough(server):
    # Its second call on one set of inputs outlasts the time for sampling.
    kernel = code("""
        import time
        sums = []
        def kernel_function(x):
            sums.append(x.sum().item())
            if sums.count(sums[-1]) == 2:
                time.sleep(3)
            return x / 0.8
    """)
    expect(server.check(DROPOUT.replace("48, 200", "8"), kernel), "incorrect", "repeated calls")


@pytest.mark.parametrize(
    ("noise", "status"),
    [
        ("torch.special.ndtri(torch.rand_like(x).clamp(1e-7))", "passed"),
        ("torch.randn_like(x) * 1.2", "incorrect"),
        ("torch.randn_like(x) / (torch.rand_like(x) > 1e-3)", "incorrect"),
        ("torch.randn_like(x[:1500]).outer(x.new_tensor([1, -1])).flatten()", "incorrect"),
    ],
)
def test_a_continuous_output_is_tested_beside_an_exact_one(server, noise, status):
    expect(server.check(NOISE, function(f"return x + {noise}, x.sum()")), status)


@pytest.mark.parametrize(
    ("task", "options", "phrase"),
    [
        (DROPOUT.replace("0, 0.2), ", "0, 0.5), "), {}, "reference does not follow"),
        (DROPOUT.replace("draws == 0", "drwas == 0"), {}, "drwas"),
        (DROPOUT, {"backward": True}, "backward pass"),
    ],
    ids=["wrong odds", "raises", "backward"],
)
def test_the_kernel_is_not_blamed_for_the_tasks_fault(server, task, options, phrase):
    expect(server.check(task, dropping("torch.rand_like(x)"), **options), "bad_task", phrase)


@pytest.mark.parametrize("shape", [(1,), (2, 0), (1, 7), (128, 22), (2, 3, 50_000)], ids=str)
def test_uniform_numbers_raise_no_alarm(shape):
    assert worst_departure(torch.rand(shape, dtype=torch.float64)) is None
