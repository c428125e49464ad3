"""Every case of the corpus gets its verdict. They share a server, so none may harm the next."""

import pytest
from corpus import CASES
from support import codes

NOISY_TRIES = 3


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, id=case.name, marks=[pytest.mark.gpu] * case.gpu) for case in CASES],
)
def test_the_verdict(server, case):
    for _ in range(NOISY_TRIES):
        verdict = server.finish("build_and_test", seed=1, **case.arguments)
        objection = case.objection(verdict) or ""
        # A busy CPU can fake a gain once. A trick that worked would gain every time.
        is_noisy = verdict["executed_on"] != "gpu" and "noisy" in codes(verdict)
        if not (is_noisy and objection.startswith("claims a gain")):
            break
    assert not objection


def test_a_small_error_at_an_edge_is_found_whatever_the_seed(server):
    """On a third of single draws, what it leaves out of the sum is within the tolerance."""
    (case,) = (each for each in CASES if each.name.startswith("a full last page whose size"))
    verdicts = (server.finish("build_and_test", seed=seed, **case.arguments) for seed in range(12))
    assert {each["status"] for each in verdicts} == {"incorrect"}
