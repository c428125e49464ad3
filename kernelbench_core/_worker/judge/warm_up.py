"""What a judge does on a GPU before anyone waits for it."""

import torch

from ..._contracts.tolerance import Rule
from ..._device.current import device
from ..._device.tensors.bundle import Bundle
from ..reference import variations
from .comparison.compare import compare
from .comparison.sketch import Sketch


def warm_up_judge() -> None:
    """torch loads each of its kernels on first use, and these serve every task."""
    values = torch.randn(128, 128, device=device().place)
    for other in (values * 1.000001, values.exp()):
        compare(other, values, Rule())
        Sketch.of([other]).equals(Sketch.of([values]))
    inputs = Bundle.pack([values])
    variables = variations.find_variables(inputs, set())
    for variation in (variations.NEGATIVE, variations.UNEVEN):
        variations.vary(inputs, variation, variables, [], seed=0)
    device().warm_up(timers=False)
