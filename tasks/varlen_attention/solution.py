"""Flash attention over packed sequences, whose tiles are first sorted by cost on the device.

On Hopper, one Gluon program on each SM takes tile after tile. A warp loads through TMA, and two
warpgroups each attend with half of the queries. The plain Triton kernel takes everything else.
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
from triton.tools.ragged_tma import create_ragged_descriptor, to_ragged_indices

# How many tiles shared memory holds at once.
KEY_SLOTS = 2
VALUE_SLOTS = 3
ROWS = gl.constexpr(64)  # of a warpgroup's products
TILE = gl.constexpr(128)  # queries of two warpgroups, and keys of a step

# QUERIES must be a multiple of KEYS, so that a tile of keys starts where the diagonal does.
LAUNCH_16_BIT = {"QUERIES": 64, "KEYS": 64, "num_warps": 4, "num_stages": 3}
LAUNCH_WIDE = {"QUERIES": 32, "KEYS": 32, "num_warps": 4, "num_stages": 1}

# Triton 3.6 has only the long names, and 3.9 only the short ones.
async_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
async_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@triton.jit
def sort_tiles(offsets_ptr, plan_ptr, sequences, SEQUENCES: tl.constexpr, QUERIES: tl.constexpr):
    """Write the number of tiles, then each one's sequence and place in it, latest places first."""
    each = tl.arange(0, SEQUENCES)
    starts = tl.load(offsets_ptr + each, mask=each < sequences, other=0)
    lengths = tl.load(offsets_ptr + each + 1, mask=each < sequences, other=0) - starts
    tiles = tl.cdiv(lengths, QUERIES)
    places = tl.program_id(0) - (tl.cumsum(tiles) - tiles)
    if tl.program_id(0) == 0:
        tl.store(plan_ptr, tl.sum(tiles))
    owns = (places >= 0) & (places < tiles)  # none does for a spare program
    own, tile = tl.sum(tl.where(owns, each, 0)), tl.sum(tl.where(owns, places, 0))
    rank = tl.sum(tl.maximum(tiles - tile - (each >= own).to(tl.int32), 0))
    entry = plan_ptr + 1 + 3 * rank + 0 * each
    tl.store(entry, starts, mask=owns)
    tl.store(entry + 1, lengths, mask=owns)
    tl.store(entry + 2, places, mask=owns)


@gluon.jit
def make_ring(source, SLOTS: gl.constexpr, READERS: gl.constexpr):
    """Shared memory through which tiles of `source` pass. The nth goes into slot n % SLOTS."""
    tiles = gl.allocate_shared_memory(source.dtype, [SLOTS] + source.block_shape, source.layout)  # noqa: RUF005
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=READERS)
    return tiles, full, empty


@gluon.jit
def fill(ring, n, source, corner):
    tiles, full, empty = ring
    slot, lap = n % tiles.shape[0], n // tiles.shape[0]
    mbarrier.wait(empty.index(slot), (lap + 1) & 1)  # the lap before the first counts as done
    mbarrier.expect(full.index(slot), source.block_type.nbytes)
    async_load(source, corner, full.index(slot), tiles.index(slot))


@gluon.jit
def take(ring, n):
    tiles, full, _ = ring
    slot, lap = n % tiles.shape[0], n // tiles.shape[0]
    mbarrier.wait(full.index(slot), lap & 1)
    return tiles.index(slot).reshape([tiles.shape[-2], tiles.shape[-1]])


@gluon.jit
def release(ring, n):
    tiles, _, empty = ring
    mbarrier.arrive(empty.index(n % tiles.shape[0]))


@gluon.jit
def dealt(turn):
    """This program's item in each turn. Dealing back and forth evens out their falling costs."""
    programs, own = gl.num_programs(0), gl.program_id(0)
    return turn * programs + gl.where(turn % 2 == 0, own, programs - 1 - own)


