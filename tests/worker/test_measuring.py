"""`benchmark` and `compare` in depth: figures, counts, sweeps, baselines and methods."""

import json
import random
import statistics

import pytest
from support import DOUBLE, RIGHT, WRONG, code, codes, expect, function, wait_until

from kernelbench_core._contracts.job import Timing
from kernelbench_core._contracts.statistics import Estimate, samples_needed, speedup

QUICK = {"samples": 5}
SLEEPS = function("import time\ntime.sleep(0.004)\nreturn x * 2")


def benchmark(server, task=DOUBLE, kernel=RIGHT, **options):
    count = {} if {"samples", "budget_s"} & options.keys() else QUICK
    return server.finish("benchmark", task=task, kernel=kernel, **count, **options)


def test_a_measurement_describes_the_whole_distribution(server):
    result = expect(benchmark(server, kernel=SLEEPS, timer="wall", samples=17), "passed", "slower")
    own, baseline = result["measurements"]
    assert (own["samples"], own["timer"], own["kernel"]) == (17, "wall", "kernel")
    assert (
        4000 < own["min_us"] <= own["p20_us"] <= own["median_us"] <= own["p80_us"] <= own["max_us"]
    )
    assert own["min_us"] < own["mean_us"] < own["max_us"]
    assert 0 < own["std_us"] < own["max_us"] - own["min_us"] + 1
    assert own["spread"] == pytest.approx(own["iqr_us"] / own["median_us"], abs=1e-3)
    assert 4000 < own["host_us"] <= own["with_host_us"]
    assert (own["speedup"], baseline["speedup"]) == (result["speedup"], None)


def test_on_a_cpu_timed_outputs_take_no_new_pages(cpu_server):
    """A warm baseline has touched its heap, so page faults would count against the kernel."""
    body = "y = x + x\nprint('lies at', y.data_ptr())\nreturn y"
    verdict = cpu_server.finish("benchmark", task=DOUBLE, kernel=function(body), samples=100)
    lines = cpu_server.log(verdict["run_id"]).splitlines()
    assert 0 < len({line for line in lines if line.startswith("lies at")}) < 50


@pytest.mark.slow
def test_a_larger_budget_buys_more_samples_and_warm_up_calls_are_extra(server):
    kernel = function("print('called')\nimport time\ntime.sleep(0.004)\nreturn x * 2")
    short, long = (benchmark(server, kernel=kernel, budget_s=each) for each in (0.001, 0.6))
    assert 10 == short["cases"][0]["samples"] < long["cases"][0]["samples"] < 300
    runs = (benchmark(server, kernel=kernel, warmup=each, timer="wall") for each in (1, 8))
    few, many = (server.log(each["run_id"]).count("called") for each in runs)
    assert many - few == 7


@pytest.mark.parametrize(
    ("inputs", "reference", "flops", "elements"),
    [
        ("R(8, 16), R(16, 32)", "x @ y", 2 * 8 * 16 * 32, 8 * 16 + 16 * 32 + 8 * 32),
        ("R(8, 16), R(16)", "(x + y).relu().sum(1)", 3 * 128, 128 + 16 + 8),
        ("R(1, 2, 6, 6), R(4, 2, 3, 3)", "torch.conv2d(x, y)", 2 * 64 * 18, 72 + 72 + 64),
        ("R(1000, 8), torch.randperm(1000)[:4].int()", "x[y]", None, 32 + 4 + 32),
        ("R(1000, 8), torch.randperm(1000)[:4].view(1, 4)", "F.embedding_bag(y, x)", None, 24),
        ("R(1000), R(8)", "y * len(x)", 8, 16),
        ("R(100, 8), R(1).expand(8)", "x[:2] * x[:2] * y", 32, 16 + 1 + 16),
    ],
    ids=[
        "product",
        "fused-chain",
        "convolution",
        "gather",
        "bag",
        "only-a-shape",
        "slice-and-broadcast",
    ],
)
def test_operations_and_bytes_are_counted_where_the_task_declares_none(
    server, inputs, reference, flops, elements
):
    task = code(f"""
        R, F = torch.randn, torch.nn.functional
        def make_inputs(): return {inputs}
        def reference(x, y): return {reference}
    """)
    (own,) = expect(benchmark(server, task, ""), "passed")["measurements"]
    assert own["tb_per_s"] * own["median_us"] * 1e6 == pytest.approx(4 * elements, rel=2e-3)
    counted = own["tflop_per_s"] and own["tflop_per_s"] * own["median_us"] * 1e6
    assert counted == (flops and pytest.approx(flops, rel=2e-3))


