"""The built-in tasks, with their starters, solutions and libraries."""

import inspect
import math
from itertools import product

import pytest
import torch
from support import TASKS, codes, expect, function, load_task
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import FlopCounterMode

CATALOGUE = sorted(path.parent.name for path in TASKS.glob("*/task.py"))
SOLVED = [name for name in CATALOGUE if (TASKS / name / "solution.py").exists()]
KERNELS = [(name, "starter.py") for name in CATALOGUE] + [(name, "solution.py") for name in SOLVED]
IN_PYTORCH = [
    name for name in CATALOGUE if "triton" not in (TASKS / name / "starter.py").read_text()
]
# These also have a case of skewed lengths.
DECODE = ("mla_decode_attention", "paged_decode_attention")
# These touch only a part of a cache.
PAGED = ("kv_cache_append", *DECODE)
# Their references multiply what a mask then hides: about half, for a triangle or a padded batch.
MASKED = ("attention", "attention_backward", "varlen_attention", *DECODE)


def awkward_case(server, name):
    return server.call("get_task", task=name)["cases"][1]


def tensors_in(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def cast(values, dtype):
    return tree_map_only(
        torch.Tensor,
        lambda x: x.to(dtype) if x.is_floating_point() and x.itemsize > 1 else x,
        values,
    )


def awkward_inputs(task, dtype):
    case = task["UNTIMED"][0]
    if "dtype" in inspect.signature(task["make_inputs"]).parameters:
        return task["make_inputs"](**case, dtype=dtype)
    return cast(task["make_inputs"](**case), dtype)


def test_the_catalogue_lists_a_large_and_an_awkward_case_for_each_task(server):
    tasks, offset = [], 0
    while offset is not None:
        page = server.call("list_tasks", offset=offset)
        tasks, offset = tasks + page["tasks"], page["next_offset"]
    assert [task["name"] for task in tasks] == CATALOGUE
    for task in tasks:
        assert 0 < len(task["description"]) < 90
        assert len(task["cases"]) == (3 if task["name"] in DECODE else 2)


def test_at_least_half_of_the_tasks_offer_a_solution(server):
    assert 2 * len(SOLVED) >= len(CATALOGUE)
    for name in SOLVED:
        assert server.call("get_task", task=name)["examples"][0] == str(
            TASKS / name / "solution.py"
        )


@pytest.mark.parametrize("name", CATALOGUE)
def test_declarations_name_the_references_arguments(name):
    task = load_task(name)
    declared = {*task.get("CONSTANT", []), *task.get("KEEP_RANGE", [])}
    assert declared <= inspect.signature(task["reference"]).parameters.keys()


@pytest.mark.parametrize("name", CATALOGUE)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_declared_bytes_are_those_of_the_inputs_and_outputs(name, dtype):
    task = load_task(name)
    case = task["UNTIMED"][0]
    inputs = awkward_inputs(task, dtype)
    named = dict(zip(inspect.signature(task["reference"]).parameters, inputs, strict=True))
    updated = [named[each] for each in task.get("INPLACE", [])]
    touched = tensors_in(inputs, task["reference"](*inputs), updated)
    share = task["bytes_moved"](**case, dtype=dtype) / sum(each.nbytes for each in touched)
    assert 0.1 < share < 1 if name in PAGED else share == 1


@pytest.mark.parametrize("name", CATALOGUE)
def test_each_reference_runs_in_float64_so_that_its_noise_can_be_measured(name):
    task = load_task(name)
    inputs = awkward_inputs(task, torch.float32)
    outputs = tensors_in(task["reference"](*cast(inputs, torch.float64)))
    assert not any(each.double().isnan().any() for each in outputs)


@pytest.mark.parametrize("name", CATALOGUE)
def test_declared_operations_are_those_of_the_products_or_a_few_for_each_element(name):
    task = load_task(name)
    case = task["UNTIMED"][0]
    inputs = task["make_inputs"](**case)
    with (
        FlopCounterMode(display=False) as counter,
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    ):
        task["reference"](*inputs)
    declared, counted = task["flops"](**case), counter.get_total_flops()
    if name in MASKED or name == "gated_delta_rule":  # whose chunks take more than its recurrence
        assert 0.1 < declared / counted < 0.51
    elif counted:
        assert math.isclose(declared, counted, rel_tol=0.01)
    elif name != "kv_cache_append":  # which only copies
        assert 1 <= declared / inputs[0].numel() <= 10


@pytest.mark.parametrize(
    ("indices", "status", "phrase"),
    [
        ("scores.shape[1] - 1 - scores.flip(1).topk(k).indices", "passed", ""),
        ("best.indices + scores.shape[1]", "incorrect", "out of range"),
        ("best.indices.flip(1)", "incorrect", "does not point at its value"),
        ("(scores[:, None] == best.values[..., None]).int().argmax(2)", "incorrect", "twice"),
    ],
    ids=["other ties", "out of range", "misplaced", "repeated"],
)
def test_top_k_takes_any_order_of_ties_but_no_wrong_index(server, indices, status, phrase):
    kernel = function(f"best = scores.topk(k)\nreturn best.values, {indices}", "scores, k")
    expect(server.check("top_k", kernel, cases=["rows=64,cols=77,k=5"]), status, phrase)


@pytest.mark.parametrize("name", IN_PYTORCH)
def test_each_pytorch_starter_passes_with_no_doubt_about_its_task(server, name):
    verdict = server.check(name, TASKS / name / "starter.py", cases=[awkward_case(server, name)])
    expected = {
        "no_gpu",
        "no_custom_kernel",
        *["random_reference"] * ("output_cdf" in load_task(name)),
    }
    assert codes(expect(verdict, "passed")) <= expected


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "file"), KERNELS)
def test_each_starter_and_solution_is_right_at_full_size(server, name, file):
    expect(server.check(name, TASKS / name / file), "passed")


@pytest.mark.gpu
@pytest.mark.parametrize("name", SOLVED)
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
def test_each_solution_is_right_in_every_dtype(server, name, dtype):
    cases = [awkward_case(server, name)]
    expect(server.check(name, TASKS / name / "solution.py", dtype=dtype, cases=cases), "passed")


@pytest.mark.gpu
@pytest.mark.parametrize("name", CATALOGUE)
def test_each_library_that_is_installed_gives_the_references_result(server, name):
    result = server.finish("benchmark", task=name, baselines=["library"], samples=10)
    tried = expect(result, "passed").get("libraries", [])
    assert {each["status"] for each in tried} <= {"passed", "unavailable"}, tried


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU tests check more")
@pytest.mark.parametrize(
    ("name", "file"), [each for each in KERNELS if each not in product(IN_PYTORCH, ["starter.py"])]
)
def test_each_triton_kernel_is_right_in_the_interpreter(server, name, file):
    dtype = "fp16" if "torch.bfloat16" in (TASKS / name / "task.py").read_text() else "task"
    verdict = server.check(
        name, TASKS / name / file, dtype=dtype, cases=[awkward_case(server, name)]
    )
    assert expect(verdict, "passed")["executed_on"] == "interpreter"
