"""A tiled product that adds the bias and applies GELU before the tile leaves its registers.

Two programs share each SM, so that one can use the tensor cores while the other is at its GELU.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# For large matrices of 16-bit numbers, on a GPU with Hopper's shared memory.
TILE_M = 128
TILE_N = 128
WARPS = 8
STAGES = 3


@triton.jit
def gelu(y):
    """Through erf by Abramowitz and Stegun's 7.1.26, which is within 1.5e-7 and has no branch."""
    t = 1 / (1 + 0.2316419 * tl.abs(y))
    series = 0.7107068705 + t * (-0.7265760135 + t * 0.5307027145)
    series = 0.127414796 + t * (-0.142248368 + t * series)
    tail = t * series * tl.exp2(-0.72134752 * y * y)  # the normal distribution's, beyond |y|
    return y * tl.where(y < 0, tail, 1 - tail)


@triton.jit
def linear_gelu(x, weight, bias_ptr, out, n, k):
    TILE_M: tl.constexpr = x.block_shape[0]
    TILE_K: tl.constexpr = x.block_shape[1]
    TILE_N: tl.constexpr = weight.block_shape[0]
    across = tl.cdiv(n, TILE_N)
    row, col = tl.program_id(0) // across * TILE_M, tl.program_id(0) % across * TILE_N
    y = tl.zeros((TILE_M, TILE_N), tl.float32)
    tl.assume(k > 0)  # or ptxas waits for each product before it starts the next
    for start in range(0, k, TILE_K):
        left, right = x.load([row, start]), weight.load([col, start])
        y = tl.dot(left, right.T, y, input_precision="ieee")  # not TF32, for float32
    cols = col + tl.arange(0, TILE_N)[None, :]
    y += tl.load(bias_ptr + cols, mask=cols < n)
    out.store([row, col], gelu(y).to(out.dtype))


def empty_aligned(like, *shape):
    """A tensor whose rows start at multiples of 16 bytes, as TMA needs."""
    padded = shape[-1] + -shape[-1] % (16 // like.itemsize)
    return like.new_empty(*shape[:-1], padded)[..., : shape[-1]]


def describe(tensor, *tile):
    *strides, last = tensor.stride()
    are_aligned = all(each and each * tensor.itemsize % 16 == 0 for each in strides)
    if last != 1 or tensor.data_ptr() % 16 or not are_aligned:
        tensor = empty_aligned(tensor, *tensor.shape).copy_(tensor)
    return TensorDescriptor.from_tensor(tensor, list(tile))


def kernel_function(x, weight, bias):
    (m, k), n = x.shape, len(weight)
    gpu = torch.cuda.get_device_properties(x.device) if x.is_cuda else None
    if gpu and gpu.major in (9, 10) and x.itemsize == 2 and min(m, n) >= 1024:
        tile_m, tile_n, tile_k = TILE_M, TILE_N, 64
        options = {"num_warps": WARPS, "num_stages": STAGES}
    else:
        tile_m, tile_n, tile_k, options = 64, 64, 32, {}
    out = empty_aligned(x, m, n)
    linear_gelu[(triton.cdiv(m, tile_m) * triton.cdiv(n, tile_n),)](
        describe(x, tile_m, tile_k), describe(weight, tile_n, tile_k), bias.contiguous(),
        describe(out, tile_m, tile_n), n, k, **options,
    )  # fmt: skip
    return out.contiguous()
