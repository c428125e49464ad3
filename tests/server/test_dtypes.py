"""One call in several dtypes."""

import csv
import json
import shlex

import pytest
from support import DOUBLE, RIGHT, SLEEPER, code, codes, expect, function, start_server, wait_until

WRONG_IN_FP16 = function("return x * (3 if x.dtype == torch.float16 else 2)")


def standings(verdict):
    return [(each["dtype"], each["status"]) for each in verdict["dtypes"]]


def test_each_dtype_is_a_stored_run_and_the_first_failure_leads(server):
    arguments = {"task": DOUBLE, "kernel": WRONG_IN_FP16, "timed": False, "tag": "dtypes"}
    running = server.call("build_and_test", dtype=["bf16", "fp16"], wait_s=0, **arguments)
    expect(running, "running", f"get_run with run_id '{running['run_id']}'")
    verdict = server.call("get_run", run_id=running["run_id"], wait_s=600)["result"]
    expect(verdict, "incorrect", "bf16 passed, fp16 incorrect. In fp16: On case", "1.5 times")
    assert standings(verdict) == [("bf16", "passed"), ("fp16", "incorrect")]
    assert verdict["run_id"] == running["run_id"]

    stored = server.call("history", tag="dtypes")["runs"][::-1]
    assert [(each["dtype"], each["run_id"]) for each in stored] == [
        (each["dtype"], each["run_id"]) for each in verdict["dtypes"]
    ]
    own = expect(server.call("get_run", run_id=stored[0]["run_id"])["result"], "passed")
    assert "dtypes" not in own and own["seed"] == verdict["seed"]
    log = server.log(verdict["run_id"])
    assert log.index("[dtype bf16]") < log.index("passed") < log.index("[dtype fp16]")
    assert server.log(verdict["run_id"], "kernel") == WRONG_IN_FP16


@pytest.mark.parametrize(
    ("tool", "dtype", "phrase"),
    [
        ("build_and_test", ["fp16", "bf61"], "Unknown dtype 'bf61'. Did you mean 'bf16'"),
        ("build_and_test", "fp16,", "Unknown dtype ''"),
        ("build_and_test", 16, "Unknown dtype '16'"),
        ("benchmark", [], "empty list"),
        ("profile", "fp16,bf16", "takes one dtype"),
    ],
)
def test_bad_dtypes_are_refused(server, tool, dtype, phrase):
    assert phrase in server.error(tool, task=DOUBLE, kernel=RIGHT, dtype=dtype)


@pytest.mark.slow
def test_one_dtype_is_stored_alike_however_it_is_given(server, cli):
    for dtype in ("fp16", ["fp16"], "fp16, fp16", '["fp16"]'):
        assert "dtypes" not in server.check(DOUBLE, RIGHT, dtype=dtype, tag="alike", seed=1)
    runs = [json.loads(line) for line in cli("export", "--tag", "alike").stdout.splitlines()]
    assert [each["options"]["dtype"] for each in runs] == ["fp16"] * 4
    assert len({each["result"]["repro"] for each in runs}) == 1


@pytest.mark.slow
def test_the_calls_id_serves_in_other_processes_and_its_repro_repeats_it(server, cli, tmp_path):
    task = f"{DOUBLE}# benchmarked in two dtypes\n"
    verdict = server.finish("benchmark", task=task, kernel=RIGHT, dtype="task,bf16", samples=5)
    expect(verdict, "passed", "task passed (speedup")
    assert verdict["speedup"] == verdict["dtypes"][0]["speedup"] and verdict["measurements"]
    assert {each["dtype"] for each in server.call("history", task=task)["best"]} == {"task", "bf16"}
    assert json.loads(cli("show", verdict["run_id"], "--json").stdout) == verdict
    assert cli("show", verdict["run_id"], "log").stdout == server.log(verdict["run_id"])
    expect(checked := server.check(task, f"run:{verdict['run_id']}"), "passed")
    unrelated = f"{checked['run_id']}-{verdict['dtypes'][1]['run_id']}"
    assert "not one call's" in server.error("get_run", run_id=unrelated)

    again = cli(*shlex.split(verdict["repro"])[1:], "--csv", "out.csv")
    assert again.returncode == 0 and "In task:" in again.stdout and "In bf16:" in again.stdout
    with (tmp_path / "out.csv").open() as file:
        assert [row["dtype"] for row in csv.DictReader(file)] == ["fp32", "fp32", "bf16", "bf16"]
    assert "Runs deleted: 2" in cli("prune", "--run", verdict["run_id"]).stdout


