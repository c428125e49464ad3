"""Attention's backward pass in two launches, with no atomics, so every run gives the same bits.

In the first, a tile of queries walks its keys, and saves each row's `delta`: the dot product of
`out` and its gradient. In the second, a tile of keys walks the queries of all heads that share it.
Both make the weights again from `lse`. That is seven products for five, but nothing is zeroed,
summed in memory or converted afterwards.

On Hopper, one Gluon program on each SM takes tile after tile. A warp loads through TMA, and two
warpgroups each hold half of the tile. The plain Triton kernels take everything else.
"""

import math

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

# How many steps' tiles shared memory holds at once.
QUERY_PASS_SLOTS = 3
KEY_PASS_SLOTS = 3
LAUNCH_16_BIT = {"TILE": 64, "num_warps": 4, "num_stages": 2}
LAUNCH_WIDE = {"TILE": 32, "num_warps": 8, "num_stages": 1}
ROWS = gl.constexpr(64)  # of a warpgroup's products, and of a step
LOG2_E = gl.constexpr(math.log2(math.e))  # the GPU's own exponential is to base 2

# Triton 3.6 has only the long names, and 3.9 only the short ones.
async_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
async_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.constexpr_function
def product_layout(cols):
    """How a warpgroup's registers hold a product."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, cols, 16])


@gluon.constexpr_function
def total(sizes):
    return sum(sizes)


@gluon.constexpr_function
def tile_shape(ring_shape):
    return list(ring_shape)[3:]  # after the slot, the sample and the head


@gluon.jit
def make_ring(sources, SLOTS: gl.constexpr, READERS: gl.constexpr):
    """Shared memory through which tiles of `sources` pass. The nth go into slot n % SLOTS."""
    tiles = [gl.allocate_shared_memory(x.dtype, [SLOTS] + x.block_shape, x.layout) for x in sources]  # noqa: RUF005
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=READERS)
    return tiles, full, empty


@gluon.jit
def fill(ring, n, sources, corner):
    tiles, full, empty = ring
    slot, lap = n % full.shape[0], n // full.shape[0]
    mbarrier.wait(empty.index(slot), (lap + 1) & 1)  # the lap before the first counts as done
    mbarrier.expect(full.index(slot), total([x.block_type.nbytes for x in sources]))
    for i in gl.static_range(len(sources)):
        async_load(
            sources[i],
            corner[: len(sources[i].block_shape)],
            full.index(slot),
            tiles[i].index(slot),
        )


@gluon.jit
def take(ring, n):
    tiles, full, _ = ring
    slot, lap = n % full.shape[0], n // full.shape[0]
    mbarrier.wait(full.index(slot), lap & 1)
    return [each.index(slot).reshape(tile_shape(each.shape)) for each in tiles]


@gluon.jit
def release(ring, n):
    _, _, empty = ring
    mbarrier.arrive(empty.index(n % empty.shape[0]))


@gluon.jit
def dealt(turn):
    """This program's item in each turn. Dealing back and forth evens out their falling costs."""
    programs, own = gl.num_programs(0), gl.program_id(0)
    return turn * programs + gl.where(turn % 2 == 0, own, programs - 1 - own)


@gluon.jit
def locate(item, own, FOR_KEYS: gl.constexpr):
    """A tile's sample, head, first row and steps from the diagonal. Long ones go first."""
    batch, heads, length = own.shape[:3]
    tiles = gl.cdiv(length, 2 * ROWS)
    rank, head = item // (batch * heads), item % (batch * heads)
    first = (rank if FOR_KEYS else tiles - 1 - rank) * 2 * ROWS
    return head // heads, head % heads, first, 2 * (tiles - rank)


@gluon.jit
def load_tiles(own, others, rings, turns, group_size, FOR_KEYS: gl.constexpr):
    step = 0
    for turn in range(turns):
        sample, head, first, steps = locate(dealt(turn), own[0], FOR_KEYS)
        for half in gl.static_range(2):
            fill(rings[0], 2 * turn + half, own, (sample, head, first + half * ROWS, 0))
        for member in range(group_size if FOR_KEYS else 1):
            other = head * group_size + member if FOR_KEYS else head // group_size
            for i in range(steps):
                row = first + (i if FOR_KEYS else 1 - i) * ROWS
                fill(rings[1], step, others, (sample, other, row, 0))
                step += 1


