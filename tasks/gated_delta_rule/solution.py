"""Two kernels: all that a chunk can do without the state, and then a walk along the chunks.

Within a chunk, the tokens' writes solve a triangular system. `prepare` inverts it for every chunk
at once. `walk` keeps the state in registers from the first token to the last, and writes the
outputs as it goes, so no state in between reaches memory.
"""

import torch
import triton
import triton.language as tl

CHUNK_16_BIT, CHUNK_WIDE = 64, 16
PREPARE_WARPS = 4
VALUES, WALK_WARPS, WALK_STAGES = 64, 4, 3
EPSILON = tl.constexpr(1e-6)


@triton.jit
def dot(a, b, total=None):
    return tl.dot(a.to(b.dtype), b, total, input_precision="ieee")  # float32 would default to TF32


@triton.jit
def tile(ptr, strides, batch, start, head, steps, dims):
    """Only the corner's offset is in 64 bits, which saves registers."""
    corner = ptr + batch * strides[0] + tl.cast(start, tl.int64) * strides[1] + head * strides[2]
    return corner + (steps[:, None] * strides[1] + dims * strides[3])


@triton.jit
def invert(lower, SIZE: tl.constexpr):
    """Of the identity plus `lower`, which is zero from the diagonal up.

    Each step joins the inverses of neighbouring blocks on the diagonal. A power series would take
    as many products, and its terms grow huge where keys are alike.
    """
    apart = tl.arange(0, SIZE)[:, None] ^ tl.arange(0, SIZE)[None, :]
    inverse = tl.where(apart == 0, 1.0, tl.where(apart == 1, -lower, 0.0)).to(lower.dtype)
    for level in tl.static_range(1, 8):
        if 1 << level < SIZE:
            joins = tl.where(apart >> level == 1, lower, 0.0)
            inverse -= dot(dot(inverse, joins), inverse).to(lower.dtype)
    return inverse


