"""From a model to its hotspots, and their tasks in the other tools."""

import json

import anyio
import pytest
from small_models import MODEL, by_name, model_of, norm
from support import code, codes, function

from kernelbench_core import Engine, RequestError, on_behalf_of

SLEEPY = """
    import time
    class SlowBackward(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        @staticmethod
        def backward(context, gradient):
            time.sleep(0.06)
            return gradient * 2
    class Late(torch.nn.Module):
        def forward(self, x):
            return SlowBackward.apply(x)
    class Early(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.child = torch.nn.Linear(16, 16)
        def forward(self, x):
            time.sleep(0.02)
            return self.child(x)
"""


@pytest.fixture(scope="module")
def hotspots(server):
    profile = server.finish("profile_model", model=MODEL)
    assert (profile["status"], profile["weights"]) == ("passed", "own"), profile
    return profile["hotspots"]


def task_of(server, name, model, **options):
    profile = server.finish("profile_model", model=model, **options)
    assert profile["status"] == "passed", profile
    return by_name(profile["hotspots"])[name]["task"]


def starter_of(server, task):
    return server.call("get_task", task=task)["starter"]


def test_hotspots_are_the_classes_that_ran_largest_first(hotspots):
    calls = {each["name"]: each["calls"] for each in hotspots}
    assert calls == {
        "Linear": 4,
        "RMSNorm": 3,
        "Attention": 3,
        "Embedding": 1,
        "Dropout": 1,
        "Model": 1,
    }
    shares = [each["share"] for each in hotspots]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1, abs=0.001)
    assert by_name(hotspots)["Model"]["share_with_children"] == pytest.approx(1)
    assert all(1 <= each["ceiling"] <= 1.01 / (1 - each["share"]) for each in hotspots)


@pytest.mark.slow
@pytest.mark.parametrize(("backward", "early", "late"), [(False, 1, 0), (True, 0.25, 0.75)])
def test_each_pass_is_charged_to_the_module_that_made_it(cpu_server, backward, early, late):
    model = model_of("Early(), Late()", classes=SLEEPY)
    found = by_name(cpu_server.finish("profile_model", model=model, backward=backward)["hotspots"])
    assert found["Early"]["share"] == pytest.approx(early, abs=0.15)
    assert found["Late"]["share"] == pytest.approx(late, abs=0.15)


@pytest.mark.parametrize("name", ["Linear", "RMSNorm", "Attention", "Embedding", "Model"])
def test_a_starter_is_the_modules_own_code_and_passes(server, hotspots, name):
    task = by_name(hotspots)[name]["task"]
    verdict = server.test(task, starter_of(server, task))
    assert verdict["status"] == "passed", verdict
    # On a GPU, so small a model waits for the host.
    assert ("model_speedup" in verdict) == (verdict["executed_on"] == "cpu")
    assert not codes(verdict) & {"fixed_inputs", "weak_task"}


def test_a_task_takes_inputs_and_then_weights_at_the_real_shapes(server, hotspots):
    task = by_name(hotspots)["RMSNorm"]["task"]
    details = server.call("get_task", task=task)
    assert details["cases"] == ["x=(4, 32, 64),weight=(64,)"]
    assert "def kernel_function(x, weight):" in details["starter"]
    assert "self.eps" in details["source"]
    assert server.check(task, norm(), cases=details["cases"])["status"] == "passed"
    assert server.check(task, norm("eps", arguments="h, w, eps"))["status"] == "passed"
    assert "other weights" in server.check(task, norm(weight=""))["summary"]
    assert "small inputs" in server.check(task, norm("1e-5"))["summary"]
    refused = server.check(task, norm(arguments="h, w, extra"))
    assert (refused["status"], "extra" in refused["summary"]) == ("build_error", True)
    assert "No call was recorded" in server.error("benchmark", task=task, cases=["x=3"])