@gluon.jit
def skip(ring, step):
    """Pass over a step in which every score is masked."""
    take(ring, step)
    release(ring, step)
    return step + 1


@gluon.jit
def start_product(a, b):
    zeros = gl.zeros([ROWS, ROWS], gl.float32, product_layout(ROWS))
    return warpgroup_mma(a, b.permute([1, 0]), zeros, use_acc=False, is_async=True)


@gluon.jit
def as_operand(x, dtype: gl.constexpr, product):
    layout: gl.constexpr = gl.DotOperandLayout(0, product.type.layout, 2)
    return gl.convert_layout(x.to(dtype), layout, assert_trivial=True)


@gluon.jit
def weigh(scores, lse, scale, ON_DIAGONAL: gl.constexpr, FOR_KEYS: gl.constexpr):
    weights = gl.exp2(scores * (scale * LOG2_E) - lse)
    if ON_DIAGONAL:
        rows = gl.arange(0, ROWS, gl.SliceLayout(1, scores.type.layout))[:, None]
        cols = gl.arange(0, ROWS, gl.SliceLayout(0, scores.type.layout))[None, :]
        # Only two bits of `cols` depend on the thread. Moving them across saves registers.
        rows, cols = rows - (cols & 6), cols & ~6
        weights = gl.where(cols >= rows if FOR_KEYS else cols <= rows, weights, 0.0)
    return weights


@gluon.jit
def add_to_queries(grad_q, q, grad_out, lse, delta, ring, step, scale, ON_DIAGONAL: gl.constexpr):
    k, v = take(ring, step)
    scores, grad_weights = start_product(q, k), start_product(grad_out, v)
    scores = warpgroup_mma_wait(1, deps=[scores])
    weights = weigh(scores, lse[:, None], scale, ON_DIAGONAL, FOR_KEYS=False)
    take(ring, step)  # again, or ptxas would lift the next wait above the exponentials
    grad_scores = weights * (warpgroup_mma_wait(0, deps=[grad_weights]) - delta[:, None])
    grad_q = warpgroup_mma(as_operand(grad_scores, k.dtype, grad_q), k, grad_q)
    release(ring, step)
    return grad_q


@gluon.jit
def add_to_keys(grad_k, grad_v, k, v, ring, step, scale, ON_DIAGONAL: gl.constexpr):
    """Scores are transposed here, so that the weights are a left operand and stay in registers."""
    by_col: gl.constexpr = gl.SliceLayout(0, product_layout(ROWS))
    q, grad_out, lse, delta = take(ring, step)
    scores, grad_weights = start_product(k, q), start_product(v, grad_out)
    lse = lse.load(by_col)[None, :]
    weights = weigh(warpgroup_mma_wait(1, deps=[scores]), lse, scale, ON_DIAGONAL, FOR_KEYS=True)
    delta = delta.load(by_col)[None, :]
    take(ring, step)  # again, or ptxas would lift the next wait above the exponentials
    grad_scores = weights * (warpgroup_mma_wait(0, deps=[grad_weights]) - delta)
    weights = as_operand(weights, q.dtype, grad_v)
    grad_scores = as_operand(grad_scores, q.dtype, grad_k)
    grad_v = warpgroup_mma(weights, grad_out, grad_v, is_async=True)
    grad_k = warpgroup_mma(grad_scores, q, grad_k, is_async=True)
    grad_k, grad_v = warpgroup_mma_wait(0, deps=[grad_k, grad_v])
    release(ring, step)
    return grad_k, grad_v


@gluon.jit
def store_tile(target, corner, staged, tile):
    tma.store_wait(0)
    staged.reshape(tile.shape).store(tile.to(staged.dtype))
    fence_async_shared()
    async_store(target, corner, staged)


