"""`tune`, and the rewriting of constants."""

from pathlib import Path

import pytest
from support import DOUBLE, ROOT, code, expect

from kernelbench_core._contracts.job import Source
from kernelbench_core._tasks.sources.constants import Constants

# Every value but 1 wastes time or goes wrong, each in its own way. Those that are wrong are fast.
MOODY = code("""
    import os, time
    MOOD = 40  # how to behave
    def kernel_function(x):
        if MOOD == -1:
            os._exit(3)
        if MOOD == -2:
            raise ValueError("not this one")
        if MOOD == -3:
            time.sleep(60)
        for _ in range(MOOD * 20):
            y = x + x
        return y if MOOD else x
""")


def tune(server, kernel, space=None, task=DOUBLE, **options):
    return server.finish("tune", task=task, kernel=kernel, space=space, **options)


@pytest.fixture(scope="module")
def found(server):
    return expect(tune(server, MOODY, ["MOOD=-2,-1,0,1,10"]), "passed", "MOOD=1 was the fastest")


def test_a_configuration_that_crashes_or_is_wrong_loses_only_itself(found):
    assert found["winner"] == {"MOOD": "1"}
    assert (found["configurations"], found["tried"], found["failed"]) == (6, 6, 3)
    assert {each["configuration"]: each["status"] for each in found["failures"]} == {
        "MOOD=-2": "runtime_error",
        "MOOD=-1": "runtime_error",
        "MOOD=0": "incorrect",
    }
    assert found["over_original"]["speedup_low"] > 2
    assert found["speedup_low"] < found["speedup"] < found["speedup_high"]


def test_the_winner_comes_back_as_source_and_as_a_run(server, found):
    tuned = MOODY.replace("MOOD = 40", "MOOD = 1")
    assert found["source"] == "MOOD = 1  # how to behave\n"
    assert Path(found["files"]["tuned_kernel.py"]).read_text() == tuned
    assert server.log(found["run_id"], "kernel") == tuned
    assert "--space MOOD=-2,-1,0,1,10" in found["repro"]


@pytest.mark.parametrize("space", [None, {"MOOD": [10, 1, 0, -1, -2]}])
def test_a_winner_is_reused_without_searching(server, found, space):
    again = expect(tune(server, MOODY, space), "passed")
    assert (again["winner"], again["reused_from"]) == (found["winner"], found["run_id"])
    assert again["speedup"] and "searching" not in server.log(again["run_id"])


@pytest.mark.slow
def test_with_no_space_the_fastest_of_all_winners_is_reused(server, found):
    expect(tune(server, MOODY, ["MOOD=30"]), "passed")
    assert tune(server, MOODY)["winner"] == found["winner"]


@pytest.mark.parametrize("other", [{"cases": ["rows=8"]}, {"dtype": "fp16"}])
def test_a_winner_holds_only_for_its_own_case_and_dtype(server, found, other):
    assert "Give a space" in server.error("tune", task=DOUBLE, kernel=MOODY, **other)


@pytest.mark.slow
def test_a_search_ends_with_its_budget_even_if_a_configuration_hangs(server):
    result = expect(tune(server, MOODY, ["MOOD=-3,1"], budget_s=4), "passed")
    assert result["winner"] == {"MOOD": "1"}
    assert [each["status"] for each in result["failures"]] == ["timeout"]


def test_a_kernel_that_is_always_wrong_has_no_winner(server):
    result = tune(server, MOODY.replace("x + x", "x * 3"), ["MOOD=40,41"])
    assert expect(result, "incorrect", "No configuration passed")["winner"] is None
    assert "nor a fastest" in server.error(
        "benchmark", task=DOUBLE, kernel=f"run:{result['run_id']}"
    )


def test_a_budget_that_is_too_short_is_not_blamed_on_the_kernel(server):
    expect(tune(server, MOODY, ["MOOD=2,3"], budget_s=0.001), "timeout", "Raise budget_s")


def test_a_name_with_two_values_is_refused(server):
    kernel = f"{MOODY}MOOD = MOOD * 2\n"
    assert "line 3 and another" in server.error(
        "tune", task=DOUBLE, kernel=kernel, space=["MOOD=1"]
    )


