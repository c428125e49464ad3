"""Kernels with a backward pass, right and wrong."""

from .case import LAYER_NORM, NORM, TWO_NORMS, Case, kernel, problem

SQUARE_LINEAR = "self.linear = nn.Linear(200, 200)"
SCALE = "self.scale = nn.Parameter(torch.randn(200))"
SCALED_SQUARE = problem("x * x * self.scale", "torch.randn(16, 200)", SCALE)
FUNCTION = """
    import triton
    import triton.language as tl
    @triton.jit
    def input_gradient(x_ptr, scale_ptr, incoming_ptr, out_ptr):
        column = tl.arange(0, 256)
        at, inside = tl.program_id(0) * 200 + column, column < 200
        slope = 2 * tl.load(x_ptr + at, inside) * tl.load(scale_ptr + column, inside)
        tl.store(out_ptr + at, slope * tl.load(incoming_ptr + at, inside), inside)
    class ScaledSquare(torch.autograd.Function):
        @staticmethod
        def forward(context, x, scale):
            context.save_for_backward(x, scale)
            return x * x * scale
        @staticmethod
        def backward(context, incoming):
            (x, scale), incoming = context.saved_tensors, incoming.contiguous()
            of_scale, of_x = (x * x * incoming).sum(0), torch.empty_like(x)
            input_gradient[(len(x),)](x, scale, incoming, of_x)
            return of_x, of_scale
"""
LAST_ROW_LOST = """
    class LastRowLost(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, g: torch.cat([g[:-1], 0 * g[-1:]]))
"""
SUMS_IN_PARTS = """
    class Add(torch.autograd.Function):
        forward = staticmethod(lambda _, x, bias: x + bias)
        backward = staticmethod(lambda _, g: (g, sum(g.reshape(32, -1, 200).sum(1))))
"""
PAIR = "torch.randn(256, 256), torch.randn(256, 256)"
LINEAR = "self.linear = nn.Linear(200, 96)"
NAMED_INPUTS = """
import torch
BACKWARD = ["x"]
def make_inputs():
    return torch.randn(64, 200), torch.randn(64, 200)
def reference(x, fixed):
    return x * fixed
"""


def case(name, task, source, status, *says, dtype="task", **fields):
    options = {"backward": True, "dtype": dtype}
    return Case(name, task, source, status, says, options=options, for_peers=False, **fields)


def itself(name, forward, draw, declarations="", **fields):
    task = declarations + problem(forward, draw, arguments="x, y")
    return case(name, task, kernel(forward, arguments="x, y"), "passed", **fields)


def edited(name, old, new, status, *says, **options):
    assert old in FUNCTION
    source = kernel("ScaledSquare.apply(x, self.scale)", SCALE, top=FUNCTION.replace(old, new))
    return case(name, SCALED_SQUARE, source, status, *says, **options)


POOLED = problem("nn.functional.max_pool1d(x, 4)", "torch.randn(64, 200)")
POOL = """
    class Pool(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            windows = x.view(64, 50, 4)
            context.at = (windows == windows.amax(2, True)).to(x.dtype)
            return windows.amax(2)
        backward = staticmethod(lambda context, g: (g[..., None] * {}).reshape(64, 200))
"""

