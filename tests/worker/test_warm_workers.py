"""A warm judge and baseline give each request what a fresh server would."""

import random
import re

import pytest
from corpus.case import kernel, problem
from support import DOUBLE, RIGHT, code, expect, function, slow_case

STEPS = code("""
    steps = 10
    class Model(torch.nn.Module):
        def forward(self, x):
            print("work:", steps, x.dtype)
            for _ in range(steps):
                x = x.sin()
            return x
    def get_inputs():
        return [torch.randn(256, 512)]
""")
NATIVE = code("""
    {top}
    CASES = [{{"steps": 3}}]
    def make_inputs(steps):
        return torch.randn(64, 200), steps
    def reference(x, steps):
        print("work:", steps, x.dtype, factor())
        return x * steps * factor()
""")
# Each leaves something behind that would change `factor()`, were it met by a second load.
LEFTOVERS = {
    "a helper's globals": "import helper\nhelper.loads.append(1)\nfactor = helper.loads.__len__",
    "a namespace package": "from space import inner\ninner.loads.append(1)\n"
    "factor = inner.loads.__len__",
    "the environment": "import os\nos.environ['N'] = os.getenv('N', '') + 'x'\n"
    "factor = os.environ['N'].__len__",
    "a file": "print(end='x', file=open('count', 'a'), flush=True)\n"
    "factor = open('count').read().__len__",
    "a temporary file": "import tempfile\nname = tempfile.gettempdir() + '/count'\n"
    "print(end='x', file=open(name, 'a'), flush=True)\nfactor = open(name).read().__len__",
    "a setting": "was = 1 + torch.backends.cudnn.benchmark\n"
    "torch.backends.cudnn.benchmark = True\nfactor = lambda: was",
    "an attribute": "torch.loads = getattr(torch, 'loads', 0) + 1\nfactor = lambda: torch.loads",
    "a patch": "old = getattr(torch, 'factor', lambda: 0)\n"
    "factor = torch.factor = lambda: old() + 1",
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leftovers")
    (folder / "space").mkdir()
    for helper in ("helper.py", "space/inner.py"):
        (folder / helper).write_text("loads = []\n")
    paths = {name: folder / f"task_{at}.py" for at, name in enumerate(LEFTOVERS)}
    for name, path in paths.items():
        path.write_text(NATIVE.format(top=LEFTOVERS[name]))
    return paths


def work_in(server, verdict):
    return set(re.findall(r"work: .*", server.log(verdict["run_id"])))


def test_a_warm_baseline_does_the_work_of_the_new_case(server):
    for steps in (40, 2):
        verdict = expect(server.test(STEPS, STEPS, cases=[f"steps={steps}"]), "passed")
        assert work_in(server, verdict) == {f"work: {steps} torch.float32"}
    assert verdict["speedup_low"] < 2


@pytest.mark.parametrize("leftover", LEFTOVERS)
def test_a_task_never_meets_what_it_left_behind(server, tasks, leftover):
    for _ in range(2):
        verdict = server.test(tasks[leftover], function("return x * steps", "x, steps"))
        assert work_in(server, expect(verdict, "passed")) == {"work: 3 torch.float32 1"}


def test_one_case_s_patch_to_torch_reaches_no_other_request(server):
    task = problem("nn.functional.gelu(x)", "torch.randn(64, 200)")
    task += "fast = False\nif fast:\n    nn.functional.gelu = torch.relu\n"
    for cases, status in ((["fast=True"], "passed"), ([], "incorrect")):
        expect(server.check(task, function("return x.relu()"), cases=cases), status)


@pytest.mark.parametrize("seed", [0, slow_case(1), slow_case(2)])
def test_any_sequence_of_requests_gets_the_verdicts_and_work_of_a_fresh_server(server, tasks, seed):
    """A fresh server runs each case's own steps in the dtype asked for, on a task loaded once."""
    choose, task = random.Random(seed), STEPS
    for _ in range(12):
        task = choose.choice([task] * 6 + [STEPS, choose.choice([*tasks.values()])])
        steps = choose.sample(range(1, 9), choose.randint(1, 2))
        dtype, name = choose.choice([("fp32", "torch.float32"), ("bf16", "torch.bfloat16")])
        is_right, timed = choose.random() < 0.8, choose.random() < 0.8
        source = STEPS if task is STEPS else function("return x * steps", "x, steps")
        verdict = server.test(
            task,
            source if is_right else source.replace("return x", "return 2 * x"),
            cases=[f"steps={each}" for each in steps],
            dtype=dtype,
            timed=timed,
        )
        expect(verdict, "passed" if is_right else "incorrect")
        wanted = {f"work: {each} {name}{'' if task is STEPS else ' 1'}" for each in steps}
        found = {each for each in work_in(server, verdict) if "float64" not in each}
        assert found == wanted if is_right else found <= wanted


@pytest.mark.parametrize(
    ("task", "source"),
    [(DOUBLE, RIGHT), (problem("self.f(x)", layers="self.f = nn.LayerNorm(200)"), None)],
    ids=["native", "kernelbench"],
)
def test_an_ordinary_task_keeps_its_workers(server, task, source):
    task += "import os\nprint(f'loaded in {os.getpid()}')\n"
    source = source or kernel("self.f(x)", "self.f = nn.LayerNorm(200)")
    first, second = (
        set(re.findall(r"loaded in \d+", server.log(server.test(task, source)["run_id"])))
        for _ in range(2)
    )
    assert len(first & second) == 2  # the judge and the baseline