@pytest.mark.slow
def test_a_task_works_in_the_other_tools(server, hotspots):
    task = by_name(hotspots)["RMSNorm"]["task"]
    assert server.finish("benchmark", task=task, kernel=norm(), samples=5)["measurements"]
    ranking = server.finish("compare", task=task, kernels=[norm(), norm("1")], samples=5)["ranking"]
    assert [each["status"] for each in ranking] == ["passed", "incorrect"]
    tuned = server.finish("tune", task=task, kernel=f"EPS = 1\n{norm('EPS')}", space=["EPS=1,1e-6"])
    assert "EPS = 1e-6" in tuned["source"]
    assert server.call("history", task=task)["best"]
    assert server.test(task, norm(), baseline="compile")["speedup"]


@pytest.mark.slow
def test_a_caller_with_no_paths_can_use_a_hotspot_but_not_the_cache(home, monkeypatch):
    monkeypatch.setenv("KERNELBENCH_HOME", str(home))

    async def go():
        async with Engine() as engine:
            with on_behalf_of("remote", []):
                task = (await engine.profile_model(MODEL)).hotspots[0].task
                verdict = await engine.build_and_test(task, (await engine.get_task(task)).starter)
                assert verdict.status == "passed"
                with pytest.raises(RequestError, match=r"reads no paths|needs transformers"):
                    await engine.profile_model("hf:someone/private")

    anyio.run(go)


def test_a_mask_is_the_models_own(server, hotspots):
    task = by_name(hotspots)["Attention"]["task"]
    body = """
        q, k, v = torch.nn.functional.linear(x, w).chunk(3, -1)
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal={}) / 2
    """
    verdicts = [
        server.check(task, function(body.format(each), "x, mask, w")) for each in (True, False)
    ]
    assert [each["status"] for each in verdicts] == ["passed", "incorrect"]


def test_strides_dtypes_and_settings_are_those_of_each_instance(server):
    turn = "\nclass Turn(torch.nn.Module):\n    def forward(self, x):\n        return x.mT\n"
    layers = "Turn(), nn.Conv1d(4, 4, 3, padding=1), nn.Conv1d(4, 4, 3, padding=2, dilation=2)"
    task = task_of(server, "Conv1d", model_of(layers, "torch.randn(2, 9, 4)", turn), dtype="bf16")
    body = """
        assert x.dtype == torch.bfloat16 and x.is_contiguous() == (padding == (2,))
        return torch.nn.functional.conv1d(x, w, b, padding=padding, dilation=dilation)
    """
    verdict = server.check(task, function(body, "x, w, b, *, padding, dilation"))
    assert (verdict["status"], len(verdict["cases"])) == ("passed", 2), verdict


def test_a_training_task_has_gradients_and_running_statistics(server):
    task = task_of(server, "BatchNorm1d", model_of("nn.BatchNorm1d(16)"), backward=True)
    assert server.test(task, starter_of(server, task))["cases"][0]["kernel_backward_us"]
    body = "return torch.nn.functional.batch_norm(x, None, None, w, b, True)"
    assert server.check(task, function(body, "x, w, b"))["status"] == "incorrect"


def test_a_cache_that_a_module_extends_is_part_of_its_answer(server):
    model = code("""
        class Cache:
            def __init__(self, keys):
                self.keys = keys
        class Step(torch.nn.Module):
            def forward(self, x, cache):
                cache.keys = torch.cat([cache.keys, x])
                return cache.keys.sum(0)
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.step = Step()
            def forward(self, x, keys):
                return self.step(x, Cache(keys))
        def get_inputs():
            return [torch.randn(1, 8), torch.randn(5, 8)]
    """)
    task = task_of(server, "Step", model)
    assert server.check(task, starter_of(server, task))["status"] == "passed"
    forgetful = function("return cache.keys.sum(0) + x[0]", "x, cache")
    assert server.check(task, forgetful)["status"] == "incorrect"