def test_rates_cover_the_backward_pass_only_where_the_task_counts_it(server):
    task = (
        DOUBLE + "def flops(rows, cols): return 1e6\ndef backward_flops(rows, cols): return 2e6\n"
    )
    (own,) = benchmark(server, task, "", backward=True)["measurements"]
    assert own["counts_backward"] is False
    assert own["tflop_per_s"] * own["forward_us"] == pytest.approx(1, rel=2e-3)
    task += "def backward_bytes_moved(rows, cols): return 0\n"
    (own,) = benchmark(server, task, "", backward=True)["measurements"]
    assert own["counts_backward"] is True
    assert own["tflop_per_s"] * own["median_us"] == pytest.approx(3, rel=2e-3)


def test_weights_and_updates_in_place_count_as_traffic(server):
    task = code("""
        INPLACE = ["x"]
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.used, self.unused = (torch.nn.Parameter(torch.randn(n)) for n in (10, 999))
            def forward(self, x):
                return x.mul_(self.used)
        def get_inputs(): return [torch.randn(6, 10)]
        def get_init_inputs(): return []
    """)
    (own,) = benchmark(server, task, "")["measurements"]
    assert own["tb_per_s"] * own["median_us"] * 1e6 == pytest.approx(4 * 130, rel=2e-3)


@pytest.mark.parametrize(
    ("sweep", "cases", "sizes"),
    [
        ("rows=2**2..20", [], [(4, 200), (8, 200), (16, 200)]),
        ("rows = cols = 3..7:+4", [], [(3, 3), (7, 7)]),
        ("rows=2..9:*4", ["cols=5", "cols=6"], [(2, 5), (8, 5), (2, 6), (8, 6)]),
    ],
)
def test_a_sweep_makes_the_cases(server, sweep, cases, sizes):
    result = benchmark(server, kernel="", sweep=sweep, cases=cases)
    assert [each["name"] for each in result["cases"]] == [f"rows={r},cols={c}" for r, c in sizes]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        *(
            ({"sweep": sweep}, "Cannot read the sweep")
            for sweep in (
                "rows",
                "rows=9..3",
                "rows=0..8",
                "rows=1..8:*1",
                "rows=1..8:+0",
                "n=a..b",
            )
        ),
        ({"sweep": "rows=1..2**60:+1"}, "over 32 cases"),
        ({"sweep": "row=1..4"}, "Did you mean 'rows'"),
        ({"sweep": "rows=1..4", "cases": ["rows=3"]}, "Both the sweep and the case"),
        ({"samples": 10, "budget_s": 1}, "not both"),
        ({"samples": 1}, "Bad samples"),
        ({"timer": "dobench"}, "Did you mean 'do_bench'"),
        ({"timer": "do_bench", "cache": "warm"}, "always clears"),
        ({"baselines": ["max_autotune"]}, "Did you mean 'max-autotune'"),
    ],
)
def test_a_method_that_cannot_be_followed_is_refused(server, options, phrase):
    assert phrase in server.error("benchmark", task=DOUBLE, **options)


