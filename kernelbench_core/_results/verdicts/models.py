"""The results of `profile_model` and `test_model`."""

from statistics import fmean

from ..._contracts.job import ModelPass, waits_for_host
from ..._contracts.models import (
    MAX_HOTSPOTS,
    Hotspot,
    ModelCase,
    ModelProfile,
    ModelVerdict,
    SwapResult,
    Weights,
)
from ..._contracts.results import Notice
from ..._contracts.statistics import rounded
from ..._tasks.formats import hugging_face
from .findings import Findings
from .verdict import baseline_results, verdict

_WORTH_A_KERNEL = 1.02
_NOISE_SHARE = 0.02  # of the model's time
_NAMED_IN_SUMMARY = 4
_OF_FAILURE = ("status", "summary", "next_step", "diagnostics")
_WEIGHTS: dict[Weights, str] = {
    "pretrained": " It has its pretrained weights.",
    "random": " Its weights are random, as no safetensors of it are on this machine.",
    "own": "",
}


def model_profile(findings: Findings) -> ModelProfile:
    outcome, weights = findings.outcome, _weights_of(findings)
    result = ModelProfile(
        status="passed",
        summary="",
        next_step="",
        warnings=list(outcome.warnings),
        weights=weights,
        **findings.fields,
    )
    if failure := outcome.failure:
        return result.model_copy(update={name: getattr(failure, name) for name in _OF_FAILURE})
    names = dict.fromkeys(name for each in outcome.passes for name in each.own)
    hotspots = sorted((_hotspot(findings, name) for name in names), key=lambda each: -each.share)
    result.hotspots, has_gpu = hotspots[:MAX_HOTSPOTS], result.device != "cpu"
    result.cases = [_case(each, has_gpu=has_gpu) for each in outcome.passes]
    largest = ", ".join(f"{each.name} {each.share:.0%}" for each in hotspots[:_NAMED_IN_SUMMARY])
    times = " ".join(map(_describe, result.cases[:2]))
    result.summary = f"{times} Most goes to {largest}.{_WEIGHTS[weights]}"
    result.next_step = _advice(result)
    if waiting := [each.name for each in result.cases if each.host_bound]:
        message = (
            f"The host is the bottleneck on case {'; '.join(waiting)}: the GPU mostly waits for "
            "Python to launch its work, and no faster kernel will help there."
        )
        result.summary += f" {message}"
        result.warnings.append(Notice(code="host_bound", message=message))
    if not has_gpu:
        message = "There is no GPU, so these are the CPU's shares, which say little about a GPU's."
        result.warnings.append(Notice(code="no_gpu", message=message))
    return result


def model_verdict(findings: Findings) -> ModelVerdict:
    (kernel,), weights = findings.kernels, _weights_of(findings)
    assert kernel.spec.source
    result = ModelVerdict(
        **dict(verdict(findings)),
        swaps=[_swap(findings, name) for name in kernel.spec.source.swaps],
        baselines=baseline_results(findings),
        weights=weights,
    )
    for case in result.cases:  # a roofline for one kernel says nothing of a whole model
        case.bound = case.roofline_share = None
    if kernel.failure:
        return result
    for compiled in (each for each in findings.baselines[1:] if kernel.paired_with(each)):
        result.summary += f" Against torch.compile: {kernel.describe_speed(compiled)}"
    result.summary += _WEIGHTS[weights]
    if result.speedup is not None:
        result.next_step = _advice_on_swaps(result)
    return result


def _weights_of(findings: Findings) -> Weights:
    setup = findings.job.setup
    if setup.format != hugging_face.NAME:
        return "own"
    return "pretrained" if setup.task.data else "random"


def _case(found: ModelPass, *, has_gpu: bool) -> ModelCase:
    return ModelCase(
        name=found.case,
        wall_us=rounded(found.wall_us),
        device_us=rounded(found.busy_us) if has_gpu else None,
        host_bound=has_gpu and waits_for_host(found.busy_us, found.wall_us),
    )


