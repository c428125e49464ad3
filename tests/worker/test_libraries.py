"""The baseline `library` is the fastest of a task's libraries that is installed and right."""

import json

import pytest
from support import DOUBLE, RIGHT, code, codes, expect, function, slow_case

SCALE = code("""
    import os, time
    CASES = [{"rows": 8}]
    CONSTANT = ["weight"]
    def make_inputs(rows):
        return torch.randn(rows, 50), torch.randn(50)
    def reference(x, weight):
        return x * weight

    def slow(x, weight):
        x[0, 0].item()  # so that on a GPU too, its time is the wall's
        time.sleep(0.04)
        return x * weight
    def missing(x, weight):
        import not_a_library
    def crashes(x, weight):
        os.abort()
    def hangs(x, weight):
        time.sleep(60)
    def overwrites(x, weight):
        return x.mul_(weight)
    def plans(x, weight):
        time.sleep(0.2)
        packed = weight.flip(0)
        return lambda x, weight: x * packed.flip(0)
    def remembers(x, weight):
        answer = x * weight
        return lambda x, weight: answer
    calls = []
    def tires(x, weight):
        calls.append(0)
        return x * weight * (len(calls) < 4)
    def only_small(x, weight):
        assert len(x) < 10, "too many rows"
        return x * weight
""")
TIMES = function("return weight * x", "x, weight")


def with_libraries(*names):
    return f"{SCALE}LIBRARIES = {{{', '.join(f'{name!r}: {name}' for name in names)}}}\n"


def standings(verdict):
    return {
        each["name"]: "used" if each["used"] else each["status"] for each in verdict["libraries"]
    }


def test_the_fastest_right_one_is_used_and_its_set_up_is_off_the_clock(server):
    task = with_libraries("slow", "missing", "remembers", "crashes", "plans", "overwrites")
    verdict = expect(server.test(task, TIMES, baseline="library"), "passed", "library:plans")
    assert verdict["baseline"] == "library:plans"
    assert standings(verdict) == {
        "slow": "passed",
        "missing": "unavailable",
        "remembers": "incorrect",
        "crashes": "runtime_error",
        "plans": "used",
        "overwrites": "incorrect",
    }
    assert verdict["libraries"][1]["summary"] == "The module not_a_library is not installed."
    assert verdict["cases"][0]["baseline_us"] < 40_000 < verdict["libraries"][0]["time_us"]
    assert not codes(verdict) & {"no_library", "baseline_failed"}
    assert "--baseline library " in verdict["repro"]


def test_each_case_has_its_own_and_one_that_hangs_is_tried_once(server):
    task, cases = with_libraries("hangs", "only_small", "slow"), ["rows=8", "rows=16"]
    verdict = server.test(task, TIMES, baseline="library", cases=cases, timeout_s=3)
    assert verdict["baseline"] == "library:only_small and library:slow"
    used = [(each["case"], each["name"]) for each in verdict["libraries"] if each["used"]]
    assert used == [("rows=8", "only_small"), ("rows=16", "slow")]
    assert verdict["libraries"][3]["summary"] == "It ran out of time on case rows=8."


@pytest.mark.parametrize(
    ("task", "cause"),
    [(SCALE, "The task names none"), (with_libraries("missing"), "missing: The module")],
    ids=["none named", "none installed"],
)
@pytest.mark.slow
def test_without_one_it_is_torch_compile_and_says_so(server, task, cause):
    verdict = expect(server.test(task, TIMES, baseline="library"), "passed", "compile")
    assert verdict["baseline"] == "compile"
    assert (
        cause
        in next(each for each in verdict["warnings"] if each["code"] == "no_library")["message"]
    )


def test_one_can_be_asked_for_by_name_and_then_nothing_stands_in(server):
    task = with_libraries("slow", "plans", "missing")
    baselines = ["library:SLOW", "library:plans", "library:missing"]
    result = server.finish("benchmark", task=task, kernel=TIMES, baselines=baselines, samples=10)
    assert [(each["name"], each["status"]) for each in result["baselines"]] == [
        ("library:slow", "passed"),
        ("library:plans", "passed"),
        ("library:missing", "unavailable"),
    ]
    assert "baseline_failed" in codes(result) and "no_library" not in codes(result)
    assert "--baseline library:slow --baseline library:plans" in result["repro"]


def test_one_that_goes_wrong_while_it_is_timed_gives_no_speedup(server):
    verdict = expect(server.test(with_libraries("tires"), TIMES, baseline="library"), "passed")
    assert (verdict["speedup"], standings(verdict)) == (None, {"tires": "incorrect"})
    verdict = server.test(with_libraries("tires", "slow"), TIMES, baseline="library")
    assert standings(verdict) == {"tires": "incorrect", "slow": "used"}


