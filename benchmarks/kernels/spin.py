"""Doubles one value, and returns `time_us` after it started, by the GPU's own clock."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["time_ns"])
def spin(x_ptr, out_ptr, time_ns):
    end_ns = tl.extra.cuda.globaltimer() + time_ns
    tl.store(out_ptr, 2 * tl.load(x_ptr))
    while tl.extra.cuda.globaltimer() < end_ns:
        pass


def kernel_function(x, time_us):
    out = torch.empty_like(x)
    spin[(1,)](x, out, 1000 * time_us, num_warps=1)
    return out