@gluon.jit
def query_pass(tensors, rings, turns, group_size, scale, HALF: gl.constexpr):
    target, lse_ptr, lse2_ptr, delta_ptr = tensors
    WIDTH: gl.constexpr = target.block_shape[3]
    layout: gl.constexpr = product_layout(ROWS)
    operand: gl.constexpr = gl.DotOperandLayout(0, layout, 2)
    staged = gl.allocate_shared_memory(target.dtype, target.block_shape, target.layout)
    heads, length = target.shape[1:3]
    step = 0
    for turn in range(turns):
        sample, head, first, steps = locate(dealt(turn), target, False)
        rows = first + HALF * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, layout))
        place = (sample * heads + head).to(gl.int64)
        lse = gl.load(lse_ptr + place * length + rows, mask=rows < length, other=0.0) * LOG2_E
        q, grad_out, out = [each.load(operand) for each in take(rings[0], 2 * turn + HALF)]
        fence_async_shared()  # or TMA could overwrite the slot before those loads have read it
        release(rings[0], 2 * turn + HALF)
        delta = gl.sum(grad_out.to(gl.float32) * out.to(gl.float32), axis=1)
        delta = gl.convert_layout(delta, rows.type.layout, assert_trivial=True)
        end = step + steps
        if HALF == 0:
            step = skip(rings[1], step)
        grad_q = gl.zeros([ROWS, WIDTH], gl.float32, product_layout(WIDTH))
        grad_q = add_to_queries(grad_q, q, grad_out, lse, delta, rings[1], step, scale, True)
        for later in range(step + 1, end):
            grad_q = add_to_queries(grad_q, q, grad_out, lse, delta, rings[1], later, scale, False)
        step = end
        store_tile(target, (sample, head, first + HALF * ROWS, 0), staged, grad_q * scale)
        saved = place * gl.cdiv(length, ROWS) * ROWS + rows
        gl.store(lse2_ptr + saved, lse, mask=rows < length)
        gl.store(delta_ptr + saved, delta, mask=rows < length)
    tma.store_wait(0)


@gluon.jit
def key_pass(tensors, rings, turns, group_size, scale, HALF: gl.constexpr):
    target_k, target_v = tensors
    WIDTH: gl.constexpr = target_k.block_shape[3]
    staged = gl.allocate_shared_memory(target_k.dtype, target_k.block_shape, target_k.layout)
    step = 0
    for turn in range(turns):
        sample, head, first, steps = locate(dealt(turn), target_k, True)
        k, v = take(rings[0], 2 * turn + HALF)
        grad_k = gl.zeros([ROWS, WIDTH], gl.float32, product_layout(WIDTH))
        grad_v = gl.zeros_like(grad_k)
        for _ in range(group_size):
            end = step + steps
            if HALF == 1:
                step = skip(rings[1], step)
            grad_k, grad_v = add_to_keys(grad_k, grad_v, k, v, rings[1], step, scale, True)
            for later in range(step + 1, end):
                grad_k, grad_v = add_to_keys(grad_k, grad_v, k, v, rings[1], later, scale, False)
            step = end
        release(rings[0], 2 * turn + HALF)
        store_tile(target_k, (sample, head, first + HALF * ROWS, 0), staged, grad_k * scale)
        store_tile(target_v, (sample, head, first + HALF * ROWS, 0), staged, grad_v)
    tma.store_wait(0)


@gluon.jit
def run_pass(own, others, tensors, group_size, scale, FOR_KEYS: gl.constexpr, SLOTS: gl.constexpr):
    """Each warpgroup holds a tile of `own`, and the tiles of `others` go by."""
    rings = make_ring(own, 2, 1), make_ring(others, SLOTS, 2)
    batch, heads, length = own[0].shape[:3]
    items = batch * heads * gl.cdiv(length, 2 * ROWS)
    turns = items // gl.num_programs(0)
    turns += dealt(turns) < items
    gl.warp_specialize(
        [
            (
                key_pass if FOR_KEYS else query_pass,
                (tensors, rings, turns, group_size, scale, gl.constexpr(0)),
            ),
            (
                key_pass if FOR_KEYS else query_pass,
                (tensors, rings, turns, group_size, scale, gl.constexpr(1)),
            ),
            (load_tiles, (own, others, rings, turns, group_size, FOR_KEYS)),
        ],
        worker_num_warps=[4, 1],
        worker_num_regs=[240, 24],
    )


@gluon.jit(do_not_specialize=["group_size"])
def hopper_grad_q(
    q, grad_out, out, k, v, grad_q, lse_ptr, lse2_ptr, delta_ptr, group_size, scale,
    SLOTS: gl.constexpr,
):  # fmt: skip
    tensors = grad_q, lse_ptr, lse2_ptr, delta_ptr
    run_pass((q, grad_out, out), (k, v), tensors, group_size, scale, False, SLOTS)


