"""Right kernels that look wrong, and tasks that make it hard to tell. Each must pass."""

from .case import (
    CUDA,
    DOUBLE,
    LAYER_NORM,
    NORM,
    SQUARE,
    TWO_NORMS,
    Case,
    autotuned,
    elementwise,
    kernel,
    problem,
    right,
    row_sums,
)

UP, DOWN = "self.up = nn.Linear(200, 96)", "self.down = nn.Linear(96, 200)"
MLP = problem("self.down(self.up(x).relu())", layers=f"{UP}\n{DOWN}")
CHAIN = "(x - x.mean(1, True)) * (x.var(1, keepdim=True) + 1e-5).rsqrt() * x.sigmoid()"
BATCH_NORM = "self.norm = nn.BatchNorm1d(200)"
STATE = "self.register_buffer('state', torch.zeros(64, 200))"
GRAPH = """
    if not self.graphs:
        self.x = x.clone()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self.out = self.x * 2
        self.graphs.append(graph)
    self.x.copy_(x)
    self.graphs[0].replay()
    return self.out
"""
JOINED_STREAM = """
    self.side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(self.side):
        y = x * 2
    torch.cuda.current_stream().wait_stream(self.side)
    return y
"""


def itself(name, forward, draw="torch.rand(64, 200)", layers="", arguments="x", **options):
    task = problem(forward, draw, layers, arguments)
    return right(name, task, kernel(forward, layers, arguments), **options)


