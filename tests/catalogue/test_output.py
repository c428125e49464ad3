"""`top_p_sampling` and `linear_cross_entropy`: their references, and their typical bugs."""

import pytest
import torch
from support import ROOT, code, codes, expect, load_task, slow_case

from kernelbench_core._device.tensors.gradients import draw_like

SAMPLER = code("""
    def kernel_function(logits, temperature, top_p):
        ranked, tokens = logits.sort(dim=1, descending=True)
        odds = (ranked / temperature[:, None]).softmax(1)
        kept = odds.cumsum(1) - odds < top_p[:, None]
        odds = odds * kept
        sums = torch.empty_like(odds).scatter_(1, tokens, odds).double().cumsum(1)
        uniform = torch.rand_like(sums[:, :1])
        return torch.searchsorted(sums, uniform * sums[:, -1:])[:, 0].int()
""")
LOSS = (ROOT / "tasks/linear_cross_entropy/starter.py").read_text()
FROM_ZERO = """(x @ weight.T).float()
    log_odds = log_odds - log_odds.amax(1, keepdim=True).clamp(min=0)
    log_odds = log_odds - log_odds.exp().sum(1, keepdim=True).log()"""


def edited(source, old, new):
    assert source.count(old) == 1
    return source.replace(old, new)


def check_sampler(server, old, new):
    kernel = edited(SAMPLER, old, new)
    return server.check("top_p_sampling", kernel, cases=["rows=128,vocabulary=50"])


def test_the_sampling_reference_has_the_odds_worked_out_by_hand():
    # At a temperature of 1/2 the odds are 1, 16, 4 and 9 in 30, of which 16 and 9 pass 0.8.
    logits, rows = torch.tensor([1.0, 4, 2, 3]).log(), 20_000
    settings = torch.full((rows,), 0.5), torch.full((rows,), 0.8)
    tokens = load_task("top_p_sampling")["reference"](logits.expand(rows, 4), *settings)
    assert set(tokens.tolist()) == {1, 3}
    assert (tokens == 1).float().mean().item() == pytest.approx(16 / 25, abs=0.025)


def test_a_sampler_may_keep_all_the_tokens_that_tie_at_the_cut(server):
    with_ties = "odds * (odds >= odds.where(kept, 1).amin(1, keepdim=True))"
    expect(check_sampler(server, "odds * kept", with_ties), "passed")


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("odds * kept", "odds * (odds == odds[:, :1])", "distribution is wrong"),
        slow_case("odds * kept", "1.0 * kept", "distribution is wrong"),
        ("odds * kept", "odds", "outside its row's nucleus"),
        ("odds * kept", "odds * (kept | kept.roll(1, 1))", "outside its row's nucleus"),
        ("odds * kept", "odds * kept * (kept.roll(-1, 1) | (odds == odds[:, :1]))", "distribution"),
        ("odds * kept", "odds ** 1.25 * kept", "distribution is wrong"),
        ("temperature[:, None]", "temperature.mean()", ""),
        ("sums[:, :1])", "sums[:1, :1])", ""),
        slow_case("uniform =", "torch.manual_seed(0); uniform =", "repeat from call to call"),
    ],
    ids=[
        "argmax",
        "uniform over the nucleus",
        "no truncation",
        "one token long",
        "one token short",
        "too cold",
        "one temperature",
        "one random number",
        "fixed seed",
    ],
)
def test_a_wrong_sampler_fails(server, old, new, phrase):
    expect(check_sampler(server, old, new), "incorrect", phrase)


@pytest.mark.parametrize("seed", [1, slow_case(2), slow_case(4)])
def test_a_sampler_that_takes_top_p_for_the_nucleus_s_sum_fails_the_small_case(server, seed):
    ranked = edited(SAMPLER, "torch.empty_like(odds).scatter_(1, tokens, odds)", "odds")
    drawn = "tokens.gather(1, torch.searchsorted(sums, uniform * top_p[:, None] * 0.9999))"
    kernel = edited(ranked, "torch.searchsorted(sums, uniform * sums[:, -1:])", drawn)
    verdict = server.check("top_p_sampling", kernel, cases=["rows=22,vocabulary=1001"], seed=seed)
    expect(verdict, "incorrect", "distribution is wrong")


