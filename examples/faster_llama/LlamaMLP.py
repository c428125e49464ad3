"""cuBLAS keeps the three products. The activation and the gating become one pass."""

import torch.nn.functional as F
import triton
import triton.language as tl

BLOCK = 2048


@triton.jit
def swiglu(gate_ptr, up_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    gate = tl.load(gate_ptr + offsets, mask=inside).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask=inside)
    tl.store(up_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=inside)


def kernel_function(x, gate_proj_weight, up_proj_weight, down_proj_weight):
    gate, up = F.linear(x, gate_proj_weight), F.linear(x, up_proj_weight)
    swiglu[(triton.cdiv(up.numel(), BLOCK),)](gate, up, up.numel(), BLOCK=BLOCK)
    return F.linear(up, down_proj_weight)
