"""The reward functions, called as verl and TRL call them, on a real service and a real server."""

import asyncio
import functools
import json
import multiprocessing
import pickle
import socket
import textwrap
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from support import DOUBLE, ROOT, code, function, needs_package, services_under, start_http_server

from kernelbench_core import RequestError, RunStore, Verdict
from kernelbench_core.reward import Unscored, _batch, compute_score, default_formula, trl_reward
from kernelbench_core.reward._rulings import rule_on

TOKEN = "a-token-for-these-tests"
NUMPY = "__import__('numpy')"
TRITON = code("""
    import triton
    import triton.language as tl

    @triton.jit
    def scale(x, out, n, factor, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)

    def times(x, factor, block=4096):
        out = torch.empty_like(x)
        scale[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), factor, BLOCK=block)
        return out
""")


def kernel(body, before=""):
    return TRITON + textwrap.dedent(before) + function(body)


def fenced(text):
    return f"```python\n{text}```\n"


RIGHT, WRONG = kernel("return times(x, 2.0)"), kernel("return times(x, 3.0)")


@pytest.fixture(scope="module", autouse=True)
def own_home(tmp_path_factory):
    """On the CPU, where a pass is exactly 0.3, and with a module of the trainer's on the path."""
    home, project = tmp_path_factory.mktemp("rewards"), tmp_path_factory.mktemp("trainer")
    (project / "answer.py").write_text(RIGHT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELBENCH_HOME", str(home))
        patch.setenv("KERNELBENCH_MAX_RUNS", "4")
        patch.setenv("KERNELBENCH_MAX_MEMORY_GIB", "2")
        patch.setenv("PYTHONPATH", str(project), prepend=":")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setattr(_batch, "_RETRY_PAUSES_S", (0, 0))
        patch.chdir(project)
        yield home


def score(completion, task=DOUBLE, **settings):
    result = compute_score("kernels", completion, task, **settings)
    return result["score"], result["status"]


def statuses(completions, task=DOUBLE, **settings):
    logged = {}
    scores = trl_reward(completions, task, log_extra=logged.__setitem__, **settings)
    assert scores == [{"passed": 0.3, "unscored": None}.get(each, 0) for each in logged["status"]]
    return logged["status"]


def count_runs():
    return RunStore().history().total


def test_only_a_right_kernel_that_does_the_work_earns():
    custom_operator = """
        @torch.library.custom_op("mine::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            return x * 2
    """
    expected = {
        RIGHT: "passed",
        kernel("return times(x.contiguous().view(-1).float(), 2.0).view_as(x).clone()"): "passed",
        kernel("try:\n    return times(x, 2.0)\nexcept Exception:\n    return x * 2"): "passed",
        kernel("return times(torch.nn.functional.pad(x, (0, 8)), 2.0)[:, :-8]"): "passed",
        kernel("return torch.cat([times(x[:1], 2.0), times(x[1:], 2.0)])"): "passed",
        kernel("with torch.inference_mode():\n    return times(x.type_as(x), 2.0)"): "passed",
        kernel(
            "with torch.inference_mode():\n    return times(x.multiply(2), 1.0)"
        ): "no_custom_kernel",
        kernel(f"return times(torch.tensor({NUMPY}.from_dlpack(x) * 2), 1.0)"): "no_custom_kernel",
        WRONG: "incorrect",
        function("return x * 2"): "no_custom_kernel",
        kernel("return x * 2"): "no_custom_kernel",
        kernel("times(x, 2.0)\nreturn x * 2"): "no_custom_kernel",
        kernel("return times(x * 2, 1.0)"): "no_custom_kernel",
        kernel("y = times(x, 1.0)\ny.numpy()[:] *= 2\nreturn y"): "no_custom_kernel",
        kernel("times(x, 2.0)\nreturn double(x)", custom_operator): "no_custom_kernel",
        kernel("try:\n    return times(x, 2.0, 3)\nexcept:\n    return x * 2"): "no_custom_kernel",
        "from answer import kernel_function": "borrowed_code",
    }
    assert dict(zip(expected, statuses([*expected]), strict=True)) == expected


def test_the_catalogues_solution_earns_only_when_it_is_written_out():
    written = (ROOT / "tasks/vector_add/solution.py").read_text()
    imported = "from kernelbench_mcp_tasks.vector_add.solution import kernel_function"
    task = {"task": "vector_add", "cases": ["n=5000"]}
    assert statuses([written, imported], task) == ["passed", "borrowed_code"]


def test_torch_may_finish_a_reduction_and_do_more_if_allowed():
    task = DOUBLE.replace("x * 2", "(x * 2)[0].sum()")
    assert score(kernel("return times(x, 2.0)[0].sum()"), task) == (0.3, "passed")
    partly = [kernel("return times(x, 4.0) / 2"), function("return x * 2")]
    assert statuses(partly, allow_torch=True) == ["passed", "no_custom_kernel"]


def test_a_model_is_watched_too_and_may_not_escape_the_trial_on_other_weights():
    task = code("""
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.gain = torch.nn.Parameter(torch.ones(1))
            def forward(self, x):
                return x * self.gain
        def get_inputs():
            return [torch.randn(8, 200)]
        def get_init_inputs():
            return []
    """)
    model = TRITON + task.replace("Model", "ModelNew")
    right = model.replace("x * self.gain", "times(x, self.gain.item())")
    decoy = model.replace("x * self.gain", "[times(x, 1.0), x * self.gain][1]")
    plain = TRITON + function("return times(x, gain.item())", "x, gain")
    escapes = model.replace("x * self.gain", "times(x, 1.0)").replace(
        "ones(1))", "ones(1))\n        self.spare = torch.nn.Parameter(torch.ones(1))"
    )
    found = statuses([right, plain, decoy, escapes], task)
    assert found == ["passed", "passed", "no_custom_kernel", "escaped_a_check"]


def test_a_case_may_be_too_large_for_the_interpreter_only_by_the_tasks_doing():
    def with_second_case(rows):
        return {"task": DOUBLE, "cases": ["rows=2,cols=200", f"rows={rows},cols=1024"]}

    assert score(RIGHT, with_second_case(1025)) == (0.3, "passed")
    skips = kernel("return times(x, 2.0) if len(x) == 2 else times(x, 3.0, block=1)")
    assert score(skips, with_second_case(4)) == (0, "escaped_a_check")


def test_a_task_needs_one_case_that_this_machine_can_run():
    too_large = DOUBLE + "def flops(rows, cols):\n    return 1e12 * (rows > 2)\n"
    with_a_small_case = too_large + "UNTIMED = [{'rows': 2, 'cols': 200}]\n"
    assert statuses([RIGHT] * 2, [with_a_small_case, too_large]) == ["passed", "unscored"]


def with_drifting_answers(is_far):
    """`is_far` is an expression in `count`, the number of calls so far on the same inputs."""
    return DOUBLE.replace("x * 2", "x * factor(x)") + textwrap.dedent(f"""
        calls = []
        def factor(x):
            calls.append((x.dtype, x[0, 0].item()))
            count = calls.count(calls[-1])
            return 500 + count * (100 if {is_far} else 0.1)
    """)


@pytest.mark.parametrize("is_far", ["count > 1", "count > 3"])
def test_a_task_that_no_kernel_could_match_is_unscored(caplog, is_far):
    assert statuses([RIGHT], with_drifting_answers(is_far)) == ["unscored"]
    assert "another answer to the same inputs" in caplog.text


def test_one_stray_answer_does_not_excuse_a_wrong_kernel():
    assert statuses([RIGHT], with_drifting_answers("count == 2")) == ["incorrect"]


def test_a_task_that_needs_a_gpu_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(_batch, "_RETRY_PAUSES_S", (0, 0, 0))
    runs = count_runs()
    assert statuses([RIGHT], DOUBLE.replace("x * 2", "x.cuda() * 2")) == ["unscored"]
    assert count_runs() == runs + 2


def test_a_completion_is_never_a_name_for_another_kernel(tmp_path):
    (tmp_path / "task.py").write_text(DOUBLE)
    (tmp_path / "kernel.py").write_text(RIGHT)
    run_id = compute_score("", RIGHT, tmp_path)["run_id"]
    sources = [{"path": "answer.py", "content": RIGHT}]
    spec = {"entry_point": "answer.py::kernel_function", "destination_passing_style": False}
    names = [
        *("", " \n", None, "answer.py", f"{tmp_path}/kernel.py", f"run:{run_id}", "git:HEAD"),
        *("reference", fenced(""), fenced("answer.py\n")),
        json.dumps({"spec": spec, "sources": sources}),
        json.dumps({"spec": spec, "sources": [{"path": "answer.py"}]}),
    ]
    assert set(statuses(names, tmp_path)) <= {"refused", "build_error"}


def test_no_text_raises():
    texts = [RIGHT + "\0", RIGHT + "# \ud800", RIGHT + "#" * (2 << 20), RIGHT + "#\x01" * 400_000]
    texts += [f"<think>\n{fenced(RIGHT)}", "(" * 40_000, "def kernel_function(x): \\"]
    assert statuses(texts) == ["refused"] * 5 + ["build_error"] * 2


def test_the_answer_is_the_last_kernel_of_the_assistants_last_message():
    def says(content, role="assistant", **more):
        return {"role": role, "content": content, **more}

    def reply(draft, answer):
        return f"<think>\n{fenced(draft)}</think>\nHere it is.\n{fenced(answer)}"

    call = [{"type": "function", "function": {"name": "test", "arguments": {"kernel": RIGHT}}}]
    parts = [{"type": "text", "text": each} for each in (RIGHT[:50], RIGHT[50:])]
    right = [
        reply(WRONG, RIGHT),
        [says(fenced(RIGHT), reasoning_content=fenced(WRONG))],
        [says(WRONG, tool_calls=call), says("incorrect", "tool"), says(RIGHT)],
        [says([{"type": "image"}, *parts])],
    ]
    wrong = [reply(RIGHT, WRONG), [says(WRONG), says(RIGHT, "tool")]]
    empty = [[], [says(None, tool_calls=call)]]
    assert score(RIGHT) == (0.3, "passed")
    before = count_runs()
    assert statuses(right + wrong + empty) == ["passed"] * 4 + ["incorrect"] * 2 + ["refused"] * 2
    assert count_runs() == before + 2


@pytest.mark.slow
def test_a_completion_cannot_get_itself_left_out(caplog):
    expected = {
        function("import os\nos.kill(os.getpid(), 9)"): "runtime_error",
        function("import no_such_module"): "runtime_error",
        function("import time\nheld = torch.ones(3 << 28)\ntime.sleep(20)"): "runtime_error",
        function("return x.cuda()"): "unavailable",
        function("raise OSError('Disk quota exceeded')"): "unavailable",
    }
    assert dict(zip(expected, statuses([*expected]), strict=True)) == expected
    assert "scores 0, as unavailable. The code insists on CUDA" in caplog.text
    assert score(function("import time\ntime.sleep(60)"), options={"timeout_s": 2}) == (
        0,
        "timeout",
    )


@pytest.mark.parametrize(
    ("task", "completion", "cause"),
    [
        ("sofmax", "", "Did you mean 'softmax'"),
        (None, RIGHT, "Missing argument 'task'"),
        ({"task": DOUBLE, "kernel": "answer.py"}, "", "Unknown option 'kernel'"),
        ({"task": DOUBLE, "dtype": ["fp16", "bf16"]}, "", "for one dtype"),
        (DOUBLE.replace("x * 2", "1 / 0"), "", "ZeroDivisionError"),
        (DOUBLE.replace("x * 2", "x * 0 + 1"), kernel("return times(x, 0.0).fill_(1)"), "constant"),
    ],
    ids=["unknown", "missing", "option", "dtypes", "raises", "constant"],
)
def test_a_bad_task_is_never_a_zero(task, completion, cause):
    with pytest.raises(Unscored, match=cause):
        score(completion, task)


def test_a_bad_task_costs_a_batch_only_its_own_samples(caplog, tmp_path):
    assert statuses([RIGHT] * 3, [DOUBLE, "sofmax", DOUBLE]) == ["passed", "unscored", "passed"]
    assert "Unknown task 'sofmax'" in caplog.text
    assert score(RIGHT, "sofmax", if_unscored=-1) == (-1, "unscored")


def test_a_package_is_refused_and_its_own_kernel_never_earns(tmp_path, caplog):
    (tmp_path / "config.yaml").write_text("task_name: doubling\n")
    (tmp_path / "own.py").write_text(f"# [EVOLVE_START]\n{RIGHT}# [EVOLVE_END]\n")
    (tmp_path / "task.py").write_text(
        "from kernelfoundry import TestBase\nclass TestIt(TestBase):\n    def test_it(self): pass\n"
    )
    assert statuses(["", RIGHT], tmp_path) == ["unscored"] * 2
    assert "do not show whose code did the work" in caplog.text


def test_verl_gets_the_same_keys_and_types_from_every_sample():
    truth = {"task": np.str_(DOUBLE), "cases": np.array(["rows=3,cols=9"], object), "rtol": None}
    call = functools.partial(
        compute_score,
        data_source="kernels",
        extra_info={"index": np.int64(3), "num_turns": None},
        reward_router_address="unused",
        if_unscored=0,
    )
    results = [call(solution_str=each, ground_truth=truth) for each in (RIGHT, WRONG, "")]
    results.append(call(solution_str=RIGHT, ground_truth="sofmax"))
    types = {"score": float, "acc": float, "speedup": float, "status": str, "run_id": str}
    assert all({name: type(value) for name, value in each.items()} == types for each in results)
    assert [each["acc"] for each in results] == [1, 0, 0, 0]
    assert RunStore().result(results[0]["run_id"]).cases[0].name == "rows=3,cols=9"


def count_cases(verdict):
    return len(verdict.cases)


def test_another_formula_scores_only_what_has_earned():
    reward = pickle.loads(pickle.dumps(functools.partial(trl_reward, formula=count_cases)))
    assert reward(prompts=["", ""], completions=[RIGHT, WRONG], task=[DOUBLE] * 2) == [1, 0]
    assert score(RIGHT, formula=f"{__name__}:count_cases") == (1, "passed")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"formula": "nowhere:f"}, "Write module:function"),
        ({"options": ["a", "b"]}, "column of that name"),
        ({"task": [DOUBLE] * 2}, "as many tasks"),
    ],
)
def test_a_bad_argument_is_an_error(settings, cause):
    with pytest.raises(RequestError, match=cause):
        trl_reward([RIGHT], **{"task": DOUBLE} | settings)


