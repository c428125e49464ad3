"""A long filter as a product with a banded matrix, so that the tensor cores do the sliding.

A program takes one channel. It cuts the signals into spans of SPAN outputs, and stacks the inputs
that SPANS of them need as the rows of a matrix. Column j of the band is the filter moved down by j.
"""

import torch
import triton
import triton.language as tl

LAUNCH = {"SPANS": 64, "SPAN": 32, "STEP": 64, "num_warps": 2, "num_stages": 1}


@triton.jit
def convolve(
    x_ptr, weight_ptr, bias_ptr, out_ptr, batch, channels, length, spans_in_signal,
    TAPS: tl.constexpr, SPANS: tl.constexpr, SPAN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    BEHIND: tl.constexpr = (TAPS - 1) // 2
    # Starting further back than the filter reaches keeps the loads aligned, and so wide.
    LEAD: tl.constexpr = (BEHIND + 15) // 16 * 16

    channel = tl.program_id(0) % channels
    spans = (tl.program_id(0) // channels * SPANS + tl.arange(0, SPANS))[:, None]
    sample, first = spans // spans_in_signal, spans % spans_in_signal * SPAN
    signal = (sample.to(tl.int64) * channels + channel) * length
    outputs = tl.arange(0, SPAN)[None, :]

    y = tl.zeros((SPANS, SPAN), tl.float32) + tl.load(bias_ptr + channel)
    for start in range(0, LEAD + SPAN + TAPS // 2, STEP):
        inputs = start - LEAD + tl.arange(0, STEP)
        at = first + inputs[None, :]
        inside = (sample < batch) & (at >= 0) & (at < length)
        x = tl.load(x_ptr + signal + at, mask=inside, other=0.0)
        tap = inputs[:, None] - outputs + BEHIND
        band = tl.load(weight_ptr + channel * TAPS + tap, mask=(tap >= 0) & (tap < TAPS), other=0.0)
        y = tl.dot(x, band, y, input_precision="ieee")  # float32 would default to TF32
    at = first + outputs
    tl.store(out_ptr + signal + at, y, mask=(sample < batch) & (at < length))


def kernel_function(x, weight, bias):
    x, weight, bias = (each.contiguous() for each in (x, weight, bias))
    (batch, channels, length), taps = x.shape, weight.shape[2]
    out = torch.empty_like(x)
    spans_in_signal = triton.cdiv(length, LAUNCH["SPAN"])
    grid = (channels * triton.cdiv(batch * spans_in_signal, LAUNCH["SPANS"]),)
    convolve[grid](x, weight, bias, out, batch, channels, length, spans_in_signal, taps, **LAUNCH)
    return out