def test_a_model_may_import_its_project_and_load_its_weights(server, tmp_path):
    import torch

    (tmp_path / "layers").mkdir()
    (tmp_path / "layers/__init__.py").write_text(
        code("""
        class Scale(torch.nn.Module):
            def __init__(self, factor):
                super().__init__()
                self.factor = torch.nn.Parameter(factor)
            def forward(self, x):
                return x * self.factor
    """)
    )
    torch.save(torch.arange(16.0), tmp_path / "factor.pt")
    loading = "\nfrom layers import Scale\nFACTOR = torch.load('factor.pt')\n"
    (tmp_path / "task.py").write_text(model_of("Scale(FACTOR)", classes=loading))
    task = task_of(server, "Scale", str(tmp_path / "task.py"))
    assert server.test(task, function("return x * w", "x, w"))["status"] == "passed"


@pytest.mark.slow
def test_a_model_may_load_a_file_as_it_is_constructed(server, tmp_path):
    import torch

    torch.save(torch.randn(5, 16), tmp_path / "rows.pt")
    layers = "nn.Embedding.from_pretrained(torch.load('rows.pt')), nn.Tanh()"
    (path := tmp_path / "model.py").write_text(model_of(layers, "torch.randint(5, (9,))"))
    swaps = [f"Tanh={function('return x.tanh()')}"]
    assert server.finish("test_model", model=str(path), swaps=swaps)["status"] == "passed"


@pytest.mark.slow
def test_a_module_that_cannot_be_copied_is_listed_without_a_task(server):
    locked = """
        import threading
        class Locked(torch.nn.ReLU):
            def __init__(self):
                super().__init__()
                self.lock = threading.Lock()
    """
    profile = server.finish("profile_model", model=model_of("Locked(), nn.Tanh()", classes=locked))
    found = by_name(profile["hotspots"])
    assert (found["Locked"]["task"], bool(found["Tanh"]["task"])) == (None, True)
    assert "not_recorded" in codes(profile)


def test_a_model_that_does_not_load_or_fit_says_so(server):
    broken = server.finish("profile_model", model=model_of("nn.Linear(3, 3)"))
    assert (broken["status"], "Fix the model" in broken["next_step"]) == ("bad_task", True)
    huge = server.finish("profile_model", model=model_of("nn.Linear(2**20, 2**20)"))
    assert (huge["status"], "does not fit" in huge["summary"]) == ("unavailable", True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"model": "import torch\n"}, "is not a model: it defines no Model or get_inputs"),
        ({"model": "missing.py"}, "No model file"),
        ({"model": MODEL, "cases": ["bach=1"]}, "Did you mean 'batch'"),
    ],
)
def test_a_bad_request_names_its_cause(server, arguments, words):
    assert words in server.error("profile_model", **arguments)


@pytest.mark.parametrize("task", ["run:abc/Linear", "run:abc/../abc", "run:abc"])
def test_a_hotspot_that_is_not_stored_is_refused(server, task):
    assert "profile_model" in server.error("get_task", task=task)


@pytest.mark.gpu
def test_it_says_when_the_host_is_the_bottleneck(server):
    small = server.finish("profile_model", model=MODEL)
    assert (small["cases"][0]["host_bound"], "host_bound" in codes(small)) == (True, True)
    large = model_of("nn.Linear(4096, 4096), nn.GELU()", "torch.randn(8192, 4096)")
    profile = server.finish("profile_model", model=large)
    assert not profile["cases"][0]["host_bound"]
    assert profile["hotspots"][0]["ceiling"] < 1.3  # cuBLAS is near the roofline
    both = server.finish("profile_model", model=large, backward=True)
    assert 2 < both["cases"][0]["device_us"] / profile["cases"][0]["device_us"] < 4


@pytest.mark.slow
def test_the_commands_go_the_whole_way(cli, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "norm.py").write_text(norm())
    shown = cli("profile-model", "model.py", "--case", "batch=2")
    assert (shown.returncode, "/RMSNorm" in shown.stdout) == (0, True), shown.stderr
    tested = cli("test-model", "model.py", "RMSNorm=norm.py", "--json", "--csv", "rows.csv")
    verdict = json.loads(tested.stdout)
    assert (tested.returncode, verdict["swaps"][0]["hits"]) == (0, 3)
    assert f"test-model {tmp_path}/model.py RMSNorm={tmp_path}/norm.py" in verdict["repro"]
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 3
    assert cli("test-model", "model.py", "Tanh=norm.py").returncode == 2