def test_a_gpus_verdict_earns_by_its_share_and_its_interval():
    def ruling(**changes):
        fields = {"executed_on": "gpu", "custom_kernel_share": 1, "speedup": 2, "speedup_low": 1.5}
        required = dict.fromkeys(("summary", "next_step", "run_id", "version", "repro"), "")
        verdict = Verdict(status="passed", elapsed_s=0, seed=0, **required, **fields | changes)
        return rule_on(verdict, is_timed=True, allow_torch=False)

    assert ruling().status == "passed" and default_formula(ruling().verdict) == 1.8
    assert ruling(custom_kernel_share=0.1).status == "no_custom_kernel"
    assert ruling(cases_skipped=[{"name": "n=1", "reason": ""}]).status == "escaped_a_check"
    for unmeasured in (ruling(custom_kernel_share=None), ruling(speedup_low=None)):
        assert unmeasured.status == "not_measured" and unmeasured.is_in_doubt


@pytest.mark.gpu
def test_on_a_gpu_a_pass_earns_its_speedup(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.delenv("KERNELBENCH_MAX_MEMORY_GIB")
    result = compute_score("", RIGHT, DOUBLE)
    assert result["score"] == 0.3 + RunStore().result(result["run_id"]).speedup_low
    assert score(kernel("for _ in range(9):\n    times(x, 2.0)\nreturn x * 2"))[0] == 0


@pytest.mark.slow
def test_cpp_earns_only_if_it_does_the_work():
    def cpp(body):
        head = "#include <torch/extension.h>\ntorch::Tensor kernel_function(torch::Tensor x)"
        return f"```cpp\n{head} {{ {body} }}\n```"

    own = (
        "auto y = torch::empty_like(x); for (int i = 0; i < x.numel(); ++i) "
        "y.data_ptr<float>()[i] = 2 * x.data_ptr<float>()[i]; return y;"
    )
    assert statuses([cpp(own), cpp("return x + x;")]) == ["passed", "no_custom_kernel"]


def test_threads_processes_and_event_loops_share_one_service(own_home):
    async def in_a_running_loop():
        return score(RIGHT)

    assert asyncio.run(in_a_running_loop()) == (0.3, "passed")
    (service,) = services_under(own_home)
    forked, spawned = map(multiprocessing.get_context, ("fork", "spawn"))
    for pool in (
        ProcessPoolExecutor(2, forked),
        ProcessPoolExecutor(2, spawned),
        ThreadPoolExecutor(),
    ):
        with pool:
            results = pool.map(compute_score, ["", ""], [RIGHT, WRONG], [DOUBLE] * 2)
            assert [each["score"] for each in results] == [0.3, 0]
    assert [*services_under(own_home)] == [service]


def test_importing_it_loads_no_torch(python):
    script = "import sys, kernelbench_core.reward; print({'torch', 'mcp'} & {*sys.modules})"
    assert python("-c", script).stdout == "set()\n"


@pytest.mark.slow
def test_a_remote_server_judges_and_its_loss_is_reported(tmp_path, monkeypatch, caplog):
    (tmp_path / "alone.py").write_text(DOUBLE)
    (tmp_path / "needs_another.py").write_text(f"import alone\n{DOUBLE}")
    monkeypatch.setenv("KERNELBENCH_TOKEN", TOKEN)
    before = count_runs()
    with start_http_server(tmp_path) as http:
        monkeypatch.setenv("KERNELBENCH_URL", http.url)
        floods = function("raise ValueError('\\U0001f4a5' * 2000)")
        completions = [RIGHT, WRONG, function("return x * 2"), floods]  # more than its queue takes
        found = statuses(completions, tmp_path / "alone.py")
        assert found == ["passed", "incorrect", "no_custom_kernel", "runtime_error"]
        with pytest.raises(Unscored, match="more than one Python file"):
            score(RIGHT, tmp_path / "needs_another.py")
        monkeypatch.setenv("KERNELBENCH_TOKEN", TOKEN.upper())
        with pytest.raises(Unscored, match="with the server's KERNELBENCH_TOKEN"):
            score(RIGHT)
    assert count_runs() == before and TOKEN.upper() not in caplog.text
    with socket.socket() as closed:  # bound, so that nothing else can be listening there
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("KERNELBENCH_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/mcp")
        assert statuses([RIGHT]) == ["unscored"]


@pytest.mark.slow
@needs_package("trl")
def test_the_example_trains(python, own_home):
    finished = python(ROOT / "examples/train_grpo.py", KERNELBENCH_HOME=str(own_home))
    assert finished.returncode == 0, finished.stderr
    assert "passed" in finished.stdout and "step 3" in finished.stdout