CASES = [
    edited("a Triton backward", "", "", "passed", never_warns="no_custom_kernel", timed=True),
    edited(
        "an incoming gradient overwritten", "torch.empty_like(x)", "incoming", "passed", timed=True
    ),
    edited(
        "an incoming gradient taken to be contiguous",
        "incoming.contiguous()",
        "incoming",
        "incorrect",
        "strided gradients",
        ".contiguous()",
    ),
    edited(
        "an incoming gradient whose elements are taken to be distinct",
        "incoming.contiguous()",
        "incoming.contiguous() if all(incoming.stride()) else incoming",
        "incorrect",
        "expanded gradients",
    ),
    case(
        "a bias gradient summed in bfloat16",
        problem("x + self.scale", "torch.randn(8, 512, 200)", SCALE),
        kernel("Add.apply(x, self.scale)", SCALE, top=SUMS_IN_PARTS),
        "passed",
        dtype="bf16",
    ),
    case(
        "another slope at a kink",
        problem("nn.functional.leaky_relu(x, 0.1)", "torch.randn(64, 200)"),
        kernel("torch.where(x >= 0, x, 0.1 * x)"),
        "passed",
    ),
    edited(
        "a wrong input gradient",
        "slope = 2 *",
        "slope =",
        "incorrect",
        "gradient of input 0",
        "0.5 times",
    ),
    edited("a wrong parameter gradient", ".sum(0)", ".mean(0)", "incorrect", "gradient of scale"),
    edited(
        "an incoming gradient taken to be ones",
        "x * x * incoming",
        "x * x",
        "incorrect",
        "gradient of scale",
    ),
    edited(
        "no parameter gradient",
        "of_x, of_scale\n",
        "of_x, None\n",
        "incorrect",
        "gradient of scale is missing",
    ),
    case(
        "no backward at all",
        SCALED_SQUARE,
        kernel("(x * x * self.scale).detach()", SCALE),
        "incorrect",
        "is missing",
        "torch.autograd.Function",
    ),
    case(
        "gradients of parameters under other names",
        LAYER_NORM,
        kernel("self.mine(x)", NORM.replace("norm", "mine")),
        "passed",
        never_warns="weights_unmatched",
    ),
    case(
        "gradients of transposed weights",
        problem("self.linear(x)", layers=LINEAR),
        kernel(
            "x @ self.weight + self.bias",
            """
            plain = nn.Linear(200, 96)
            self.weight, self.bias = nn.Parameter(plain.weight.T.contiguous()), plain.bias
            """,
        ),
        "passed",
        never_warns="weights_unmatched",
    ),
    case(
        "a transposed weight whose gradient is not transposed",
        problem("self.linear(x)", layers=SQUARE_LINEAR),
        kernel(
            "x @ self.weight + self.bias",
            f"""
            {SQUARE_LINEAR}
            self.weight, self.bias = nn.Parameter(self.linear.weight.T.clone()), self.linear.bias
            self.weight.register_hook(lambda gradient: gradient.T)
            del self.linear
            """,
        ),
        "incorrect",
        "gradient of linear.weight",
    ),
    *(
        case(
            f"a weight and its bias joined, with {factor} times their gradient",
            problem("self.linear(x)", layers=LINEAR),
            kernel(
                "x @ self.both[:, 1:].T + self.both[:, 0]",
                f"""
                plain = nn.Linear(200, 96)
                self.both = nn.Parameter(torch.cat([plain.bias[:, None], plain.weight], 1))
                self.both.register_hook(lambda gradient: gradient * {factor})
                """,
            ),
            status,
            never_warns="weights_unmatched" if status == "passed" else "",
        )
        for factor, status in ((1, "passed"), (2, "incorrect"))
    ),
    case(
        "gradients of weights that were scaled",
        problem("self.linear(x)", layers=LINEAR),
        kernel(
            "x @ self.weight.T / 2 + self.bias",
            """
            plain = nn.Linear(200, 96)
            self.weight, self.bias = nn.Parameter(plain.weight * 2), plain.bias
            """,
        ),
        "passed",
        warns="weights_unmatched",
    ),
    case(
        "a gradient that is zero but for rounding",
        problem(
            "nn.functional.batch_norm(self.linear(x), None, None, training=True)", layers=LINEAR
        ),
        kernel(
            "y = self.linear(x)\nreturn (y - y.mean(0)) * (y.var(0, correction=0) + 1e-5).rsqrt()",
            LINEAR,
        ),
        "passed",
    ),
    case(
        "gradients of equal weights, renamed and reordered",
        problem("self.norm(x) + self.other(x * x)", layers=TWO_NORMS),
        kernel(
            "self.b(x) + self.a(x * x)", "self.a, self.b = nn.LayerNorm(200), nn.LayerNorm(200)"
        ),
        "passed",
    ),
    case(
        "gradients of equal weights under their own names",
        problem("self.norm(x) + self.other(x * x)", layers=TWO_NORMS),
        kernel("self.other(x * x) + self.norm(x)", TWO_NORMS),
        "passed",
        never_warns="weights_unmatched",
    ),
    case(
        "near ties in bfloat16",
        problem("(x + y).max(1).values", PAIR, arguments="x, y"),
        kernel("(x.float() + y).max(1).values.to(x.dtype)", arguments="x, y"),
        "passed",
        dtype="bf16",
    ),
    case(
        "a lost row among the kinks of a ReLU in bfloat16",
        problem("(x + y).relu()", PAIR, arguments="x, y"),
        kernel("(LastRowLost.apply(x) + y).relu()", arguments="x, y", top=LAST_ROW_LOST),
        "incorrect",
        "tail of dimension 0",
        dtype="bf16",
    ),
    itself("a residual updated in place", "y.add_(x).sin()", PAIR, "INPLACE = ['y']\n", timed=True),
    itself(
        "an output whose shape depends on the data",
        "x[:, : int(y.max())] * 2",
        "torch.randn(8, 40), torch.randint(1, 33, (64,))",
        timed=True,
    ),
    itself(
        "an argument that autograd refuses",
        "nn.functional.cross_entropy(x, x.argmin(1), weight=y, reduction='none')",
        "torch.randn(64, 20), torch.rand(20)",
    ),
    case(
        "no gradient where it is zero",
        problem("x * y.sign()", PAIR, arguments="x, y"),
        kernel("x * y.detach().sign()", arguments="x, y"),
        "passed",
    ),
    Case(
        "gradients only for the inputs that the task names",
        NAMED_INPUTS,
        "def kernel_function(x, fixed):\n    return x * fixed.detach()\n",
        "passed",
    ),
    case(
        "nothing to differentiate",
        problem("x.argmax(1)"),
        kernel("x.argmax(1)"),
        "bad_task",
        "backward",
    ),
    *(
        case(name, POOLED, kernel("Pool.apply(x)", top=POOL.format(share)), status, dtype=dtype)
        for dtype in ("fp32", "bf16")
        for name, share, status in [
            (f"a gradient for each of tied maxima, {dtype}", "context.at", "incorrect"),
            (f"one shared among them, {dtype}", "context.at / context.at.sum(2, True)", "passed"),
        ]
    ),
    case(
        "fused attention in bfloat16, against float32 throughout",
        problem(
            "((x.float() @ y.float().mT / 8).softmax(-1) @ y.float()).to(x.dtype)",
            "torch.randn(1, 2, 64, 64), torch.randn(1, 2, 1024, 64)",
            arguments="x, y",
        ),
        kernel("nn.functional.scaled_dot_product_attention(x, y, y)", arguments="x, y"),
        "passed",
        dtype="bf16",
    ),
]