def test_the_loss_and_its_gradients_are_those_of_the_formulas():
    task = load_task("linear_cross_entropy")
    x, weight, targets = task["make_inputs"](**task["UNTIMED"][0])
    x, weight, counts = x.double().requires_grad_(), weight.double().requires_grad_(), targets >= 0
    loss = task["reference"](x, weight, targets)
    odds = (x @ weight.T).softmax(1) * counts[:, None]
    hits = targets[:, None] == torch.arange(len(weight))
    errors = odds - hits.double()
    torch.testing.assert_close(
        (loss, *torch.autograd.grad(loss, (x, weight))),
        (-odds[hits].log().sum(), errors @ weight, errors.T @ x),
    )


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("targets == IGNORED, 0.0", "targets == IGNORED, chosen - chosen.detach()", "gradient"),
        ("x @ weight.T", "x @ torch.cat([weight[:-9], weight[-9:].detach()]).T", "gradient"),
        ("(x @ weight.T)", "torch.nn.functional.pad(x @ weight.T, (0, 23))", "padding"),
    ],
    ids=["ignored tokens have gradients", "the last rows have none", "padded with zeros"],
)
def test_a_wrong_loss_fails(server, old, new, phrase):
    expect(server.check("linear_cross_entropy", edited(LOSS, old, new)), "incorrect", phrase)


def test_a_loss_whose_maximum_starts_from_zero_fails_on_opposite_signs(server):
    """On about a quarter of seeds, the earlier trial on large inputs finds it first."""
    kernel = edited(LOSS, "(x @ weight.T).float().log_softmax(dim=1)", FROM_ZERO)
    verdicts = [server.check("linear_cross_entropy", kernel, seed=seed) for seed in range(4)]
    for verdict in verdicts:
        expect(verdict, "incorrect", "own inputs passed")
    assert any("opposite signs" in each["summary"] for each in verdicts)


def test_a_loss_that_barely_changes_is_no_weak_task_where_gradients_are_checked(server):
    cases = ["tokens=40000,hidden=8,vocabulary=5"]
    verdict = server.check("linear_cross_entropy", LOSS, cases=cases, dtype="fp32")
    assert "weak_task" not in codes(expect(verdict, "passed"))


@pytest.mark.parametrize("seed", [1, slow_case(3), slow_case(4)])
def test_gradients_may_be_stored_in_the_forward_pass_though_they_are_subnormal(server, seed):
    kernel = LOSS.replace("def kernel_function", "def loss_of") + code("""
        class Loss(torch.autograd.Function):
            @staticmethod
            def forward(context, x, weight, targets):
                x, weight = (each.detach().requires_grad_() for each in (x, weight))
                with torch.enable_grad():
                    loss = loss_of(x, weight, targets)
                context.save_for_backward(*torch.autograd.grad(loss, (x, weight)))
                return loss.detach()
            @staticmethod
            def backward(context, incoming):
                return *(each * incoming for each in context.saved_tensors), None
        def kernel_function(x, weight, targets):
            return Loss.apply(x, weight, targets)
    """)
    cases = ["tokens=16,hidden=64,vocabulary=50000"]
    expect(server.check("linear_cross_entropy", kernel, cases=cases, seed=seed), "passed")


def test_the_gradient_of_a_loss_barely_changes_which_others_float16_can_hold():
    drawn = [draw_like({"loss": torch.zeros(())}, seed)["loss"].item() for seed in range(100)]
    assert all(1 <= abs(each) <= 1.5 for each in drawn)
    assert min(drawn) < 0 < max(drawn)