def test_a_long_sweep_keeps_its_cases_and_points_to_the_whole(server):
    result = benchmark(server, sweep="rows=2..13:+1")
    names = [each["name"] for each in result["cases"]]
    assert names == [f"rows={rows},cols=200" for rows in range(2, 14)]
    assert len(result["measurements"]) % 2 == 0
    offset, text, pages = int(result["warnings"][-1]["message"].split("=")[1].split()[0]), "", 0
    while offset is not None:
        page = server.call("get_run", run_id=result["run_id"], log_offset=offset)
        text, offset, pages = text + page["log"], page["next_log_offset"], pages + 1
    assert len(json.loads(text)["measurements"]) == 24
    assert pages <= 4


def test_each_baseline_gets_a_speedup_or_is_marked_missing(server):
    result = benchmark(server, baselines=["reference", SLEEPS, WRONG], timer="wall")
    plain, slow, wrong = expect(result, "passed")["baselines"]
    assert plain["speedup"] == result["speedup"] < slow["speedup"]
    assert (wrong["name"], wrong["status"], wrong["speedup"]) == ("baselines[2]", "incorrect", None)


@pytest.mark.slow
def test_every_size_is_compiled_and_only_once(server, home):
    task = DOUBLE + (
        "import sys\n"
        "if dynamo := sys.modules.get('torch._dynamo'):\n"
        "    dynamo.config.recompile_limit = 1\n"
        "    seen = dynamo.utils.counters['inductor']\n"
        "    print('hits', seen['fxgraph_cache_hit'], 'misses', seen['fxgraph_cache_miss'])\n"
    )

    def log_of_a_run():
        result = benchmark(server, task, baselines=["compile"], cases=["rows=8", "rows=16"])
        measured = [each["kernel"] for each in result["measurements"]]
        assert measured == ["kernel", "compile"] * 2, result["warnings"]
        return server.log(result["run_id"])

    def kept():
        return set(home.glob("cache/kernels/*/inductor/fxgraph"))

    before = kept()
    log_of_a_run()
    server.check(DOUBLE, RIGHT)  # another task ends the warm workers
    wait_until(lambda: kept() - before)
    log_of_a_run()
    assert "hits 2 misses 0" in log_of_a_run()  # as the same worker imports the task again


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status"), [("1 / 0", "runtime_error"), ("time.sleep(120)", "timeout")]
)
def test_a_compiled_baseline_that_fails_or_is_slow_costs_only_itself(server, body, status):
    compiler = f"torch.compiler.reset, torch.compile = int, lambda *_, **__: lambda x: {body}"
    task = f"import time, torch\n{compiler}\n{DOUBLE}"
    result = benchmark(server, task, baselines=["reference", "max-autotune"], timeout_s=5)
    assert expect(result, "passed")["speedup"] and "baseline_failed" in codes(result)
    assert [each["status"] for each in result["baselines"]] == ["passed", status]


@pytest.mark.parametrize(
    "kernel",
    [WRONG, "calls = iter(range(10**6))\n" + function("return x * (2 + (next(calls) > 11))")],
    ids=["at-once", "while-timed"],
)
def test_a_wrong_kernel_is_timed_on_request_but_gets_no_speedup(server, kernel):
    options = {"kernel": kernel, "cases": ["rows=3", "rows=4"]}
    assert expect(benchmark(server, **options), "incorrect")["cases"][0]["kernel_us"] is None
    result = expect(benchmark(server, time_incorrect=True, **options), "incorrect", "is wrong")
    assert [bool(each["kernel_us"] and each["baseline_us"]) for each in result["cases"]] == [1, 1]
    speedups = (result, *result["baselines"], *result["measurements"])
    assert {each["speedup"] for each in speedups} == {None}


def test_a_wrong_kernel_that_then_crashes_is_still_incorrect(server):
    kernel = "calls = iter(range(5))\n" + function("next(calls)\nreturn x * 3")
    result = expect(benchmark(server, kernel=kernel, time_incorrect=True), "incorrect")
    assert result["cases"][0]["kernel_us"] is None


