"""Build, check and benchmark GPU kernels.

    async with Engine() as engine:
        verdict = await engine.build_and_test("softmax", "my_softmax.py")

The names below and the modules `packages`, `testing` and `timing` are public. Everything else is
private. Importing this package does not import torch.
"""

from ._engine.engine import Engine
from ._models.errors import RequestError
from ._models.requests import BenchmarkRequest, BuildAndTestRequest, CompareRequest
from ._models.results import (
    BenchmarkVerdict,
    Comparison,
    Environment,
    Row,
    RunReport,
    TaskDetails,
    TaskList,
    Verdict,
)
from ._version import __version__

__all__ = [
    "BenchmarkRequest",
    "BenchmarkVerdict",
    "BuildAndTestRequest",
    "CompareRequest",
    "Comparison",
    "Engine",
    "Environment",
    "RequestError",
    "Row",
    "RunReport",
    "TaskDetails",
    "TaskList",
    "Verdict",
    "__version__",
]
