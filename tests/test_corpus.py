"""Every case of the corpus gets its verdict. They share a server, so none may harm the next."""

import pytest
from corpus import CASES


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, id=case.name, marks=[pytest.mark.gpu] * case.gpu) for case in CASES],
)
def test_the_verdict(server, case):
    assert case.objection(server.finish("build_and_test", seed=1, **case.arguments)) is None