@gluon.jit
def locate(item, work):
    plan_ptr, heads = work
    entry = plan_ptr + 1 + 3 * (item // heads)
    return (gl.load(entry), gl.load(entry + 1)), item % heads, gl.load(entry + 2)


@gluon.jit
def corner_of(sequence, head, row):
    """Where a tile starts, in coordinates that make TMA stop at the end of its sequence."""
    wrap, end, row = to_ragged_indices(sequence[0], sequence[1], row)
    return wrap, end, head, row, gl.to_tensor(0)


@gluon.jit
def nowhere():
    """An empty sequence, from which TMA loads zeros, and to which it stores nothing."""
    zero = gl.to_tensor(0)
    return corner_of((zero, zero), zero, zero)


@gluon.jit
def load_tiles(q, k, v, rings, work, turns, group_size):
    queries, keys, values = rings
    fill(values, 0, v, nowhere())  # values lag a step behind, so the first step mixes zeros
    step = 0
    for turn in range(turns):
        sequence, head, tile = locate(dealt(turn), work)
        for half in gl.static_range(2):
            fill(queries, 2 * turn + half, q, corner_of(sequence, head, tile * TILE + half * ROWS))
        for back in range(tile + 1):
            corner = corner_of(sequence, head // group_size, (tile - back) * TILE)
            fill(keys, step, k, corner)
            fill(values, step + 1, v, corner)
            step += 1


@gluon.constexpr_function
def product_layout(cols):
    """How a warpgroup's registers hold a product."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, cols, 16])


@gluon.jit
def pack(x, dtype: gl.constexpr):
    """Two 16-bit numbers to a register. A loop would carry them apart, and repack at each step."""
    pairs = x.reshape([ROWS, x.shape[1] // 2, 2]).split()
    kind: gl.constexpr = "f16x2" if dtype == gl.float16 else "bf16x2"
    return gl.inline_asm_elementwise(
        "cvt.rn." + kind + ".f32 $0, $2, $1;", "=r,r,r", pairs, gl.uint32, is_pure=True, pack=1
    )


@gluon.jit
def unpack(x, dtype: gl.constexpr, product):
    x = gl.join(x, x >> 16).reshape([ROWS, 2 * x.shape[1]]).to(gl.uint16).to(dtype, bitcast=True)
    return gl.convert_layout(x, gl.DotOperandLayout(0, product.type.layout, 2), assert_trivial=True)


@gluon.jit
def scale_rows(x, factors):
    return x * gl.convert_layout(factors, gl.SliceLayout(1, x.type.layout))[:, None]


@gluon.jit
def advance(
    q, weights, mixed, largest, rings, step, scale, HALF: gl.constexpr, ON_DIAGONAL: gl.constexpr,
):  # fmt: skip
    """Weigh this step's keys, while the tensor cores mix the last step's values."""
    _, keys, values = rings
    layout: gl.constexpr = product_layout(TILE)
    weights = unpack(weights, q.dtype, mixed)
    k, v = take(keys, step), take(values, step)
    scores = gl.zeros([ROWS, TILE], gl.float32, layout)
    scores = warpgroup_mma(q, k.permute([1, 0]), scores, use_acc=False, is_async=True)
    mixed = warpgroup_mma(weights, v, mixed, is_async=True)
    scores = warpgroup_mma_wait(1, deps=[scores])
    release(keys, step)
    if ON_DIAGONAL:
        rows = HALF * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, layout))[:, None]
        cols = gl.arange(0, TILE, gl.SliceLayout(0, layout))[None, :]
        # This is cols <= rows. Only two bits of `cols` depend on the thread, so it saves registers.
        scores = gl.where((cols & ~6) <= rows - (cols & 6), scores, -float("inf"))
        largest = gl.max(scores, axis=1) * scale
    else:
        largest = gl.maximum(largest, gl.max(scores, axis=1) * scale)
    scores = gl.exp2(scores * scale - largest[:, None])
    total = gl.sum(scores, axis=1)
    take(values, step + 1)  # early, or ptxas would lift the next wait above the exponentials
    mixed, weights = warpgroup_mma_wait(0, deps=[mixed, weights])
    release(values, step)
    return pack(scores, q.dtype), mixed, largest, total


@gluon.jit
def store_tile(target, corner, staged, tile):
    tma.store_wait(0)
    staged.reshape(tile.shape).store(tile.to(staged.dtype))
    fence_async_shared()
    async_store(target, corner, staged)


@gluon.jit
def attend_tiles(out, rings, work, turns, scale, HALF: gl.constexpr):
    """A tile's last values are mixed in the next tile's first step, so that nothing drains."""
    queries, _, values = rings
    WIDTH: gl.constexpr = out.block_shape[-1]
    layout: gl.constexpr = product_layout(TILE)
    staged = gl.allocate_shared_memory(out.dtype, out.block_shape, out.layout)
    mixed = gl.zeros([ROWS, WIDTH], gl.float32, product_layout(WIDTH))
    weights = pack(gl.zeros([ROWS, TILE], gl.float32, layout), out.dtype)
    total = gl.zeros([ROWS], gl.float32, gl.SliceLayout(1, layout))
    step, corner = 0, nowhere()
    for turn in range(turns):
        sequence, head, tile = locate(dealt(turn), work)
        q = take(queries, 2 * turn + HALF).load(gl.DotOperandLayout(0, layout, 2))
        fence_async_shared()  # or TMA could overwrite the slot before those loads have read it
        release(queries, 2 * turn + HALF)
        weights, mixed, largest, added = advance(
            q, weights, mixed, None, rings, step, scale, HALF, ON_DIAGONAL=True
        )
        store_tile(out, corner, staged, scale_rows(mixed, 1 / total))
        mixed, total = gl.zeros_like(mixed), added
        for later in range(step + 1, step + 1 + tile):
            weights, mixed, raised, added = advance(
                q, weights, mixed, largest, rings, later, scale, HALF, ON_DIAGONAL=False
            )
            fade = gl.exp2(largest - raised)
            mixed, largest, total = scale_rows(mixed, fade), raised, total * fade + added
        step, corner = step + 1 + tile, corner_of(sequence, head, tile * TILE + HALF * ROWS)
    mixed = warpgroup_mma(unpack(weights, out.dtype, mixed), take(values, step), mixed)
    store_tile(out, corner, staged, scale_rows(mixed, 1 / total))
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["heads", "group_size"])
def hopper_attention(
    q, k, v, out, plan_ptr, heads, group_size, scale,
    KEY_SLOTS: gl.constexpr, VALUE_SLOTS: gl.constexpr,
):  # fmt: skip
    rings = make_ring(q, 2, 1), make_ring(k, KEY_SLOTS, 2), make_ring(v, VALUE_SLOTS, 2)
    work, items = (plan_ptr, heads), gl.load(plan_ptr) * heads
    turns = items // gl.num_programs(0)
    turns += dealt(turns) < items
    gl.warp_specialize(
        [
            (attend_tiles, (out, rings, work, turns, scale, gl.constexpr(0))),
            (attend_tiles, (out, rings, work, turns, scale, gl.constexpr(1))),
            (load_tiles, (q, k, v, rings, work, turns, group_size)),
        ],
        worker_num_warps=[4, 1],
        worker_num_regs=[240, 24],
    )


@triton.jit
def attend(
    q, k_tile, v_tile, mixed, largest, total, queries, in_head, first, last, stride, scale,
    KEYS: tl.constexpr, ON_DIAGONAL: tl.constexpr,
):  # fmt: skip
    """Fold the keys from `first` to `last` into the running output, maximum and sum."""
    for start in range(first, last, KEYS):
        keys = start + tl.arange(0, KEYS)
        inside = in_head & (keys < last)[:, None] if ON_DIAGONAL else in_head
        k = tl.load(k_tile + start * stride, mask=inside, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")  # float32 would default to TF32
        if ON_DIAGONAL:
            scores = tl.where(keys[None, :] <= queries[:, None], scores, -float("inf"))
        raised = tl.maximum(largest, tl.max(scores, axis=1) * scale)
        weights = tl.exp2(scores * scale - raised[:, None])
        fade = tl.exp2(largest - raised)
        largest, total = raised, total * fade + tl.sum(weights, axis=1)
        v = tl.load(v_tile + start * stride, mask=inside, other=0.0)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * fade[:, None], input_precision="ieee")
    return mixed, largest, total


@triton.jit
def attention(
    q_ptr, k_ptr, v_ptr, out_ptr, plan_ptr, heads, group_size, scale,
    HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    rank, head = tl.program_id(0) // heads, tl.program_id(0) % heads
    if rank >= tl.load(plan_ptr):
        return
    entry = plan_ptr + 1 + 3 * rank
    start, length = tl.load(entry).to(tl.int64), tl.load(entry + 1)
    diagonal = tl.load(entry + 2) * QUERIES
    queries, dims = diagonal + tl.arange(0, QUERIES), tl.arange(0, WIDTH)[None, :]
    in_head = dims < HEAD_DIM
    own = ((start + queries[:, None]) * heads + head) * HEAD_DIM + dims
    inside = (queries < length)[:, None] & in_head
    q = tl.load(q_ptr + own, mask=inside, other=0.0)
    stride = tl.cast(heads // group_size, tl.int64) * HEAD_DIM
    shared = (start + tl.arange(0, KEYS)[:, None]) * stride + head // group_size * HEAD_DIM + dims
    k_tile, v_tile = k_ptr + shared, v_ptr + shared

    mixed = tl.zeros((QUERIES, WIDTH), tl.float32)
    largest = tl.full((QUERIES,), -float("inf"), tl.float32)
    total = tl.zeros((QUERIES,), tl.float32)
    # In the other order, ptxas serialises the products.
    mixed, largest, total = attend(
        q, k_tile, v_tile, mixed, largest, total, queries, in_head,
        diagonal, tl.minimum(diagonal + QUERIES, length), stride, scale, KEYS, ON_DIAGONAL=True,
    )  # fmt: skip
    mixed, largest, total = attend(
        q, k_tile, v_tile, mixed, largest, total, queries, in_head,
        0, diagonal, stride, scale, KEYS, ON_DIAGONAL=False,
    )  # fmt: skip
    tl.store(out_ptr + own, mixed / total[:, None], mask=inside)


def make_plan(offsets, tokens, queries):
    """The sorted tiles, and how many there can be: every sequence may end in a partial one."""
    sequences = len(offsets) - 1
    most = tokens // queries + sequences
    plan = offsets.new_empty(1 + 3 * most, dtype=torch.int32)
    sort_tiles[(most,)](
        offsets.contiguous(),
        plan,
        sequences,
        triton.next_power_of_2(sequences),
        queries,
        num_warps=1,
    )
    return plan, most


def hopper_sms(q):
    """How many SMs the Gluon code has, or 0 where it cannot take `q`."""
    if not (q.is_cuda and torch.version.cuda and q.numel() and q.itemsize == 2):
        return 0
    gpu, head_dim = torch.cuda.get_device_properties(q.device), q.shape[-1]
    fits = gpu.major == 9 and head_dim <= 128 and head_dim % 8 == 0
    return gpu.multi_processor_count if fits else 0


def describe(x, rows, width):
    *strides, last = x.stride()
    if last != 1 or x.data_ptr() % 16 or any(each % 8 for each in strides):
        x = x.clone(memory_format=torch.contiguous_format)  # TMA needs multiples of 16 bytes
    ragged = create_ragged_descriptor(x.transpose(0, 1), [1, rows.value, width], ragged_dim=1)
    layout = gl.NVMMASharedLayout(128, 16, rank=5)
    return TensorDescriptor(x, ragged.shape, ragged.strides, ragged.block_shape, layout)


def kernel_function(q, k, v, offsets):
    tokens, heads, head_dim = q.shape
    out, group_size = q.new_empty(q.shape), heads // k.shape[1]
    width = max(16, triton.next_power_of_2(head_dim))
    scale = math.log2(math.e) / math.sqrt(head_dim)  # the GPU's own exponential is to base 2
    if sms := hopper_sms(q):
        (plan, _), width = make_plan(offsets, tokens, TILE.value), max(64, width)
        hopper_attention[(sms,)](
            describe(q, ROWS, width), describe(k, TILE, width), describe(v, TILE, width),
            describe(out, ROWS, width), plan, heads, group_size, scale, KEY_SLOTS, VALUE_SLOTS,
        )  # fmt: skip
        return out
    launch = LAUNCH_16_BIT if q.itemsize == 2 and width <= 128 else LAUNCH_WIDE
    plan, most = make_plan(offsets, tokens, launch["QUERIES"])
    q, k, v = (each.contiguous() for each in (q, k, v))
    attention[(most * heads,)](
        q, k, v, out, plan, heads, group_size, scale, head_dim, width, **launch
    )
    return out
