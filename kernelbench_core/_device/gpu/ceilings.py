"""Measuring the best that a GPU does: copies of every size, and products in its precisions."""

from functools import partial
from statistics import median

import torch

from ..._contracts.architectures import lacks
from ..._contracts.job import MeasuredCeilings
from ..._internals import of_torch
from ..interface import Call, Device

_COPY_BYTES = [1 << power for power in range(10, 31)]
# The side of a product that is long enough to reach the peak.
_PRODUCTS_AT_PEAK = {
    "fp64": (4096, torch.float64),
    "fp32": (4096, torch.float32),
    "tf32": (8192, torch.float32),
    "fp16": (8192, torch.float16),
    "bf16": (8192, torch.bfloat16),
    "fp8": (8192, torch.float8_e4m3fn),
}
_COPIES, _PRODUCTS = 7, 3
_GATE_LIMIT_US = 2000


def measure_ceilings(device: Device) -> MeasuredCeilings:
    """It changes torch's TF32 settings, so wants a process of its own."""
    source = torch.rand(_COPY_BYTES[-1] // 2 // torch.float.itemsize, device=device.place)
    target, evict_cache = torch.empty_like(source), device.cache_evictor()

    def fastest_copies_us(*, cold: bool) -> list[float]:
        calls: list[Call] = []
        for size_bytes in _COPY_BYTES:
            read, written = (each[: size_bytes // 2 // each.itemsize] for each in (source, target))
            calls += [partial(written.copy_, read), partial(torch.neg, read, out=written)]
        before = evict_cache if cold else None
        medians_us = [median(each) for each in _trace(device, calls, _COPIES, before)]
        return list(map(min, medians_us[::2], medians_us[1::2]))

    gpu = device.describe()
    assert gpu
    precisions = (each for each in _PRODUCTS_AT_PEAK if not lacks(gpu.arch, each))
    precisions = (each for each in precisions if each != "fp8" or of_torch.scaled_mm)
    return MeasuredCeilings(
        copy_bytes=_COPY_BYTES,
        cold_copy_us=fastest_copies_us(cold=True),
        warm_copy_us=fastest_copies_us(cold=False),
        tflop_per_s={precision: _product_rate(device, precision) for precision in precisions},
    )


def _product_rate(device: Device, precision: str) -> float:
    side, dtype = _PRODUCTS_AT_PEAK[precision]
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    drawn = torch.float16 if precision == "fp8" else dtype
    # Zeros would run faster.
    left, right = torch.randn(2, side, side, dtype=drawn, device=device.place).to(dtype)
    product: Call = partial(torch.mm, left, right)
    if precision == "fp8":
        one = torch.ones((), device=device.place)
        product = partial(
            of_torch.scaled_mm,
            left,
            right.T,
            one,
            one,
            out_dtype=torch.bfloat16,
            use_fast_accum=True,
        )
    (times_us,) = _trace(device, [product], _PRODUCTS, None)
    return 2 * side**3 / min(times_us) / 1e6


def _trace(
    device: Device, calls: list[Call], repeats: int, before: Call | None
) -> list[list[float]]:
    timer = device.start_timer("trace")
    for call in calls:
        call()
        for _ in range(repeats):
            if before:
                before()
            timer.sample(call, _GATE_LIMIT_US)
            timer.end_sample()
    times_us = timer.stop().times_us
    if len(times_us) != len(calls) * repeats or min(times_us) <= 0:
        raise RuntimeError("the trace is incomplete")
    return [times_us[start : start + repeats] for start in range(0, len(times_us), repeats)]