@pytest.mark.slow
def test_a_call_runs_until_its_last_dtype_ends_and_is_cancelled_whole(server):
    kernel = function("import time\ntime.sleep(120 * (x.dtype == torch.bfloat16))\nreturn x * 3")
    arguments = {"task": DOUBLE, "kernel": kernel, "wait_s": 0}
    run_id = server.call("build_and_test", dtype="fp16,bf16", **arguments)["run_id"]

    def so_far():
        return server.call("get_run", run_id=run_id, wait_s=0.1)["result"]

    wait_until(lambda: standings(so_far())[0] == ("fp16", "incorrect"))
    expect(so_far(), "running", "fp16 incorrect, bf16 running")
    assert run_id.endswith(server.call("build_and_test", dtype="bf16", **arguments)["run_id"])
    ended = expect(server.call("cancel_run", run_id=run_id)["result"], "incorrect")
    assert standings(ended) == [("fp16", "incorrect"), ("bf16", "cancelled")]


@pytest.mark.slow
def test_a_later_dtypes_warning_and_progress_reach_the_caller(server):
    seen = []

    async def note(progress, total, message):
        seen.append((progress, message))

    arguments = {"task": DOUBLE, "kernel": RIGHT, "baseline": WRONG_IN_FP16, "dtype": "fp32,fp16"}
    verdict = server.raw("build_and_test", arguments, progress_callback=note).structured_content
    (warning,) = (each for each in verdict["warnings"] if each["code"] == "baseline_failed")
    assert warning["message"].startswith("In fp16: ")
    assert [each["speedup"] is None for each in verdict["dtypes"]] == [False, True]
    assert [progress for progress, _ in seen] == sorted({progress for progress, _ in seen})
    assert seen[0][1].endswith(" in fp32")


@pytest.mark.slow
def test_five_wordy_failures_fit_a_reply(server):
    wordy = function("raise ValueError('语' * 5000)")
    verdict = server.check(DOUBLE, wordy, dtype="task,fp32,tf32,fp16,bf16")
    assert "truncated" in codes(verdict) and len(verdict["dtypes"]) == 5
    assert len(json.loads(server.log(verdict["run_id"]).splitlines()[-1])["dtypes"]) == 5


@pytest.mark.slow
def test_a_call_that_the_queue_cannot_hold_starts_no_run(tmp_path):
    with start_server(tmp_path, KERNELBENCH_MAX_RUNS="2") as server:

        def refusal(dtype):
            return server.error("build_and_test", task=DOUBLE, kernel=RIGHT, dtype=dtype)

        assert "Send fewer dtypes" in refusal("fp32,fp16,bf16")
        server.call("build_and_test", task=DOUBLE, kernel=SLEEPER, wait_s=0)
        assert "The queue is full" in refusal("fp16,bf16")
        assert server.call("history")["total"] == 1


@pytest.mark.slow
def test_a_batch_refuses_a_line_with_several(cli, tmp_path):
    line = {"id": 1, "task": DOUBLE, "kernel": RIGHT, "dtype": ["fp16", "bf16"]}
    (tmp_path / "lines").write_text(json.dumps(line))
    finished = cli("batch", "lines", "--out", "out")
    assert finished.returncode == 2 and "a line of its own" in finished.stderr


@pytest.mark.parametrize(("default", "scales"), [("float16", "float32"), ("float32", "bfloat16")])
def test_a_16_bit_tasks_float32_inputs_are_not_cast(server, default, scales):
    task = code(f"""
        def make_inputs(dtype=torch.{default}):
            return torch.randn(8, 50, dtype=dtype), torch.randn(50)
        def reference(x, scales):
            return (x * scales).to(x.dtype)
    """)
    seen = f"assert (x.dtype, scales.dtype) == (torch.bfloat16, torch.{scales})"
    kernel = function(f"{seen}\nreturn (scales * x).bfloat16()", "x, scales")
    expect(server.check(task, kernel, dtype="bf16"), "passed")
