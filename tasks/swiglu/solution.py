"""One pass, which moves three matrices where the reference moves five."""

import torch
import triton
import triton.language as tl

LAUNCH = {"BLOCK": 1024, "num_warps": 4}


@triton.jit
def swiglu(gate_ptr, up_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    gate = tl.load(gate_ptr + offsets, mask=inside).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=inside)


def kernel_function(gate, up):
    gate, up = gate.contiguous(), up.contiguous()
    out, size = torch.empty_like(gate), gate.numel()
    swiglu[(triton.cdiv(size, LAUNCH["BLOCK"]),)](gate, up, out, size, **LAUNCH)
    return out