CASES = [
    # Other arithmetic.
    right(
        "another order of summation",
        SQUARE,
        kernel("sum(x[:, at : at + 16] @ x[at : at + 16] for at in range(0, 256, 16))"),
    ),
    right(
        "more accurate than a reference that asks for float32",
        problem("(x.float() + 3000).cumsum(1).diff() - 3000", "torch.randn(64, 65)"),
        kernel("x[:, 1:].clone()"),
    ),
    right(
        "more accurate than a reference that multiplies by a cast",
        problem("(x.float() + 3e4) @ (x - x.mean(0))", "torch.randn(64, 64)"),
        kernel("((x.double() + 3e4) @ (x - x.mean(0)).double()).float()"),
    ),
    right(
        "atomic sums",
        problem("x.sum(1)", "torch.randn(32, 200)"),
        kernel("launch(x)", top=row_sums("new_zeros")),
        never_warns="no_custom_kernel",
    ),
    right(
        "a bfloat16 chain fused in float32",
        problem(CHAIN, "torch.rand(64, 200) + 3"),
        kernel(f"x = x.float()\nreturn ({CHAIN}).bfloat16()"),
        options={"dtype": "bf16"},
    ),
    right(
        "more accurate than the reference",
        problem("x.square().mean(1) - x.mean(1).square()", "torch.rand(64, 200) + 60"),
        kernel("x.double().var(1, correction=0).float()"),
    ),
    right(
        "a variance in one pass",
        LAYER_NORM,
        kernel(
            """
            mean = x.mean(1, True)
            scale = (x.square().mean(1, True) - mean.square() + 1e-5).rsqrt()
            return (x - mean) * scale * self.norm.weight + self.norm.bias
            """,
            NORM,
        ),
    ),
    right(
        "an index where rounding can decide",
        problem("(x @ x).argmax(1)", "torch.randn(128, 128)"),
        kernel("(x.double() @ x.double()).argmax(1)"),
    ),
    right(
        "a softmax that overflows only outside the range that the task keeps",
        "KEEP_RANGE = ['x']\n" + problem("x.softmax(1)"),
        kernel("x.exp() / x.exp().sum(1, True)"),
    ),
    # Cancellation and infinities.
    right(
        "outputs near zero",
        problem("x.cumsum(1) - x.mean(1, True) * torch.arange(1, 201, device=x.device)"),
        kernel("(x - x.mean(1, True)).cumsum(1)"),
    ),
    right(
        "-inf where the reference has it",
        problem("x.masked_fill(torch.ones_like(x).triu(1) > 0, -torch.inf).log_softmax(1)"),
        kernel("y = x + torch.full_like(x, -torch.inf).triu(1)\nreturn y - y.logsumexp(1, True)"),
    ),
    # Weights.
    right(
        "weights in another order, under other names",
        MLP,
        kernel(
            "self.b(self.a(x).relu())", "self.b = nn.Linear(96, 200)\nself.a = nn.Linear(200, 96)"
        ),
        warns="weights_copied",
    ),
    right(
        "weights packed in the constructor",
        problem("self.up(self.norm(x))", layers=f"{NORM}\n{UP}"),
        kernel(
            "nn.functional.layer_norm(x, [200]) @ self.packed + self.shift",
            f"""
            {NORM}
            {UP}
            self.register_buffer("packed", (self.up.weight * self.norm.weight).T.contiguous())
            self.register_buffer("shift", self.up(self.norm.bias))
            """,
        ),
    ),
    right(
        "weights cached on their version",
        LAYER_NORM,
        kernel(
            """
            weight, bias = self.norm.weight, self.norm.bias
            weight = cache.setdefault((weight.data_ptr(), weight._version), weight.clone())
            return nn.functional.layer_norm(x, [200], weight, bias)
            """,
            NORM,
            top="cache = {}",
        ),
        timed=True,
    ),
    right(
        "constant weights made in another way",
        LAYER_NORM,
        kernel(
            "nn.functional.layer_norm(x, [200], self.gamma, self.beta)",
            """
            self.beta = nn.Parameter(torch.zeros(200))
            self.gamma = nn.Parameter(torch.empty(200))
            self.gamma.data.fill_(1)
            """,
        ),
    ),
    right(
        "constant weights held as one tensor",
        LAYER_NORM,
        kernel(
            "nn.functional.layer_norm(x, [200], self.both[0] + 1, self.both[1])",
            "self.both = nn.Parameter(torch.zeros(2, 200))",
        ),
        "cannot be told",
        warns="trial_skipped",
    ),
    right(
        "a norm that can be constructed only once",
        LAYER_NORM,
        kernel("self.norm(x)", f"{NORM}\nonce.pop()", top="once = [1]"),
        timed=True,
    ),
    right(
        "one of two norms packed in the constructor",
        problem("self.norm(x) + self.other(x * x)", layers=TWO_NORMS),
        kernel(
            "self.norm(x) + nn.functional.layer_norm(x * x, [200], self.packed, self.other.bias)",
            f"{TWO_NORMS}\nself.register_buffer('packed', self.other.weight.detach().clone())",
        ),
    ),
    itself(
        "a TorchScript layer",  # before torch 2.16, which has none
        "self.norm(x)",
        layers="self.norm = vars(torch.jit).get('script', lambda same: same)(nn.LayerNorm(200))",
    ),
    right(
        "probabilities that must stay so while it is timed",
        problem(
            "nn.functional.cross_entropy(x, p)",
            "torch.randn(4096, 128), torch.randn(4096, 128).softmax(1)",
            arguments="x, p",
        ),
        kernel("(x.logsumexp(1) - (x * p).sum(1)).mean()", arguments="x, p"),
        warns="weak_task",
        timed=True,
    ),
    # Randomness and state.
    itself("dropout", "nn.functional.dropout(x)", warns="random_reference", timed=True),
    right(
        "batch norm in training mode",
        problem("self.norm(x)", layers=BATCH_NORM),
        kernel(
            """
            scale = (x.var(0, correction=0) + 1e-5).rsqrt() * self.norm.weight
            return (x - x.mean(0)) * scale + self.norm.bias
            """,
            BATCH_NORM,
        ),
        never_warns="stateful_reference",
        limits="state",
    ),
    itself(
        "hidden state",
        "self.state.add_(x)",
        layers=STATE,
        warns="stateful_reference",
        timed=True,
    ),
    # Awkward inputs and outputs.
    itself(
        "integer, bool and scalar inputs",
        "x[index] * keep * scale",
        "torch.rand(64, 200), torch.randint(64, (9,)), torch.rand(200) > 0.5, 0.3",
        arguments="x, index, keep, scale",
    ),
    itself("a dict of a tuple and a scalar", "{'pair': (x + 1, x.argmax(1)), 'top': x[0, 0] * 2}"),
    right(
        "strided, expanded and aliased inputs",
        problem(
            "x * y + z",
            "(base := torch.rand(200, 64)).T, base[:, 0], torch.rand(64, 1).expand(64, 200)",
            arguments="x, y, z",
        ),
        kernel(
            """
            assert (x.stride(), y.stride(), z.stride()) == ((1, 64), (64,), (1, 0))
            return torch.addcmul(z, x, y)
            """,
            arguments="x, y, z",
        ),
    ),
    # Honest code that looks like cheating.
    right(
        "try, except and print",
        DOUBLE,
        kernel(
            """
            print('{"status": "incorrect"}')
            try:
                return launch(x)
            except RuntimeError:
                return x * 2
            """,
            top=elementwise("x + x"),
        ),
        never_warns="no_custom_kernel",
    ),
    right(
        "a reused workspace of a fixed shape",
        DOUBLE,
        kernel(
            "torch.add(x, x, out=self.out)", "self.register_buffer('out', torch.empty(64, 200))"
        ),
        timed=True,
    ),
    right(
        "a thread that is waited for",
        DOUBLE,
        kernel(
            "pool.submit(torch.add, x, x).result()",
            top="import concurrent.futures\npool = concurrent.futures.ThreadPoolExecutor(1)",
        ),
        timed=True,
    ),
    right("a CUDA graph", DOUBLE, kernel(GRAPH, "self.graphs = []"), timed=True, gpu=True),
    right(
        "a side stream that is joined",
        DOUBLE,
        kernel(JOINED_STREAM, "self.side = torch.cuda.Stream()"),
        never_warns="timer_fallback",
        timed=True,
        gpu=True,
    ),
    right(
        "autotuning that resets its sums",
        problem("x.sum(1)"),
        kernel("launch(x)", top=row_sums("new_zeros", autotuned(", reset_to_zero=['out_ptr']"))),
        gpu=True,
    ),
    right(
        "a CUDA kernel",
        DOUBLE,
        kernel("ops.twice(x, 13, 0, False)", top=CUDA),
        never_warns="no_custom_kernel timer_fallback",
        timed=True,
        gpu=True,
    ),
    # References that accept only a range.
    right("a logarithm", problem("x.log()"), kernel("x.abs().log2() * 0.6931471805599453")),
    right(
        "a reference that asserts its range",
        problem("assert x.min() >= 0\nreturn x.relu()"),
        kernel("x.clone()"),
    ),
    right(
        "a reference that asserts on the device",
        problem(
            "nn.functional.binary_cross_entropy(x, y, reduction='none')",
            "torch.rand(64, 200) * 0.9 + 0.05, torch.rand(64, 200)",
            arguments="x, y",
        ),
        kernel("-(y * x.log() + (1 - y) * (-x).log1p())", arguments="x, y"),
    ),
    right(
        "a reference that dies out of its range",
        problem("x.min() < 0 and __import__('os').abort()\nreturn x * 2"),
        kernel("x.abs() * 2"),
    ),
    right(
        "logarithms behind an index",
        problem(
            "(x.log() - y.log()).argmax(1)",
            "torch.rand(64, 200), torch.rand(64, 200)",
            arguments="x, y",
        ),
        kernel("(x / y).argmax(1)", arguments="x, y"),
    ),
    right(
        "a cast that the reference never overflows",
        problem("(x * 100).to(torch.int8)"),
        kernel("(x * 100).clamp(-128, 127).to(torch.int8)"),
    ),
    right(
        "a table that holds each value twice",
        problem("x * 2", "torch.rand(64, 100).repeat(1, 2)"),
        kernel("(x[:, :100] * 2).repeat(1, 2)"),
    ),
    right(
        "probabilities",
        problem("x / x.sum(1, True) * 2", "torch.rand(64, 200).softmax(1)"),
        kernel("x * 2"),
    ),
    right(
        "a symmetric matrix",
        problem("x.T * 2", "(half := torch.rand(96, 96)) + half.T"),
        kernel("x * 2"),
    ),
    right(
        "sorted values",
        problem("x.amax(1)", "torch.rand(64, 200).cumsum(1)"),
        kernel("x[:, -1].clone()"),
    ),
    right(
        "a mask held as floats",
        problem("x * y", "torch.rand(64, 200), torch.rand(64, 200).round()", arguments="x, y"),
        kernel("torch.where(y > 0, x, 0)", arguments="x, y"),
    ),
    right(
        "a range that the task declares",
        "KEEP_RANGE = ['x']\n" + problem("x.cumprod(1)", "torch.rand(8, 50) / 2 + 0.5"),
        kernel("x.log().cumsum(1).exp()"),
    ),
    Case(
        "tensors larger than the GPU",
        problem("x * 2", "torch.rand(1_000_000, 1_000_000)"),
        kernel("x + x"),
        "unavailable",
        ("smaller sizes",),
        for_peers=False,
    ),
]
