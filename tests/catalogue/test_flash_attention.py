"""`attention`, `varlen_attention` and `attention_backward`."""

import pytest
import torch
from support import TASKS, codes, expect, load_task

FAMILY = ["attention", "varlen_attention", "attention_backward"]


def awkward_case(name, **sizes):
    return ",".join(
        f"{size}={value}" for size, value in (load_task(name)["UNTIMED"][0] | sizes).items()
    )


def attend(q, k, v, visible):
    """Of tensors that are (..., length, heads, head_dim)."""
    k, v = (each.repeat_interleave(q.shape[-2] // k.shape[-2], dim=-2) for each in (k, v))
    scores = torch.einsum("...qhd,...khd->...hqk", q, k) / q.shape[-1] ** 0.5
    return torch.einsum("...hqk,...khd->...qhd", scores.where(visible, -torch.inf).softmax(-1), v)


def test_packed_attention_is_attention_under_a_mask_of_causal_blocks():
    task = load_task("varlen_attention")
    q, k, v, offsets = task["make_inputs"](**task["UNTIMED"][0], dtype=torch.float64)
    assert {0, 1, 128} <= set(offsets.diff().tolist()) and offsets[[0, -1]].tolist() == [0, len(q)]
    sequence = torch.repeat_interleave(offsets.diff())
    visible = (sequence[:, None] == sequence).tril()
    torch.testing.assert_close(task["reference"](q, k, v, offsets), attend(q, k, v, visible))


def test_the_backward_pass_gives_autograds_gradients():
    task = load_task("attention_backward")
    grad_out, q, k, v, out, lse = task["make_inputs"](**task["UNTIMED"][0], dtype=torch.float32)
    leaves = [each.double().requires_grad_() for each in (q, k, v)]
    exact = attend(*leaves, torch.ones(q.shape[1], q.shape[1], dtype=torch.bool).tril())
    expected = exact, *torch.autograd.grad(exact, leaves, grad_out.double())
    actual = out, *task["reference"](grad_out, q, k, v, out, lse)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize(
    ("name", "right", "changed", "status"),
    [
        ("varlen_attention", "offsets.tolist()", "[0, len(q)]", "incorrect"),
        ("varlen_attention", "offsets.tolist()", "offsets.unique().tolist()", "passed"),
        ("varlen_attention", "(start, end)", "(start, end * (end > start + 1))", "incorrect"),
        ("varlen_attention", "triu(1)", "triu(2)", "incorrect"),
        ("attention_backward", "(grad_out * out)", "(0 * out)", "incorrect"),
        ("attention_backward", "triu(1)", "triu(2)", "incorrect"),
        ("attention_backward", "triu(1)", "triu(1); future[-1, -1] = True", "incorrect"),
        ("attention_backward", "masked_fill_(future, 0)", "mul_(~future)", "incorrect"),
        ("attention_backward", ".sum(dim=2)", "[:, :, 0]", "incorrect"),
        ("attention_backward", "(grad_out * out)", "(grad_out @ v.mT * weights)", "passed"),
        ("attention_backward", "grad_scores @ k", "grad_scores.to(dtype).float() @ k", "passed"),
    ],
    ids=[
        "sees other sequences",
        "skips empty sequences",
        "skips single tokens",
        "sees the next key",
        "no row sums",
        "gradient from the future",
        "last token misses itself",
        "masks by a product",
        "one head of each group",
        "row sums from the weights",
        "rounds as tensor cores do",
    ],
)  # fmt: skip
def test_the_judge_tells_bugs_from_right_variants(server, name, right, changed, status):
    starter = (TASKS / name / "starter.py").read_text()
    assert right in starter
    expect(server.check(name, starter.replace(right, changed), cases=[awkward_case(name)]), status)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILY)
def test_the_gluon_kernels_compile_for_hopper(cpu_server, name):
    kernel = (TASKS / name / "solution.py").read_text() + "\nhopper_sms = lambda q: 132\n"
    verdict = cpu_server.check(name, kernel, cases=[awkward_case(name, head_dim=128)], dtype="fp16")
    assert codes(expect(verdict, "unavailable", "Gluon")) == {"no_gpu"}


@pytest.mark.gpu
@pytest.mark.parametrize("name", FAMILY)
def test_the_solutions_are_right_at_other_head_sizes(server, name):
    cases = [awkward_case(name, head_dim=head_dim) for head_dim in (20, 64, 96, 256)]
    expect(server.check(name, TASKS / name / "solution.py", cases=cases), "passed")


@pytest.mark.gpu
def test_many_short_sequences_are_right(server):
    # After a short tile the loading warp is waiting to refill a slot, so a race shows here.
    cases = [awkward_case("varlen_attention", sequences=n, tokens=75 * n) for n in (40, 400)]
    kernel = TASKS / "varlen_attention/solution.py"
    expect(server.check("varlen_attention", kernel, cases=cases), "passed")


@pytest.mark.slow
@pytest.mark.parametrize(("length", "seed"), [(1, 1), (2, 3)])
def test_gradients_that_cancel_are_not_held_to_the_references_luck(server, length, seed):
    kernel = TASKS / "attention_backward/solution.py"
    options = {"cases": [f"batch=1,length={length},heads=1,kv_heads=1"], "seed": seed}
    expect(server.check("attention_backward", kernel, dtype="fp16", **options), "passed")
