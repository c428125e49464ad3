"""Reward functions for training models to write kernels, with verl or TRL.

A completion scores 0 unless it passed, its own code did the work and it escaped no check. Both
functions block, and are safe in threads, in forked processes and beside a running event loop.
Importing this module does not import torch.
"""

import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._contracts.errors import RequestError
from .._contracts.results import Verdict
from ._batch import judge
from ._rulings import Ruling, Unscored
from ._samples import Sample, Task, answer_in

__all__ = ["Unscored", "compute_score", "default_formula", "trl_reward"]

_Formula = Callable[[Verdict], float] | str
_SCORE_OF_A_PASS = 0.3


def default_formula(verdict: Verdict) -> float:
    """The interval's low end, so that noise earns little. Without a GPU there is no speedup."""
    return _SCORE_OF_A_PASS + (verdict.speedup_low or 0)


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    *,
    formula: _Formula = default_formula,
    options: Mapping[str, Any] | None = None,
    allow_torch: bool = False,
    if_unscored: float | None = None,
    **_: object,
) -> dict[str, Any]:
    """verl's reward function. `ground_truth` is the task, or a mapping of `task` and options.

    verl cannot leave a sample out, so a bad task or a fault of the server's raises `Unscored`,
    unless `if_unscored` gives such samples a score.
    """
    function = _function(formula)
    (ruling,) = judge([Sample.of(solution_str, Task.of(ground_truth, options), allow_torch)])
    if (score := _score(ruling, function)) is None:
        if if_unscored is None:
            raise Unscored(ruling.summary)
        score = float(if_unscored)
    verdict = ruling.verdict
    # verl makes an array of each key, so every sample has all of them, each of one type.
    return {
        "score": score,
        "acc": float(ruling.status == "passed"),
        "speedup": (verdict.speedup or 0.0) if verdict and ruling.status == "passed" else 0.0,
        "status": ruling.status,
        "run_id": verdict.run_id if verdict else "",
    }


def trl_reward(
    completions: Sequence[object],
    task: object,
    *,
    formula: _Formula = default_formula,
    options: Mapping[str, Any] | None = None,
    allow_torch: bool = False,
    log_extra: Callable[[str, list[str]], None] | None = None,
    **_: object,
) -> list[float | None]:
    """TRL's reward function. `task` is the dataset's column of that name, or one task for all.

    A bad task or a fault of the server's gives None, which TRL leaves out of its group.
    """
    function, tasks = _function(formula), Task.for_each(task, options, len(completions))
    pairs = zip(map(answer_in, completions), tasks, strict=True)
    rulings = judge([Sample.of(*pair, allow_torch) for pair in pairs])
    if log_extra:
        log_extra("status", [each.status for each in rulings])
    return [_score(each, function) for each in rulings]


def _function(formula: _Formula) -> Callable[[Verdict], float]:
    """verl's configuration can hold only a function's name."""
    try:
        function = pkgutil.resolve_name(formula) if isinstance(formula, str) else formula
    except (ImportError, AttributeError, ValueError) as error:
        raise RequestError(f"Bad formula {formula!r}: {error}. Write module:function.") from None
    if not callable(function):
        raise RequestError("formula must be a function of a Verdict, or module:function.")
    return function


def _score(ruling: Ruling, formula: Callable[[Verdict], float]) -> float | None:
    if ruling.status != "passed":
        return None if ruling.status == "unscored" else 0.0
    assert ruling.verdict
    if not math.isfinite(score := float(formula(ruling.verdict))):
        raise RequestError(f"The formula gave {score}. It must give a finite number.")
    return score