@gluon.jit(do_not_specialize=["group_size"])
def hopper_grad_kv(
    k, v, q, grad_out, lse2, delta, grad_k, grad_v, group_size, scale, SLOTS: gl.constexpr
):
    run_pass((k, v), (q, grad_out, lse2, delta), (grad_k, grad_v), group_size, scale, True, SLOTS)


@triton.jit
def tile_of(x_ptr, sample, head, rows, length, heads, HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr):
    """Pointers to some rows of one head, and their mask."""
    rows, dims = rows[:, None], tl.arange(0, WIDTH)[None, :]
    tile = x_ptr + ((sample * length + rows) * heads + head) * HEAD_DIM + dims
    return tile, (rows < length) & (dims < HEAD_DIM)


@triton.jit
def load_tile(
    x_ptr, sample, head, rows, length, heads, HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr
):
    tile, inside = tile_of(x_ptr, sample, head, rows, length, heads, HEAD_DIM, WIDTH)
    return tl.load(tile, mask=inside, other=0.0)


@triton.jit
def dot(a, b, total=None):
    return tl.dot(a.to(b.dtype), b, total, input_precision="ieee")  # float32 would default to TF32


@triton.jit
def plain_grad_q(
    q_ptr, grad_out_ptr, out_ptr, k_ptr, v_ptr, grad_q_ptr, lse_ptr, delta_ptr,
    length, heads, kv_heads, scale, HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    tiles = tl.cdiv(length, TILE)
    place, tile = (tl.program_id(0) // tiles).to(tl.int64), tiles - 1 - tl.program_id(0) % tiles
    sample, head, queries = place // heads, place % heads, tile * TILE + tl.arange(0, TILE)
    q = load_tile(q_ptr, sample, head, queries, length, heads, HEAD_DIM, WIDTH)
    grad_out = load_tile(grad_out_ptr, sample, head, queries, length, heads, HEAD_DIM, WIDTH)
    out = load_tile(out_ptr, sample, head, queries, length, heads, HEAD_DIM, WIDTH)
    lse = tl.load(lse_ptr + place * length + queries, mask=queries < length, other=0.0)
    delta = tl.sum(grad_out.to(tl.float32) * out.to(tl.float32), axis=1)
    tl.store(delta_ptr + place * length + queries, delta, mask=queries < length)
    grad_q, shared = tl.zeros((TILE, WIDTH), tl.float32), head // (heads // kv_heads)
    for start in range(0, (tile + 1) * TILE, TILE):
        keys = start + tl.arange(0, TILE)
        k = load_tile(k_ptr, sample, shared, keys, length, kv_heads, HEAD_DIM, WIDTH)
        v = load_tile(v_ptr, sample, shared, keys, length, kv_heads, HEAD_DIM, WIDTH)
        weights = tl.exp(dot(q, k.T) * scale - lse[:, None])
        weights = tl.where(keys[None, :] <= queries[:, None], weights, 0.0)
        grad_q = dot(weights * (dot(grad_out, v.T) - delta[:, None]), k, grad_q)
    target, inside = tile_of(grad_q_ptr, sample, head, queries, length, heads, HEAD_DIM, WIDTH)
    tl.store(target, grad_q * scale, mask=inside)


@triton.jit
def plain_grad_kv(
    k_ptr, v_ptr, q_ptr, grad_out_ptr, lse_ptr, delta_ptr, grad_k_ptr, grad_v_ptr,
    length, heads, kv_heads, scale, HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    tiles, group_size = tl.cdiv(length, TILE), heads // kv_heads
    place, tile = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles
    sample, shared, keys = place // kv_heads, place % kv_heads, tile * TILE + tl.arange(0, TILE)
    k = load_tile(k_ptr, sample, shared, keys, length, kv_heads, HEAD_DIM, WIDTH)
    v = load_tile(v_ptr, sample, shared, keys, length, kv_heads, HEAD_DIM, WIDTH)
    grad_k, grad_v = tl.zeros((TILE, WIDTH), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)
    for member in range(group_size):
        head, row = shared * group_size + member, (place * group_size + member) * length
        for start in range(tile * TILE, length, TILE):
            queries = start + tl.arange(0, TILE)
            q = load_tile(q_ptr, sample, head, queries, length, heads, HEAD_DIM, WIDTH)
            grad_out = load_tile(
                grad_out_ptr, sample, head, queries, length, heads, HEAD_DIM, WIDTH
            )
            lse = tl.load(lse_ptr + row + queries, mask=queries < length, other=0.0)
            delta = tl.load(delta_ptr + row + queries, mask=queries < length, other=0.0)
            weights = tl.exp(dot(k, q.T) * scale - lse[None, :])
            weights = tl.where(keys[:, None] <= queries[None, :], weights, 0.0)
            grad_v = dot(weights, grad_out, grad_v)
            grad_k = dot(weights * (dot(v, grad_out.T) - delta[None, :]), q, grad_k)
    target, inside = tile_of(grad_k_ptr, sample, shared, keys, length, kv_heads, HEAD_DIM, WIDTH)
    tl.store(target, grad_k * scale, mask=inside)
    target, inside = tile_of(grad_v_ptr, sample, shared, keys, length, kv_heads, HEAD_DIM, WIDTH)
    tl.store(target, grad_v, mask=inside)


def hopper_sms(q):
    """How many SMs the Gluon code has, or 0 where it cannot take `q`."""
    if not (q.is_cuda and torch.version.cuda and q.numel() and q.itemsize == 2):
        return 0
    gpu, head_dim = torch.cuda.get_device_properties(q.device), q.shape[-1]
    fits = gpu.major == 9 and head_dim <= 128 and head_dim % 8 == 0
    return gpu.multi_processor_count if fits else 0


def describe(x):
    if x.ndim == 3:
        return TensorDescriptor.from_tensor(x, [1, 1, 64], gl.NVMMASharedLayout(0, 32, rank=3))
    *strides, last = x.stride()
    if last != 1 or x.data_ptr() % 16 or any(each % 8 for each in strides):
        x = x.clone(memory_format=torch.contiguous_format)  # TMA needs multiples of 16 bytes
    tile = [1, 1, 64, max(64, triton.next_power_of_2(x.shape[3]))]
    return TensorDescriptor.from_tensor(
        x.transpose(1, 2), tile, gl.NVMMASharedLayout(128, 16, rank=4)
    )


def kernel_function(grad_out, q, k, v, out, lse):
    (batch, length, heads, head_dim), kv_heads = q.shape, k.shape[2]
    grad_q, grad_k, grad_v = (each.new_empty(each.shape) for each in (q, k, v))
    lse, scale = lse.float().contiguous(), head_dim**-0.5
    if sms := hopper_sms(q):
        # `lse2` is `lse` to base 2. Rows are padded, since TMA loads them.
        lse2, delta = lse.new_empty(2, batch, heads, triton.cdiv(length, 64) * 64)[..., :length]
        q, k, v, grad_out = map(describe, (q, k, v, grad_out))
        hopper_grad_q[(sms,)](
            q, grad_out, describe(out), k, v, describe(grad_q), lse, lse2, delta,
            heads // kv_heads, scale, QUERY_PASS_SLOTS,
        )  # fmt: skip
        hopper_grad_kv[(sms,)](
            k, v, q, grad_out, *map(describe, (lse2, delta, grad_k, grad_v)),
            heads // kv_heads, scale, KEY_PASS_SLOTS,
        )  # fmt: skip
        return grad_q, grad_k, grad_v
    launch = LAUNCH_16_BIT if q.itemsize == 2 and head_dim <= 128 else LAUNCH_WIDE
    grad_out, q, k, v, out = (each.contiguous() for each in (grad_out, q, k, v, out))
    tiles, delta = batch * triton.cdiv(length, launch["TILE"]), torch.empty_like(lse)
    sizes = length, heads, kv_heads, scale, head_dim, max(16, triton.next_power_of_2(head_dim))
    plain_grad_q[(tiles * heads,)](q, grad_out, out, k, v, grad_q, lse, delta, *sizes, **launch)
    plain_grad_kv[(tiles * kv_heads,)](
        k, v, q, grad_out, lse, delta, grad_k, grad_v, *sizes, **launch
    )
    return grad_q, grad_k, grad_v
