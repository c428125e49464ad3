"""Rejection sampling, which sorts nothing and reads most logits once.

One pass keeps each block's largest logit and its mass. A row then draws a block, and a token in it.
That token stands if the likelier ones hold less than top-p, which the blocks' masses mostly show.
If they do not, the blocks that hold likelier tokens are weighed again, for those tokens alone.
That settles it, and leaves just the tokens from which the next draw must come.
"""

import torch
import triton
import triton.language as tl

BLOCK = 128
SUMMARY_BLOCKS, SUMMARY_WARPS = 32, 4  # of a program
DRAW_BLOCKS, DRAW_WARPS = 128, 16  # of a step


@triton.jit
def load_blocks(row_ptr, blocks, wanted, vocabulary, stride, BLOCK: tl.constexpr):
    tokens = blocks[:, None] * BLOCK + tl.arange(0, BLOCK)
    inside = wanted[:, None] & (tokens < vocabulary)
    return tl.load(row_ptr + tokens.to(tl.int64) * stride, inside, -float("inf")).to(tl.float32)


@triton.jit
def odds(logits, peak, temperature):
    """Against those of `peak`, which may be -inf in a block of banned tokens."""
    return tl.exp2((logits - tl.maximum(peak, -3e38)) * (1.4426950408889634 / temperature))


@triton.jit
def choose(weights, seed, offset):
    """Of exponential clocks with those rates, each is first with its share of their sum."""
    uniform = tl.rand(seed, offset + tl.arange(0, weights.shape[0]))
    return tl.argmax(weights / -tl.log(tl.maximum(uniform, 1e-10)), 0)


@triton.jit
def summarise(
    logits_ptr, temperature_ptr, peaks_ptr, masses_ptr, vocabulary, row_stride, stride,
    BLOCK: tl.constexpr, BLOCKS: tl.constexpr,
):  # fmt: skip
    count = tl.cdiv(vocabulary, BLOCK)
    parts = tl.cdiv(count, BLOCKS)
    row = (tl.program_id(0) // parts).to(tl.int64)
    blocks = tl.program_id(0) % parts * BLOCKS + tl.arange(0, BLOCKS)
    inside = blocks < count
    logits = load_blocks(logits_ptr + row * row_stride, blocks, inside, vocabulary, stride, BLOCK)
    peaks = tl.max(logits, 1)
    masses = tl.sum(odds(logits, peaks[:, None], tl.load(temperature_ptr + row)), 1)
    tl.store(peaks_ptr + row * count + blocks, peaks, inside)
    tl.store(masses_ptr + row * count + blocks, masses, inside)


@triton.jit
def draw(
    logits_ptr, temperature_ptr, top_p_ptr, peaks_ptr, masses_ptr, seeds_ptr, out_ptr,
    vocabulary, row_stride, stride, BLOCK: tl.constexpr, BLOCKS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    row, count = tl.program_id(0).to(tl.int64), tl.cdiv(vocabulary, BLOCK)
    logits_ptr += row * row_stride
    peaks_ptr += row * count
    masses_ptr += row * count
    temperature, seed = tl.load(temperature_ptr + row), tl.load(seeds_ptr + row)
    every = tl.arange(0, WIDTH)
    peaks = tl.load(peaks_ptr + every, every < count, -float("inf"))
    scales = odds(peaks, tl.max(peaks), temperature)
    masses = tl.load(masses_ptr + every, every < count, 0.0) * scales
    limit = tl.maximum(tl.load(top_p_ptr + row), 0.0) * tl.sum(masses)

    # `masses` covers the tokens above `rejected`, which rises with each draw.
    rejected, token, offset, goes_on = -float("inf"), 0, 0, True
    while goes_on:
        first = choose(masses, seed, offset) * BLOCK
        tokens = first + tl.arange(0, BLOCK)
        at = logits_ptr + tokens.to(tl.int64) * stride
        logits = tl.load(at, tokens < vocabulary, -float("inf")).to(tl.float32)
        weights = tl.where(logits > rejected, odds(logits, tl.max(logits), temperature), 0.0)
        token = first + choose(weights, seed, offset + WIDTH)
        rejected = tl.max(tl.where(tokens == token, logits, -float("inf")))
        offset += WIDTH + BLOCK

        above = tl.sum(tl.where(peaks > rejected, masses, 0.0))  # at most
        if above > limit:
            for start in range(0, count, BLOCKS):
                blocks = start + tl.arange(0, BLOCKS)
                own_peaks = tl.load(peaks_ptr + blocks, blocks < count, -float("inf"))
                tile = load_blocks(
                    logits_ptr, blocks, own_peaks > rejected, vocabulary, stride, BLOCK
                )
                likelier = tl.where(tile > rejected, odds(tile, own_peaks[:, None], temperature), 0)
                tl.store(masses_ptr + blocks, tl.sum(likelier, 1), blocks < count)
            tl.debug_barrier()  # other threads read what these wrote
            masses = tl.load(masses_ptr + every, every < count, 0.0) * scales
            above = tl.sum(masses)
        goes_on = above > limit
    tl.store(out_ptr + row, tl.minimum(token, vocabulary - 1))  # in range, even in a row of NaNs


def kernel_function(logits, temperature, top_p):
    rows, vocabulary = logits.shape
    temperature, top_p = temperature.float().contiguous(), top_p.float().contiguous()
    count = triton.cdiv(vocabulary, BLOCK)
    peaks, masses = (logits.new_empty(rows, count, dtype=torch.float32) for _ in range(2))
    out = logits.new_empty(rows, dtype=torch.int32)
    summarise[(rows * triton.cdiv(count, SUMMARY_BLOCKS),)](
        logits, temperature, peaks, masses, vocabulary, *logits.stride(),
        BLOCK, SUMMARY_BLOCKS, num_warps=SUMMARY_WARPS,
    )  # fmt: skip
    # Drawn on the device, so that each replay of a CUDA graph gets new ones.
    seeds = torch.randint(2**62, (rows,), device=logits.device)
    width = triton.next_power_of_2(count)
    draw[(rows,)](
        logits, temperature, top_p, peaks, masses, seeds, out, vocabulary, *logits.stride(),
        BLOCK, min(DRAW_BLOCKS, width), width, num_warps=DRAW_WARPS,
    )  # fmt: skip
    return out