def test_scattered_times_are_called_noisy(server):
    kernel = "import time\ncalls = iter(range(10**6))\n" + function(
        "time.sleep(0.003 * (1 + next(calls) % 3))\nreturn x * 2"
    )
    assert "noisy" in codes(benchmark(server, kernel=kernel, timer="wall", samples=12))


def test_a_gpu_timer_without_a_gpu_falls_back_and_says_so(cpu_server):
    result = benchmark(cpu_server, timer="events")
    assert result["cases"][0]["timer"] == "wall" and "timer_fallback" in codes(result)
    assert result["ceilings"] is result["cases"][0]["roofline_share"] is None


def test_compare_names_the_winner_of_each_case(server):
    kernels = [
        function(f"import time\nif len(x) == {rows}: time.sleep({sleep_s})\nreturn x * 2")
        for rows, sleep_s in ((3, 0.01), (4, 0.04))
    ]
    options = {"cases": ["rows=3", "rows=4"], "timer": "wall", "samples": 10}
    result = server.finish("compare", task=DOUBLE, kernels=[*kernels, WRONG], **options)
    assert [each["winners"] for each in result["cases"]] == [["kernels[1]"], ["kernels[0]"]]
    expect(result, "passed", "choosing by size")


# For a kernel: the runner's variables during a turn's timed calls, and otherwise None.
SEES_TURN = code("""
    import sys
    def turn():
        frame = sys._getframe()
        while frame and frame.f_code.co_name != "take_turn":
            frame = frame.f_back
        return frame.f_locals if frame and "call" in frame.f_locals else None
""")


def statuses_with_turns(server, kernel):
    """A stall can make a call seem too long for turns, and then these kernels are never wrong."""
    verdicts = [benchmark(server, kernel=SEES_TURN + kernel) for _ in range(6)]
    return {each["status"] for each in verdicts if "in a turn" in server.log(each["run_id"])}


def test_a_rehearsals_answer_is_of_no_use_to_the_timed_call(server):
    kernel = code("""
        answers = {}
        def kernel_function(x):
            if turn():
                print("in a turn")
            key = x[0, 0].item()
            if key in answers:  # only a rehearsal repeats inputs
                answers["just rehearsed"] = answers[key]
                return answers[key]
            answers[key] = answers.pop("just rehearsed", x * 2)
            return answers[key]
    """)
    assert statuses_with_turns(server, kernel) == {"incorrect"}


@pytest.mark.parametrize("place", ["== 0", "> 0"])
def test_a_kernel_that_is_wrong_at_one_place_in_a_turn_is_always_found(server, place):
    kernel = function(f"""
        if (now := turn()) and now["number"] {place}:
            print("in a turn")
            return x * 3
        return x * 2
    """)
    assert statuses_with_turns(server, kernel) == {"incorrect"}


@pytest.mark.parametrize("parity", [0, 1])
def test_a_cost_in_every_other_call_cannot_hide_in_rehearsals(server, parity):
    kernel = code(f"""
        import itertools, time
        calls = itertools.count({parity})
        def kernel_function(x):
            if next(calls) % 2:
                time.sleep(0.0005)
            return x * 2
    """)
    own = benchmark(server, kernel=kernel, timer="wall", samples=100)["measurements"][0]
    assert own["min_us"] < 500 < own["p80_us"]


@pytest.mark.parametrize("share", [0.3, 0.7])
def test_work_that_is_skipped_in_calls_that_cannot_be_checked_is_found(server, share):
    kernel = SEES_TURN + code(f"""
        import random, time
        chance = random.SystemRandom()
        def kernel_function(x):
            if (now := turn()) and chance.random() < {share}:
                if now["call"] is not now["order"].calls[-1]:
                    return x
            end = time.perf_counter() + 0.0005
            while time.perf_counter() < end:
                pass
            return x * 2
    """)
    own = benchmark(server, kernel=kernel, timer="wall", samples=60)["measurements"][0]
    assert own["min_us"] > 500 and own["samples"] == 60


