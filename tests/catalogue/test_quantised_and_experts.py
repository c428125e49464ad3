"""`fp8_block_matmul`, `int4_matmul`, `moe_router`, `fused_moe` and `grouped_matmul`."""

import pytest
import torch
from support import TASKS, expect, function, load_task, slow_case


def awkward(name, **options):
    """A task's names, and inputs for its awkward case."""
    task = load_task(name)
    return task, task["make_inputs"](**task["UNTIMED"][0], **options)


def test_each_fp8_value_has_its_blocks_scale():
    task, inputs = awkward("fp8_block_matmul", dtype=torch.float32)
    x, weight, x_scales, weight_scales, _ = inputs
    assert x_scales.T.is_contiguous() and weight_scales.is_contiguous()  # as cuBLASLt takes them
    down, across = (torch.arange(size) // 128 for size in weight.shape)
    expected = torch.einsum(
        "mk,mk,nk,nk->mn",
        *(
            each.double()
            for each in (x, x_scales[:, across], weight, weight_scales[down][:, across])
        ),
    )
    torch.testing.assert_close(task["reference"](*inputs), expected.float(), rtol=1e-4, atol=1e-4)


def test_int4_codes_and_zero_points_start_at_the_lowest_bits():
    task, (x, codes, scales, zeros) = awkward("int4_matmul", dtype=torch.float64)
    row, col = torch.arange(x.shape[1])[:, None], torch.arange(codes.shape[1])
    group = row // task["UNTIMED"][0]["group"]
    code = codes[row // 8, col].long() // 16 ** (row % 8) % 16
    zero = zeros[group, col // 8].long() // 16 ** (col % 8) % 16
    expected = x @ ((code - zero) * scales[group, col])
    torch.testing.assert_close(task["reference"](x, codes, scales, zeros), expected)


def test_the_router_chooses_as_a_loop_over_tokens_does():
    task, inputs = awkward("moe_router")
    logits, bias, groups, kept_groups, k, scale = inputs
    for row, weights, experts in zip(logits, *task["reference"](*inputs), strict=True):
        scores = (row.sigmoid() + bias).tolist()
        runs = torch.tensor(range(len(row))).view(groups, -1).tolist()
        runs.sort(key=lambda run: sum(sorted(scores[each] for each in run)[-2:]))
        candidates = [each for run in runs[-kept_groups:] for each in run]
        assert set(experts.tolist()) == set(sorted(candidates, key=scores.__getitem__)[-k:])
        affinities = row[experts].sigmoid()
        torch.testing.assert_close(weights, scale * affinities / affinities.sum())


def test_the_mixture_is_every_expert_on_every_token_with_most_shares_zero():
    task, inputs = awkward("fused_moe", dtype=torch.float64)
    x, gate_up, down, chosen, weights = inputs
    assert len(chosen.unique()) < len(down)
    shares = x.new_zeros(len(x), len(down)).scatter(1, chosen.long(), weights)
    gate, up = torch.einsum("th,ewh->tew", x, gate_up).chunk(2, dim=2)
    expected = torch.einsum("te,tew,ehw->th", shares, gate * gate.sigmoid() * up, down)
    torch.testing.assert_close(task["reference"](*inputs), expected)


def changed_starter(server, name, right, changed, seed=None, **sizes):
    starter = (TASKS / name / "starter.py").read_text()
    assert starter.count(right) == 1
    case = load_task(name)["UNTIMED"][0] | sizes
    cases = [",".join(f"{size}={value}" for size, value in case.items())]
    return server.check(name, starter.replace(right, changed), cases=cases, seed=seed)


@pytest.mark.parametrize(
    ("name", "right", "changed"),
    [
        ("fp8_block_matmul", "x_scales[:, block, None]", "x_scales[:, block & 1, None]"),
        ("fp8_block_matmul", "weight_scales.repeat_", "weight_scales[[0, 1, 1]].repeat_"),
        ("int4_matmul", "shifts[:, None]", "shifts.flip(0)[:, None]"),
        ("int4_matmul", "codes - zeros[:, None]", "codes - zeros[:, None] - 1"),
        ("moe_router", "affinities.gather", "(affinities + bias).gather"),
        ("moe_router", "[..., -2:]", "[..., -1:]"),
        ("moe_router", "[:, kept_groups:]", "[:, kept_groups + 1 :]"),
        ("moe_router", "logits.float().sigmoid()", "(logits.float() / 2).tanh() / 2 + 0.5"),
        ("fused_moe", "* weights[", "* (weights / weights.sum(1, keepdim=True))["),
        ("fused_moe", "gate, up =", "up, gate ="),
        ("fused_moe", "where(chosen == expert)", "nonzero(chosen == expert)[:32].T"),
    ],
    ids=[
        "a stale scale",
        "a partial block with its neighbour's scale",
        "codes from the top bits",
        "zero points off by one",
        "the bias in the weights",
        "groups ranked by their best",
        "a group too many",
        "a sigmoid that cancels",
        "shares normalised again",
        "gate and up swapped",
        "tokens over a capacity dropped",
    ],
)
def test_typical_bugs_are_incorrect(server, name, right, changed):
    expect(changed_starter(server, name, right, changed), "incorrect")


@pytest.mark.parametrize("seed", [37, 438230158])
def test_near_ties_among_experts_do_not_excuse_their_weights(server, seed):
    by_tanh = "logits.float().sigmoid()", "(logits.float() / 2).tanh() / 2 + 0.5"
    expect(changed_starter(server, "moe_router", *by_tanh, seed), "incorrect")


@pytest.mark.parametrize(
    ("name", "right", "changed"),
    [
        slow_case(
            "int4_matmul",
            "(codes - zeros[:, None]) * scales[:, None]",
            "(codes - 8) * scales[:, None] + ((8 - zeros) * scales)[:, None]",
        ),
        slow_case("moe_router", "[:, :k]", "[:, :k].sort().values"),
        slow_case("fused_moe", "dtype=torch.float32", "dtype=x.dtype"),
    ],
    ids=["rounded offsets", "experts in another order", "sums in 16 bits"],
)
def test_what_libraries_do_otherwise_passes(server, name, right, changed):
    expect(changed_starter(server, name, right, changed), "passed")


@pytest.mark.parametrize("seed", [1, slow_case(2), slow_case(3)])
def test_a_grouped_product_that_skips_a_group_of_one_row_fails(server, seed):
    kernel = function(
        "groups = zip(x.tensor_split(ends[:-1].tolist()), weights)\n"
        "return torch.cat([rows @ weight.T * (len(rows) > 1) for rows, weight in groups])",
        "x, weights, ends",
    )
    verdict = server.check("grouped_matmul", kernel, cases=["groups=5,m=331,n=45,k=77"], seed=seed)
    expect(verdict, "incorrect")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("fp8_block_matmul", "m=31,n=269,k=331"),
        ("int4_matmul", "m=3,n=136,k=288,group=96"),
        ("moe_router", "tokens=9,experts=77,groups=7,kept_groups=3,k=5"),
        ("fused_moe", "tokens=19,hidden=77,width=45,experts=7,k=3"),
    ],
)
def test_solutions_have_no_limits_on_sizes_that_libraries_refuse(server, name, case):
    kernel = str(TASKS / name / "solution.py")
    verdict = server.finish("benchmark", task=name, kernel=kernel, cases=[case], dtype="fp16")
    assert not expect(verdict, "passed")["limits"]