def test_a_task_that_fails_is_not_blamed_on_a_configuration(server):
    result = tune(server, MOODY, ["MOOD=1"], task=DOUBLE.replace("torch.randn", "torch.rando"))
    assert expect(result, "bad_task", "rando")["tried"] == 0


def test_triton_cannot_be_tuned_without_a_gpu(cpu_server):
    starter = str(ROOT / "tasks/softmax/starter.py")
    result = tune(cpu_server, starter, ["BLOCK=64,256"], task="softmax", cases=["rows=2,cols=9"])
    expect(result, "unavailable", "interpreter")
    result = tune(cpu_server, starter, ["BLOCK=64,256"], task="softmax")
    expect(result, "unavailable", "A case cannot be run here: too large for Triton's interpreter")


@pytest.mark.parametrize(
    ("space", "phrase"),
    [
        (["MODE=1,2"], "Did you mean 'MOOD'?"),
        (["MOOD"], "Cannot read"),
        (["MOOD=1..8"], "Cannot read"),
        (["MOOD=1;import os"], "Cannot read"),
        (["MOOD=1", "MOOD=2"], "twice"),
        ([f"{name}=1,2,3,4" for name in "ABCDEF"], "4,096 configurations"),
    ],
)
def test_a_bad_space_is_refused(server, space, phrase):
    assert phrase in server.error("tune", task=DOUBLE, kernel=MOODY, space=space)


@pytest.mark.parametrize(
    ("suffix", "template"),
    [
        (".py", "é = 'é'; N = @  # N = 4\ndef f():\n    N = 4\n"),
        (".py", "M, N = 4, @\n"),
        (".py", "N: tl.constexpr = @\n"),
        (".py", "N = tl.constexpr(@)\n"),
        (".py", 'N = @\nsource = f"""\n#define N {N}\nconstexpr int N = {N};\n"""\n'),
        (".py", '"""Set #define N 4\n"""\nN = @\nsource = """\n#define N @\n"""\n'),
        (".py", 'source = "#define N @\\n" + rest\n'),
        (".py", 'load(extra_cflags=["-O3", "-DN=@", "-DNN=4"])\n'),
        (".cu", "// #define N 4\n#ifndef N\n#  define N @  // threads\n#endif\n#define NN 4\n"),
        (".cu", "constexpr int M = f(1, 2), N = @;\nvoid f() { const int N = x.size(0); }\n"),
        (".cpp", "static const unsigned N = @;\n"),
    ],
)
def test_only_a_constant_s_own_value_is_rewritten(suffix, template):
    source = Source(main=f"k{suffix}", files={f"k{suffix}": template.replace("@", "4")})
    constants = Constants(source)
    assert constants.values_of(["N"]) == {"N": "4"}
    assert constants.set_to({"N": "128"}).text == template.replace("@", "128")


@pytest.mark.gpu
def test_an_illegal_address_and_too_much_shared_memory_lose_only_themselves(server):
    kernel = (ROOT / "benchmarks/kernels/tiled_matmul.py").read_text()
    kernel = kernel.replace("a_tile += TILE_K\n", "a_tile += TILE_K + (BAND == 5) * 2**30\n")
    result = tune(server, kernel, ["BAND=4,5,8", "STAGES=3,9"], task="matmul")
    assert expect(result, "passed")["tried"] == 6
    failures = {each["configuration"]: each["status"] for each in result["failures"]}
    assert failures.pop("BAND=5,STAGES=3") == "runtime_error"
    assert failures == {f"BAND={band},STAGES=9": "build_error" for band in (4, 5, 8)}


@pytest.mark.gpu
def test_a_cuda_kernel_s_constants_are_tuned(server):
    kernel = str(ROOT / "tests/results/planted/register_spills.cu")
    result = tune(server, kernel, ["HELD=4,8,64"], task=str(ROOT / "tests/results/planted/task.py"))
    assert expect(result, "passed")["winner"]["HELD"] in ("4", "8")
    assert result["over_original"]["speedup_low"] > 1.2
