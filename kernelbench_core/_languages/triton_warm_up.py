"""A throwaway kernel. A process's first compilation and launch are much slower than its second."""

import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def _sum_rows(values, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    row = tl.load(values + tl.arange(0, BLOCK))
    tl.store(values, tl.sum(tl.exp(row)))


def compile_and_launch() -> None:
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True  # a cache hit would warm nothing
        _sum_rows[(1,)](torch.zeros(128, device="cuda"), BLOCK=128)
    torch.cuda.synchronize()