@triton.jit
def prepare(
    q_ptr, k_ptr, log_decay_ptr, beta_ptr, keys_ptr, solves_ptr, scores_ptr, fades_ptr,
    q_strides, k_strides, log_decay_strides, beta_strides, length, key_heads,
    GROUP: tl.constexpr, KEY_DIM: tl.constexpr, KEYS: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    program, chunks = tl.program_id(0).to(tl.int64), tl.cdiv(length, CHUNK)
    key_head, chunk = program % key_heads, program // key_heads % chunks
    batch = program // key_heads // chunks
    steps, dims = tl.arange(0, CHUNK), tl.arange(0, KEYS)
    start = chunk * CHUNK
    tokens = start + steps
    inside = (tokens < length)[:, None] & (dims < KEY_DIM)
    q = tl.load(tile(q_ptr, q_strides, batch, start, key_head, steps, dims), inside, 0.0)
    k = tl.load(tile(k_ptr, k_strides, batch, start, key_head, steps, dims), inside, 0.0)
    q_scale = tl.rsqrt((tl.sum(q.to(tl.float32) * q, 1) + EPSILON) * KEY_DIM)
    k = (k * tl.rsqrt(tl.sum(k.to(tl.float32) * k, 1) + EPSILON)[:, None]).to(k.dtype)
    tl.store(keys_ptr + program * CHUNK * KEYS + steps[:, None] * KEYS + dims, k)
    overlaps, scores = dot(k, k.trans()), dot(q, k.trans()) * q_scale[:, None]

    square = steps[:, None] * CHUNK + steps
    for member in range(GROUP):
        head, own = key_head * GROUP + member, program * GROUP + member
        at = batch * log_decay_strides[0] + tokens * log_decay_strides[1]
        log_decay = tl.load(log_decay_ptr + at + head * log_decay_strides[2], tokens < length, 0.0)
        at = batch * beta_strides[0] + tokens * beta_strides[1] + head * beta_strides[2]
        beta = tl.load(beta_ptr + at, tokens < length, 0.0).to(tl.float32)
        faded = tl.cumsum(log_decay.to(tl.float32), 0)
        fades = fades_ptr + own * 3 * CHUNK + steps
        tl.store(fades, tl.exp(faded))
        tl.store(fades + CHUNK, tl.exp(faded) * q_scale)
        tl.store(fades + 2 * CHUNK, tl.exp(tl.sum(tl.where(steps == CHUNK - 1, faded, 0)) - faded))
        between = tl.where(steps[:, None] >= steps, tl.exp(faded[:, None] - faded), 0.0)
        tl.store(scores_ptr + own * CHUNK * CHUNK + square, scores * between)
        lower = tl.where(steps[:, None] > steps, overlaps * between * beta[:, None], 0.0)
        if k.dtype != tl.float32:
            lower = lower.to(tl.float16)  # for bfloat16 too: nothing here is far above 1
        tl.store(solves_ptr + own * CHUNK * CHUNK + square, invert(lower, CHUNK) * beta)


@triton.jit
def walk(
    q_ptr, v_ptr, state_ptr, keys_ptr, solves_ptr, scores_ptr, fades_ptr, out_ptr, last_ptr,
    q_strides, v_strides, state_strides, out_strides, length, heads,
    GROUP: tl.constexpr, KEY_DIM: tl.constexpr, VALUE_DIM: tl.constexpr, KEYS: tl.constexpr,
    VALUES: tl.constexpr, CHUNK: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """The state and all that comes of it are transposed. Each is then the left operand of its next
    product, which the tensor cores take straight from registers."""
    program, parts = tl.program_id(0).to(tl.int64), tl.cdiv(VALUE_DIM, VALUES)
    batch, head = program // parts // heads, program // parts % heads
    steps, dims = tl.arange(0, CHUNK), tl.arange(0, KEYS)
    values = tl.program_id(0) % parts * VALUES + tl.arange(0, VALUES)
    in_state = (values < VALUE_DIM)[:, None] & (dims < KEY_DIM)
    at = batch * state_strides[0] + head * state_strides[1] + dims * state_strides[2]
    state = tl.load(state_ptr + at + values[:, None] * state_strides[3], in_state, 0.0)
    state = state.to(tl.float32)

    square, chunks = steps[:, None] * CHUNK + steps, tl.cdiv(length, CHUNK)
    for chunk in tl.range(chunks, num_stages=STAGES):
        own, start = (batch * chunks + chunk) * heads + head, chunk * CHUNK
        shared = (batch * chunks + chunk) * (heads // GROUP) + head // GROUP
        is_token = (steps < length - start)[:, None]
        at_q = tile(q_ptr, q_strides, batch, start, head // GROUP, steps, dims)
        q = tl.load(at_q, is_token & (dims < KEY_DIM), 0.0)
        k = tl.load(keys_ptr + shared * CHUNK * KEYS + (steps[:, None] * KEYS + dims))
        inside = is_token & (values < VALUE_DIM)
        v = tl.load(tile(v_ptr, v_strides, batch, start, head, steps, values), inside, 0.0)
        solve = tl.load(solves_ptr + own * CHUNK * CHUNK + square)
        scores = tl.load(scores_ptr + own * CHUNK * CHUNK + square)
        fades = fades_ptr + own * 3 * CHUNK
        since_start, for_queries = tl.load(fades + steps), tl.load(fades + CHUNK + steps)
        until_end, whole = tl.load(fades + 2 * CHUNK + steps), tl.load(fades + CHUNK - 1)

        narrow = state.to(k.dtype)
        # As two products, so that `v` goes to the tensor cores without passing through registers.
        recalled = dot(narrow, k.trans()) * -since_start
        writes = dot(recalled, solve.trans(), dot(v.trans(), solve.trans()))
        out = dot(writes, scores.trans(), dot(narrow, q.trans()) * for_queries)
        state = dot(writes * until_end, k, state * whole)
        at_out = tile(out_ptr, out_strides, batch, start, head, steps, values)
        tl.store(at_out, out.to(v.dtype).trans(), inside)
    at = ((batch * heads + head) * KEY_DIM + dims) * VALUE_DIM + values[:, None]
    tl.store(last_ptr + at, state, in_state)


def kernel_function(q, k, v, log_decay, beta, state):
    (batch, length, key_heads, key_dim), (heads, value_dim) = k.shape, v.shape[2:]
    width = max(16, triton.next_power_of_2(key_dim))
    is_16_bit = k.element_size() == 2
    chunk = CHUNK_16_BIT if is_16_bit else CHUNK_WIDE
    chunks, group = batch * triton.cdiv(length, chunk), heads // key_heads
    keys = k.new_empty(chunks, key_heads, chunk, width)
    solves, scores = (k.new_empty(chunks, heads, chunk, chunk) for _ in range(2))
    fades = k.new_empty(chunks, heads, 3, chunk, dtype=torch.float32)
    prepare[(chunks * key_heads,)](
        q, k, log_decay, beta, keys, solves, scores, fades,
        q.stride(), k.stride(), log_decay.stride(), beta.stride(), length, key_heads,
        group, key_dim, width, chunk, num_warps=PREPARE_WARPS,
    )  # fmt: skip
    out, last = v.new_empty(v.shape), state.new_empty(state.shape)
    values, stages = (VALUES, WALK_STAGES) if is_16_bit and width <= 128 else (16, 1)
    walk[(batch * heads * triton.cdiv(value_dim, values),)](
        q, v, state, keys, solves, scores, fades, out, last,
        q.stride(), v.stride(), state.stride(), out.stride(), length, heads,
        group, key_dim, value_dim, width, values, chunk, stages, num_warps=WALK_WARPS,
    )  # fmt: skip
    return out, last
