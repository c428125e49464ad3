"""What tells a module from one that was checked."""

import importlib
import textwrap

import pytest

from kernelbench_core._shipping.runtime.settings import settings_of

MODULE = textwrap.dedent("""
    import torch
    SHIFT = 1
    def doubled(x):
        return x * 2
    class Gate(torch.nn.Module):
        POWER = 2
        def __init__(self):
            super().__init__()
            self._gain, self._notes, self.act = 0.5, "a", torch.nn.LeakyReLU(0.1)
            self.then = lambda x: x + 3
        def _norm(self, x):
            return x / x.norm() + SHIFT
        def forward(self, x):
            gate = x[:, :16].sigmoid() * x[:, 16:]
            return self.then(self.act(doubled(self._norm(gate)) ** self.POWER * self._gain))
""")


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("[:, :16].sigmoid() * x[:, 16:]", "[:, 16:].sigmoid() * x[:, :16]", True),
        ("x / x.norm()", "x / x.std()", True),
        ("x * 2", "x * 3", True),
        ("SHIFT = 1", "SHIFT = 0", True),
        ("POWER = 2", "POWER = 3", True),
        ("0.5", "0.25", True),
        ("0.1", "0.2", True),
        ("x + 3", "x + 4", True),
        ('"a"', '"b"', False),
        ("def forward(self, x):", 'def forward(self, x: object):\n        "Words."  # too', False),
    ],
)
def test_only_what_a_module_computes_by_counts(tmp_path, monkeypatch, old, new, differs):
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for number, text in enumerate((MODULE, MODULE.replace(old, new))):
        (tmp_path / f"{(name := f'{tmp_path.name}_{number}')}.py").write_text(text)
        importlib.invalidate_caches()
        found.append(settings_of(importlib.import_module(name).Gate()))
    assert (found[0] != found[1]) == differs
