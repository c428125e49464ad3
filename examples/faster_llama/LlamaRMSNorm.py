"""One pass over each row, where the module makes eight launches."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, cols, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    offsets = tl.arange(0, BLOCK)
    inside = offsets < cols
    x = tl.load(x_ptr + start + offsets, mask=inside, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / cols + eps)
    weight = tl.load(weight_ptr + offsets, mask=inside)
    tl.store(out_ptr + start + offsets, x * scale * weight, mask=inside)


def kernel_function(hidden_states, weight, *, variance_epsilon):
    x, cols = hidden_states.contiguous(), len(weight)
    out, block = torch.empty_like(x), triton.next_power_of_2(cols)
    rms_norm[(x.numel() // cols,)](x, weight, out, cols, variance_epsilon, BLOCK=block)
    return out