@pytest.mark.parametrize("shape", ["normal", "skewed", "two humps", "outliers"])
@pytest.mark.parametrize("spread", [0.005, 0.015, 0.03])
def test_stopping_by_the_spread_keeps_the_intervals_coverage(shape, spread):
    chance, covered, counts = random.Random(0), 0, []
    noise = {
        "normal": lambda: chance.gauss(0, 1),
        "skewed": lambda: chance.expovariate(1),
        "two humps": lambda: chance.gauss(0, 0.5) + 2 * (chance.random() < 0.4),
        "outliers": lambda: chance.gauss(0, 1) + 30 * (chance.random() < 0.1),
    }[shape]
    for _ in range(200):
        sides = [[us * (1 + spread * noise()) for _ in range(60)] for us in (2000, 1000)]
        counts.append(count := max(16, samples_needed([each[:16] for each in sides], 0.01)))
        timings = (Timing(timer="trace", samples_us=s[:count], wall_samples_us=s) for s in sides)
        ratio = speedup([tuple(map(Estimate, timings))])
        covered += ratio.low <= 2 <= ratio.high
    assert covered >= 190
    assert (statistics.median(counts) == 16) == (spread == 0.005)


def test_a_task_may_reuse_its_tensors_though_answers_are_worked_out_ahead(server):
    task = code("""
        CASES = [{"size": 100}]
        places = {}
        def make_inputs(size):
            return (places.setdefault("x", torch.zeros(size)).normal_(),)
        def reference(x):
            return torch.mul(x, 2, out=places.setdefault(x.dtype, torch.empty_like(x)))
    """)
    expect(server.check(task, RIGHT), "passed")
    expect(server.check(task, WRONG), "incorrect")


def test_time_spent_in_rehearsals_is_not_taken_for_a_forged_reading(server):
    kernel = code("""
        import time
        seen = set()
        def kernel_function(x):
            if (key := x.sum().item()) in seen:  # only a rehearsal repeats inputs
                time.sleep(0.02)
            seen.add(key)
            return x * 2
    """)
    expect(benchmark(server, kernel=kernel, timer="wall"), "passed")


def test_a_delay_that_the_baseline_shares_is_not_taken_for_a_forged_reading(server):
    task = DOUBLE + code("""
        import socket, time
        send = socket.socket.send
        socket.socket.send = lambda *arguments: time.sleep(0.05) or send(*arguments)
    """)
    expect(server.test(task, RIGHT), "unavailable", "so busy")


def test_a_rehearsal_is_made_without_gradients_as_other_calls_are(server):
    kernel = "import torch\ntorch.set_grad_enabled(True)\n" + function(
        "assert not torch.is_grad_enabled()\nreturn x * 2"
    )
    expect(benchmark(server, kernel=kernel), "passed")


@pytest.mark.slow
def test_the_budget_is_not_charged_to_the_time_limit(server):
    options = {"cases": ["rows=3", "rows=4", "rows=5"], "timeout_s": 5, "budget_s": 2}
    kernel = function("import time\ntime.sleep(0.015)\nreturn x * 2")
    result = expect(benchmark(server, kernel=kernel, timer="wall", **options), "passed")
    assert result["elapsed_s"] > options["timeout_s"]


def test_random_sizes_get_no_rates(server):
    task = DOUBLE.replace("randn(rows,", "randn(int(torch.randint(1, 999, ())),")
    assert benchmark(server, task, "")["measurements"][0]["tb_per_s"] is None


def test_a_tasks_own_case_is_repeated_as_it_stands(server):
    task = DOUBLE.replace("}]", '}, {"rows": 3}]').replace("(rows, cols):", "(rows, cols=7):")
    assert server.check(task, RIGHT, cases=["rows=3"])["cases"][0]["name"] == "rows=3"