def _describe(case: ModelCase) -> str:
    busy = f", with {case.device_us / 1000:.3g} ms of GPU work" if case.device_us else ""
    return f"A pass on case {case.name} takes {case.wall_us / 1000:.3g} ms{busy}."


def _hotspot(findings: Findings, name: str) -> Hotspot:
    passes = findings.outcome.passes
    own = [each.own.get(name) for each in passes]

    def share(times_us: list[float]) -> float:
        pairs = zip(times_us, passes, strict=True)
        return round(fmean(time_us / each.busy_us if time_us else 0 for time_us, each in pairs), 4)

    left = fmean(_left_at_roofline(findings, each, name) for each in passes)
    has_task = any(file.startswith(f"{name}/") for file in findings.outcome.files)
    return Hotspot(
        name=name[:100],
        share=share([each.time_us if each else 0 for each in own]),
        share_with_children=share([each.with_children_us.get(name, 0) for each in passes]),
        calls=max(each.calls for each in own if each),
        ceiling=rounded(1 / left) if left > 1e-3 else None,
        task=f"run:{findings.run_fields['run_id']}/{name}" if has_task else None,
    )


def _left_at_roofline(findings: Findings, found: ModelPass, name: str) -> float:
    """The share of the pass's time that would remain."""
    roofline, saved_us = findings.roofline, 0.0
    for like in (each for each in found.work if each.name == name):
        least_us = like.calls * roofline.least_us(like.work) if roofline else 0
        saved_us += max(0, like.time_us - least_us)
    return 1 - saved_us / (max(found.wall_us, found.busy_us) if roofline else found.busy_us)


def _advice(profile: ModelProfile) -> str:
    if all(each.host_bound for each in profile.cases):
        return (
            "Remove the host's work first, with CUDA graphs or torch.compile(mode="
            "'reduce-overhead'), or use a larger batch. A kernel gains only by saving launches."
        )
    with_tasks = [each for each in profile.hotspots if each.task]
    best = max(with_tasks, key=lambda each: each.ceiling or float("inf"), default=None)
    if not best:
        return "No module could be made into a task. See `warnings`."
    if best.ceiling and best.ceiling < _WORTH_A_KERNEL:
        return "Every module is near the roofline. Try fusing several, or a lower precision."
    most = f", up to {best.ceiling:.3g}x for the model" if best.ceiling else ""
    return (
        f"{best.name} has most to gain{most}. Call get_task with '{best.task}', get a kernel "
        f"through build_and_test, then send swaps=['{best.name}=run:ID'] to test_model."
    )


def _swap(findings: Findings, name: str) -> SwapResult:
    kernel, eager = findings.kernels[0], findings.baselines[0]
    if kernel.failure:
        return SwapResult(name=name)
    before = {each.name: each.swapped.get(name) for each in eager.timed_cases}
    after = {each.name: each.swapped.get(name) for each in kernel.outcome.cases}
    saved_us = [
        (old.time_us if old else 0) - (new.time_us if (new := after.get(case)) else 0)
        for case, old in before.items()
    ]
    return SwapResult(
        name=name,
        hits=max((each.calls for each in after.values() if each), default=0),
        saved_us=rounded(fmean(saved_us)) if any(saved_us) else None,
    )


def _advice_on_swaps(result: ModelVerdict) -> str:
    noise_us = _NOISE_SHARE * fmean(each.baseline_us or 0 for each in result.cases)
    if losers := [each.name for each in result.swaps if (each.saved_us or 0) < -noise_us]:
        return f"Inside the model, {' and '.join(losers)} lost time. Improve that, or leave it out."
    if (result.speedup_low or 0) > 1:
        return "Keep these swaps, and go on to the hotspot with the next highest ceiling."
    return "The swaps cover too little of the model's time. profile_model has each class's ceiling."
