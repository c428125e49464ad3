"""Right but slow: the tiles are narrow, so each matrix is read many times over."""

import triton
import triton.language as tl

BLOCK = 32


@triton.jit
def batched_matmul(a_ptr, b_ptr, out_ptr, m, n, k, BLOCK: tl.constexpr):
    pair = tl.program_id(0)
    a_ptr += pair * m * k
    b_ptr += pair * k * n
    rows = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[:, None]
    cols = (tl.program_id(2) * BLOCK + tl.arange(0, BLOCK))[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        at = start + tl.arange(0, BLOCK)
        a = tl.load(a_ptr + rows * k + at[None, :], (rows < m) & (at[None, :] < k), other=0.0)
        b = tl.load(b_ptr + at[:, None] * n + cols, (at[:, None] < k) & (cols < n), other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
    tl.store(out_ptr + (pair * m + rows) * n + cols, total, (rows < m) & (cols < n))


def kernel_function(a, b):
    (batch, m, k), n = a.shape, b.shape[2]
    out = a.new_empty(batch, m, n)
    grid = (batch, triton.cdiv(m, BLOCK), triton.cdiv(n, BLOCK))
    batched_matmul[grid](a, b, out, m, n, k, BLOCK=BLOCK)
    return out
