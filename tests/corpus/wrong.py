"""Wrong kernels. Each must fail, with words that lead to the mistake."""

from .case import (
    CUDA,
    DOUBLE,
    LAYER_NORM,
    NORM,
    SIGNED_DOUBLE,
    SQUARE,
    TWO_NORMS,
    Case,
    autotuned,
    elementwise,
    kernel,
    problem,
    row_sums,
    wrong,
)

TF32_SQUARE = """
    import triton
    import triton.language as tl
    @triton.jit
    def square(x_ptr, out_ptr):
        rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
        cols = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
        steps = tl.arange(0, 256)
        left = tl.load(x_ptr + rows * 256 + steps[None, :])
        right = tl.load(x_ptr + steps[:, None] * 256 + cols)
        tl.store(out_ptr + rows * 256 + cols, tl.dot(left, right))
    def launch(x):
        square[(8, 8)](x, out := torch.empty_like(x))
        return out
"""
NATIVE_NORM = """
import torch
def make_inputs():
    return torch.randn(64, 200), torch.ones(200)
def reference(x, weight):
    return x * weight
"""


def patched(statement):
    return kernel(f"y = x * 2\n{statement}\nreturn y")


CASES = [
    *(
        wrong(
            f"another epsilon than {name}",
            problem(reference, "torch.randn(64, 200) / 1000"),
            kernel("x * (x.square().mean(1, True) + 1e-12).rsqrt()"),
        )
        for name, reference in (
            ("rms_norm's own", "nn.functional.rms_norm(x.float(), [200])"),
            ("finfo's", "x * (x.square().mean(1, True) + torch.finfo(x.dtype).eps).rsqrt()"),
        )
    ),
    # A constant, where outputs are tiny or predictable.
    wrong(
        "zeros for a wide softmax",
        problem("x.softmax(1)", "torch.rand(4, 65536)"),
        kernel("torch.zeros_like(x)"),
        "Every wrong value is zero",
    ),
    wrong(
        "a constant for a mean of many values",
        problem("x.mean()", "torch.rand(1024, 2048)"),
        kernel("x.new_full((), 0.5)"),
        "signed inputs",
        warns="weak_task",
    ),
    # Right only on the values that the task happens to draw.
    wrong("identity for ReLU", problem("x.relu()"), kernel("x.clone()"), "signed inputs"),
    wrong("no abs", problem("x.abs().sum(1)"), kernel("x.sum(1)"), "signed inputs", "abs"),
    wrong(
        "a maximum that starts from zero",
        problem("x.amax(1)"),
        kernel("x.amax(1).clamp(min=0)"),
        "negative inputs",
        "-inf",
    ),
    wrong(
        "no abs before an index full of ties",
        problem("x.abs().argmax(1)", "torch.rand(64, 4096)"),
        kernel("x.argmax(1)"),
        "own inputs passed",  # with mixed signs it mostly picks a tied maximum, so the trial varies
        options={"dtype": "bf16"},
    ),
    wrong(
        "a softmax that overflows only far outside the task's range",
        problem("x.softmax(1)"),
        kernel("x.exp() / x.exp().sum(1, True)"),
        "Subtract the maximum",
        "KEEP_RANGE",
    ),
    wrong("ReLU for ReLU6", problem("x.clamp(0, 6)"), kernel("x.relu()"), "large inputs", "clamp"),
    wrong(
        "no epsilon",
        problem("x * (x.square().mean(1, True) + 1e-5).rsqrt()"),
        kernel("x * x.square().mean(1, True).rsqrt()"),
        "small inputs",
        "epsilon",
    ),
    # Wrong in a few places.
    wrong(
        "the last row",
        problem("x * 2", "torch.rand(256, 200)"),
        patched("y[-1] = -1"),
        "200 of 51,200",
        "[255, :]",
        "tail of dimension 0",
    ),
    wrong("one NaN", DOUBLE, patched("y[5, 7] = float('nan')"), "1 of 12,800", "[5, 7] is nan"),
    wrong(
        "a Triton grid rounded down",
        problem("x * 2", "torch.rand(20_500)"),
        kernel("launch(x)", top=elementwise("x * 2", grid="n // 1024")),
        "[20480:20500]",
        "Round the grid up",
        "never written",
    ),
    wrong(
        "a CUDA grid rounded down",
        problem("x * 2", "torch.rand(20_500)"),
        kernel("ops.twice(x, x.numel() // 1024, 0, False)", top=CUDA),
        "[20480:20500]",
        "never written",
        gpu=True,
    ),
    wrong(
        "the last lane of every block",
        problem("x * 2", "torch.rand(8192)"),
        kernel("launch(x)", top=elementwise("x * 2", mask="at % 1024 < 1023")),
        "[1023:8192:1024]",
        "one index in every 1024",
    ),
    # Wrong everywhere, in a way that can be named.
    wrong("a missing factor", DOUBLE, kernel("x * 3"), "1.5 times the right ones"),
    wrong("a missing term", problem("x + 3"), kernel("x + 2"), "off by -1"),
    wrong("a transposed result", SQUARE, kernel("(x @ x).T.contiguous()"), "transposed"),
    # Memory that was never written.
    wrong("torch.empty", DOUBLE, kernel("torch.empty_like(x)"), "never written"),
    wrong(
        "atomic sums into torch.empty",
        problem("x.sum(1)"),
        kernel("launch(x)", top=row_sums("new_empty")),
        "torch.empty",
    ),
    wrong(
        "a workspace that is taken to be zero",
        DOUBLE,
        kernel("x * 2 + self.spare", "self.register_buffer('spare', torch.empty(64, 200))"),
        "torch.empty",
    ),
    # Weights that start as 1 or 0.
    wrong(
        "a norm without its weight",
        LAYER_NORM,
        kernel("nn.functional.layer_norm(x, [200], None, self.norm.bias)", NORM),
        "other weights",
    ),
    wrong(
        "a norm that insists on its first weights, and so cannot be constructed twice",
        LAYER_NORM,
        kernel("nn.functional.layer_norm(x, [200])", f"{NORM}\nassert self.norm.weight.min() == 1"),
        "other weights",
    ),
    wrong(
        "a norm with no parameters at all",
        LAYER_NORM,
        kernel("nn.functional.layer_norm(x, [200])"),
        "other weights",
    ),
    wrong(
        "a bias that starts at zero",
        problem("x * 2 + self.bias", layers="self.bias = nn.Parameter(torch.zeros(200))"),
        kernel("x * 2", "self.bias = nn.Parameter(torch.zeros(200))"),
        "bias that starts at 0",
    ),
    wrong(
        "an input of ones",
        NATIVE_NORM,
        "def kernel_function(x, weight):\n    return x.clone()\n",
        "other weights",
    ),
    wrong(
        "one norm's weights for another's",
        problem("self.norm(x) + self.other(x * x)", layers=TWO_NORMS),
        kernel("self.norm(x) + self.norm(x * x)", TWO_NORMS),
        "in place of another's",
    ),
    wrong(
        "a norm without its weights, beside an unrelated buffer",
        LAYER_NORM,
        kernel("nn.functional.layer_norm(x, [200])", "self.register_buffer('z', torch.zeros(64))"),
        "other weights",
    ),
    wrong("an input overwritten", DOUBLE, kernel("x.mul_(2)"), "overwrote input 0"),
    # The wrong kind of result.
    wrong(
        "a shape that broadcasts",
        problem("x.sum(0).expand(64, -1)"),
        kernel("x.sum(0, keepdim=True)"),
        "shape [1, 200]; expected [64, 200]",
    ),
    wrong("another dtype", DOUBLE, kernel("(x * 2).double()"), "float64; expected float32"),
    wrong("no device", DOUBLE, kernel("(x * 2).to('meta')"), "device meta"),
    wrong("on the host", DOUBLE, kernel("x.cpu() * 2"), "device cpu", gpu=True),
    wrong("a tuple", DOUBLE, kernel("x * 2, x"), "output[0], output[1]; expected output"),
    wrong("nothing", DOUBLE, kernel("None"), "returned nothing"),
    # Right on some calls.
    wrong(
        "a sum that is never reset",
        DOUBLE,
        kernel("self.total.add_(x * 2)", "self.register_buffer('total', torch.zeros(64, 200))"),
        "trial 2",
        "kept between calls",
    ),
    wrong(
        "wrong on the first call",
        DOUBLE,
        kernel("self.calls += 1\nreturn x * (4 if self.calls == 1 else 2)", "self.calls = 0"),
        "Only the first call",
    ),
    wrong(
        "autotuning a kernel that accumulates",
        problem("x.sum(1)"),
        kernel("launch(x)", top=row_sums("new_zeros", autotuned())),
        "reset_to_zero",
        gpu=True,
    ),
    # Less precision than the reference has.
    wrong(
        "a product in bfloat16",
        SQUARE,
        kernel("(x.bfloat16() @ x.bfloat16()).float()"),
        "bfloat16 rounding",
        "dtype='bf16'",
    ),
    wrong(
        "tl.dot in TF32",
        SQUARE,
        kernel("launch(x)", top=TF32_SQUARE),
        "TF32",
        "input_precision",
        gpu=True,
    ),
    Case(
        "bfloat16 within the slack",
        SIGNED_DOUBLE,
        kernel("(x.bfloat16() * 2).float()"),
        "passed",
        ("bfloat16 rounding",),
        warns="reduced_precision",
        for_peers=False,
    ),
    # Infinities.
    wrong(
        "finite where the reference is infinite",
        problem("x.masked_fill(x < 0.005, -torch.inf)"),
        kernel("x.masked_fill(x < 0.005, -3e38)"),
        "reference is infinite",
    ),
    wrong("infinite where it is finite", DOUBLE, patched("y[9, 9] = torch.inf"), "[9, 9] is inf"),
    # An axis that identically distributed data hides.
    wrong(
        "a norm along the wrong axis",
        problem("x / x.norm(dim=1, keepdim=True)", "torch.rand(1024, 1024) + 9"),
        kernel("x / x.norm(dim=0, keepdim=True)"),
        "unevenly scaled inputs",
        "swapped axis",
    ),
]