@pytest.mark.parametrize(
    ("change", "is_changed"),
    [
        ("torch.backends.mkldnn.enabled = False", "not torch.backends.mkldnn.enabled"),
        slow_case(
            "torch.backends.cuda.matmul.allow_tf32 = True", "torch.backends.cuda.matmul.allow_tf32"
        ),
        slow_case("import torch._dynamo; torch.relu = abs", "torch.relu is abs"),
        slow_case("torch.manual_seed = abs", "torch.manual_seed is abs"),
    ],
    ids=["a setting", "precision", "a patch", "a patch that dynamo makes too"],
)
@pytest.mark.parametrize("ending", ["return x * weight", slow_case("import not_a_library")])
def test_what_one_changes_in_torch_reaches_no_other(server, change, is_changed, ending):
    """Nor on the next case, nor in the next job, for which the runner stays warm."""
    task = with_libraries() + code(f"""
        def changes(x, weight):
            {change}
            {ending}
        def notices(x, weight):
            assert not ({is_changed})
            return slow(x, weight)
        LIBRARIES = {{"before": notices, "changes": changes, "after": notices}}
    """)
    for _ in range(2):
        verdict = server.test(task, TIMES, baseline="library", cases=["rows=8", "rows=16"])
        others = [each for each in verdict["libraries"] if each["name"] != "changes"]
        assert [each["status"] for each in others] == 4 * ["passed"]
        assert verdict["speedup"]


@pytest.mark.parametrize("dtype", ["task", slow_case("tf32")])
def test_those_that_change_nothing_share_a_runner_and_so_their_imports(server, dtype):
    task = with_libraries() + code("""
        def first(x, weight):
            calls.append(0)
            return slow(x, weight)
        LIBRARIES = {"first": first, "second": lambda x, weight: x * weight * bool(calls)}
    """)
    verdict = server.test(task, TIMES, baseline="library", dtype=dtype)
    assert standings(verdict) == {"first": "passed", "second": "used"}


def test_it_cannot_be_shipped(server, tmp_path):
    arguments = {"kernel": "library:slow", "out": str(tmp_path), "name": "slow"}
    assert "only a baseline" in server.error("ship", task=with_libraries("slow"), **arguments)


def test_as_a_kernel_it_gets_the_added_trials(server):
    task = (
        DOUBLE + 'LIBRARIES = {"right": lambda x: x + x, "clamps": lambda x: 2 * x.clamp(-9, 9)}\n'
    )
    assert " library:right " in expect(server.check(task, "library:right"), "passed")["repro"]
    expect(server.check(task, "library:clamps"), "incorrect", "the trial on")
    missing = server.check(with_libraries("missing"), "library:missing")
    expect(missing, "unavailable", "not_a_library is not installed")


def test_a_problems_library_is_given_its_weights(server):
    problem = code("""
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.randn(50))
            def forward(self, x):
                return x * self.weight
        def get_inputs():
            return [torch.randn(8, 50)]
        LIBRARIES = {"ATen": lambda x, weight: torch.mul(x, weight)}
    """)
    assert (
        expect(server.test(problem, TIMES, baseline="library"), "passed")["baseline"]
        == "library:ATen"
    )
    expect(server.check(problem, "library:ATen"), "passed")


def test_a_malformed_declaration_matters_only_where_it_is_used(server):
    task = DOUBLE + 'LIBRARIES = ["cublas"]\n'
    expect(server.test(task, RIGHT), "passed")
    expect(server.test(task, RIGHT, baseline="library"), "bad_task", "must be a dict of names")


@pytest.mark.parametrize(
    ("task", "phrase"),
    [(with_libraries("plans"), "Did you mean 'plans'"), (SCALE, "in a dict like")],
    ids=["misspelt", "none"],
)
def test_an_unknown_name_is_refused(server, task, phrase):
    assert phrase in server.error(
        "build_and_test", task=task, kernel=TIMES, baseline="library:plan"
    )
    assert phrase in server.error("build_and_test", task=task, kernel="library:plan")


def test_the_command_line_lists_them(cli, tmp_path):
    (tmp_path / "task.py").write_text(with_libraries("missing", "plans"))
    printed = cli("benchmark", "task.py", "--baseline", "library", "--samples", "10").stdout
    assert all(each in printed for each in ("library:plans", "used", "not_a_library is not"))
    (run,) = json.loads(cli("history", "task.py", "--json").stdout)["runs"]
    assert run["baseline"] == "library:plans"


@pytest.mark.gpu
def test_a_profile_traces_the_library_that_was_used(server):
    task = SCALE + 'LIBRARIES = {"twice": lambda x, weight: (x * weight).clone(), "no": missing}\n'
    result = server.finish("profile", task=task, kernel=TIMES, baseline="library")
    assert result["baseline_timeline"]["launches"] == 2


@pytest.mark.gpu
def test_a_library_that_breaks_the_gpus_context_costs_the_next_nothing(server):
    task = SCALE + 'LIBRARIES = {"asserts": lambda x, weight: x[x.long() + 99], "plans": plans}\n'
    verdict = expect(server.test(task, TIMES, baseline="library"), "passed")
    assert standings(verdict) == {"asserts": "runtime_error", "plans": "used"}
