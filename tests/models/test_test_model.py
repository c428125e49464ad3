"""Kernels swapped into a model."""

import pytest
from small_models import MODEL, by_name, model_of, norm
from support import codes, function


def swapped(server, model=MODEL, options=(), **kernels):
    swaps = [f"{name}={kernel}" for name, kernel in kernels.items()]
    return server.finish("test_model", model=model, swaps=swaps, **dict(options))


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "bf16", "cases": ["layers=8"]}, {"backward": True}]
)
def test_right_swaps_pass_and_are_timed_end_to_end(server, options):
    linear = function("y = x @ w.T\nreturn y if b is None else y + b", "x, w, b=None")
    verdict = swapped(server, options=options, RMSNorm=norm(), Linear=linear)
    assert verdict["status"] == "passed", verdict
    layers = 8 if "cases" in options else 3
    assert [each["hits"] for each in verdict["swaps"]] == [layers, layers + 1]
    assert verdict["cases"][0]["timer"] == "wall"
    assert verdict["baselines"][0]["speedup"] == verdict["speedup"] > 0


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize("kernel", [norm(weight=""), norm("1e-5")], ids=["weight", "epsilon"])
def test_what_the_outputs_hide_is_found_in_the_module(server, kernel, dtype):
    verdict = swapped(server, options={"dtype": dtype}, RMSNorm=kernel)
    assert (verdict["status"], "in RMSNorm at norms.0" in verdict["summary"]) == ("incorrect", True)


def test_a_failure_names_the_one_layer_that_meets_it(server):
    model = MODEL.replace("RMSNorm() for _ in", "RMSNorm(1e-6 if _ < 2 else 0.5) for _ in")
    assert "in RMSNorm at norms.2" in swapped(server, model, RMSNorm=norm())["summary"]
    assert swapped(server, model, RMSNorm=norm("eps", arguments="h, w, eps"))["status"] == "passed"


@pytest.mark.slow
def test_each_call_is_checked_on_the_values_that_it_meets(server):
    shift = "\nclass Shift(torch.nn.Module):\n    def forward(self, x):\n        return x * 0 + 7\n"
    model = model_of("nn.ReLU(), Shift(), nn.ReLU(), nn.Tanh()", classes=shift)
    kernel = function("return x.relu() + (x == 7).all()")
    assert "in ReLU at 2" in swapped(server, model, ReLU=kernel)["summary"]


def test_a_kernel_that_is_right_call_by_call_can_still_break_the_model(server):
    both = """
        class Both(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.act = torch.nn.ReLU()
            def forward(self, x):
                return self.act(x) - self.act(-x)
    """
    kernel = "OUT = {}\n" + function(
        "return OUT.setdefault(0, torch.empty_like(x)).copy_(x.relu())"
    )
    verdict = swapped(server, model_of("Both()", classes=both), ReLU=kernel)
    assert (verdict["status"], "in ReLU" in verdict["summary"]) == ("incorrect", False)


@pytest.mark.slow
def test_each_swap_gets_the_time_that_it_saved(cpu_server):
    slow = """
        import time
        class Slow(torch.nn.Module):
            def forward(self, x):
                time.sleep(0.01)
                return x * 2
    """
    model = model_of("Slow(), nn.Tanh(), Slow()", classes=slow)
    kernel = function("return x + x")
    task = by_name(cpu_server.finish("profile_model", model=model)["hotspots"])["Slow"]["task"]
    alone = cpu_server.test(task, kernel)
    verdict = swapped(
        cpu_server, model, Slow=f"run:{alone['run_id']}", Tanh=function("return x.tanh()")
    )
    saved_us = [each["saved_us"] for each in verdict["swaps"]]
    assert saved_us[0] > 19_000 > 2000 > abs(saved_us[1])
    assert min(alone["model_speedup"], verdict["speedup_low"]) > 5
    again = cpu_server.error("build_and_test", task=task, kernel=f"run:{verdict['run_id']}")
    assert "tested a model" in again


@pytest.mark.slow
def test_an_error_is_put_down_to_its_own_swap(server):
    broken = function("return undefined", "x, w, b=None")
    verdict = swapped(server, Linear=broken, RMSNorm=norm())
    assert (verdict["status"], verdict["diagnostics"][0]["line"]) == ("runtime_error", 3)


@pytest.mark.parametrize(
    ("name", "words"), [("Tanh", "no case of the model reaches it"), ("RmsNorm", "'RMSNorm'")]
)
def test_a_swap_that_is_never_called_is_an_error(server, name, words):
    verdict = swapped(server, **{name: function("return x.tanh()")})
    assert (verdict["status"], verdict["speedup"]) == ("bad_task", None)
    assert "never called" in verdict["summary"] and words in verdict["summary"]


def test_a_model_with_fixed_inputs_is_checked_and_not_timed(server):
    model = model_of("nn.Embedding(9, 8), nn.Tanh()", "torch.arange(9)")
    verdict = swapped(server, model, Tanh=function("return x.tanh()"))
    assert (verdict["status"], verdict["swaps"][0]["hits"]) == ("passed", 1), verdict
    assert (verdict["speedup"], "fixed_inputs" in codes(verdict)) == (None, True)


@pytest.mark.slow
def test_a_swap_inside_another_counts_only_if_that_calls_it(server):
    model, tanh = model_of("nn.Tanh()"), function("return x.tanh()")
    assert "another swap" in swapped(server, model, Model=tanh, Tanh=tanh)["summary"]
    through = function("return module(x)", "x, module")
    assert swapped(server, model, Model=through, Tanh=tanh)["swaps"][1]["hits"] == 1


@pytest.mark.parametrize(
    ("swaps", "words"),
    [
        (["norm.py"], "Write NAME=KERNEL"),
        (["RMSNorm=missing.py"], "In the swap 'RMSNorm': No kernel file"),
        ([f"RMSNorm={norm()}"] * 2, "two swaps"),
        ([], "Bad swaps"),
    ],
)
def test_a_bad_swap_is_refused(server, swaps, words):
    assert words in server.error("test_model", model=MODEL, swaps=swaps)


@pytest.mark.slow
def test_a_swap_may_be_written_in_cpp(cpu_server):
    source = "#include <torch/extension.h>\n"
    source += "torch::Tensor kernel_function(torch::Tensor x) { return x.tanh(); }\n"
    verdict = swapped(
        cpu_server, model_of("nn.Tanh(), nn.ReLU()"), Tanh=source, ReLU=function("return x.relu()")
    )
    assert verdict["status"] == "passed", verdict


@pytest.mark.slow
def test_the_compiled_model_is_a_further_baseline(server):
    kernel = function("return x.tanh()")
    verdict = swapped(server, model_of("nn.Tanh()"), {"baselines": ["compile"]}, Tanh=kernel)
    assert [each["name"] for each in verdict["baselines"] if each["speedup"]] == [
        "reference",
        "compile",
    ]
