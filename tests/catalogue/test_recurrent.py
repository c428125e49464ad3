"""`gated_delta_rule`. Its starter is the plain recurrence, and so checks the chunked reference."""

import runpy

import pytest
import torch
from support import ROOT, expect

FOLDER = ROOT / "tasks/gated_delta_rule"


def test_the_reference_agrees_with_the_recurrence():
    task = runpy.run_path(str(FOLDER / "task.py"))
    inputs = task["make_inputs"](**task["UNTIMED"][0], dtype=torch.float32)
    recurrent = runpy.run_path(str(FOLDER / "starter.py"))["kernel_function"](*inputs)
    torch.testing.assert_close(task["reference"](*inputs), recurrent, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("state.float()", "0 * state.float()"),
        ("value - key @ last", "value - key @ last / decay"),
        ("repeat_interleave(v.shape[2] // k.shape[2], dim=2)", "repeat(1, 1, 2, 1)"),
        (" + 1e-6", ""),
        ("last.to(state.dtype)", "(decay * last).to(state.dtype)"),
    ],
    ids=[
        "no first state",
        "read before decay",
        "heads grouped wrongly",
        "no epsilon",
        "padding decays",
    ],
)
def test_a_wrong_recurrence_fails(server, old, new):
    starter = (FOLDER / "starter.py").read_text()
    assert starter.count(old) == 1
    expect(server.check("gated_delta_rule", starter.replace(old, new)), "incorrect")
