"""Timers, caches, memory and the roofline, through the server."""

import pytest
from support import DOUBLE, RIGHT, ROOT, code, codes, expect, function

pytestmark = pytest.mark.gpu

LARGE = ["rows=8192,cols=8192"]


def benchmark(server, task=DOUBLE, kernel=RIGHT, **options):
    result = server.finish("benchmark", task=task, kernel=str(kernel), samples=20, **options)
    return expect(result, "passed")


@pytest.mark.parametrize("timer", ["trace", "events", "do_bench", "wall"])
def test_each_timer_can_be_chosen(server, timer):
    kernel = function("return (x + x).clone().clone()")
    result = expect(benchmark(server, kernel=kernel, timer=timer, cases=LARGE), "passed", "slower")
    assert {each["timer"] for each in result["measurements"]} == {timer}
    assert "timer_fallback" not in codes(result)
    assert [each["peak_memory_bytes"] >> 20 for each in result["measurements"]] == [512, 256]


def test_a_warm_cache_is_faster_than_a_cold_one(server):
    task = DOUBLE.replace("x * 2", "x.amax(1)")
    cold, warm = (
        benchmark(server, task, "", cache=each, cases=["rows=2048,cols=1024"])["cases"][0]
        for each in ("cold", "warm")
    )
    assert warm["baseline_us"] < cold["baseline_us"]


@pytest.mark.parametrize(
    ("task", "case", "bound"),
    [
        ("vector_add", "n=2**27", "memory"),
        ("vector_add", "n=100", "launch"),
        ("matmul", "m=4096", "compute"),
    ],
)
def test_the_roofline_names_the_bound(server, task, case, bound):
    result = benchmark(server, task, "", cases=[case])
    (own,) = result["measurements"]
    assert own["bound"] == bound and 0.5 < own["roofline_share"] < 1.25
    assert own["tb_per_s"] < 1.25 * result["ceilings"]["tb_per_s"]


def test_an_agent_is_told_when_to_stop_and_when_not(server, home):
    def run(name, **options):
        return server.test("vector_add", ROOT / "tasks/vector_add" / name, **options)

    expect(run("solution.py"), "passed", "Little headroom", "memory")
    assert "headroom" not in expect(run("starter.py"), "passed", "memory")["next_step"]
    assert "Stop" not in run("solution.py", cases=["n=100"])["next_step"]
    assert len([*home.glob("cache/ceilings/*")]) == 1


def test_a_time_that_the_hardware_rules_out_is_doubted(server):
    assert "too_fast" not in codes(benchmark(server, cases=LARGE))
    boastful = DOUBLE + "def bytes_moved(rows, cols):\n    return 80 * rows * cols\n"
    result = benchmark(server, boastful, cases=LARGE)
    assert "too_fast" in codes(result) and "Stop" not in result["next_step"]


def test_work_that_a_mask_saves_is_not_counted_against_the_roofline(server):
    def measured(reference):
        task = DOUBLE.replace("randn(rows, cols)", "randn(1, 8, 128, 128).half()")
        return benchmark(server, task.replace("x * 2", reference), "")["measurements"][0]

    causal = measured("torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)")
    assert causal["tflop_per_s"] * causal["median_us"] * 1e6 == pytest.approx(16 * 128**3, rel=0.02)
    assert measured("(x @ x).tril()")["roofline_share"] is None


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_products_are_held_to_the_ceiling_of_their_inputs_however_a_reference_widens(server, dtype):
    task = code(f"""
        def make_inputs(): return tuple(torch.randn(2, 4096, 4096).to(torch.{dtype}))
        def reference(a, b): return a.float() @ b.float()
    """)
    result = benchmark(server, task, "")
    ceiling = result["ceilings"]["tflop_per_s"].get("bf16" if dtype == "bfloat16" else "fp8")
    (own,) = result["measurements"]
    assert own["roofline_share"] == (
        ceiling and pytest.approx(own["tflop_per_s"] / ceiling, rel=0.01)
    )


def test_a_verdict_tells_of_a_peak_of_memory_that_is_far_from_the_baselines(server):
    verdict = server.test(DOUBLE, function("return x.repeat(4, 1)[: len(x)] * 2"), cases=LARGE)
    (case,) = expect(verdict, "passed", "Its memory peaks at 1.34 GB")["cases"]
    assert (case["kernel_peak_bytes"], case["baseline_peak_bytes"]) == (5 << 28, 1 << 28)


def test_benchmark_warns_when_launching_takes_longer_than_running(server):
    assert "host_bound" in codes(benchmark(server, kernel=function("return x[:] + x[:]")))


def test_both_compiled_baselines_fuse_what_eager_does_not(server):
    task = code("""
        def make_inputs(): return torch.randn(256, 256).half(), torch.randn(256, 256).half()
        def reference(x, y): return (x @ y).sin().exp().relu() * 2
    """)
    result = benchmark(server, task, "", baselines=["reference", "compile", "max-autotune"])
    eager, compiled, tuned = (each["launches"] for each in result["measurements"])
    assert eager > compiled >= tuned
