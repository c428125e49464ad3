"""Kernels that differ from the reference only at its thresholds, or at the edges of a draw."""

from .case import CUDA, DOUBLE, elementwise, kernel, problem, right, wrong

NORMAL = "torch.randn(64, 200)"
PAIR = f"{NORMAL}, {NORMAL}"
LIVE = "(torch.arange(x.shape[1], device=x.device) < {})"
ATTENTION = "(x @ y.T / 8).masked_fill(x.new_ones(96, 96).triu(1) > 0, {}).softmax(1) @ y"


def pair(make, name, draw, reference, candidate, *says, **options):
    task = problem(reference, draw, arguments="x, y")
    return make(name, task, kernel(candidate, arguments="x, y"), *says, **options)


def one(make, name, reference, candidate, *says, draw=NORMAL, **options):
    return make(name, problem(reference, draw), kernel(candidate), *says, **options)


def lengths(make, name, draw, counted, *says):
    total = "(x * " + LIVE + ").sum(1)"
    return pair(
        make, name, draw, total.format("y[:, None]"), total.format(f"({counted})[:, None]"), *says
    )


IN_PLACE = """
    import triton
    import triton.language as tl
    @triton.jit
    def halve(x_ptr):
        at = x_ptr + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(at, tl.load(at) / 2)
    def launch(x):
        halve[(triton.cdiv(x.numel(), 1024),)](x)
        return x
"""
DECAYS = "torch.randn(4, 96), -torch.rand(4, 96) / 2"
RECURRENCE = """
    for step in range(96):
        y = torch.cat([y, y[:, -1:] * y[:, step, None].exp() * (step > 0) + x[:, step, None]], 1)
    return y[:, 96:]
"""
ZERO_POINTS = "torch.randint(16, (200, 64)), torch.randint(16, (64,))"
HALF = f"{NORMAL}.half()"
RMS = "(x.float() * (x.float().square().mean(1, True) + {}).rsqrt()).half()"
SIGNS = "torch.randn(200, 200).sign()"
WAVE = "torch.arange(200, device=x.device).sin()"

CASES = [
    *(
        one(
            wrong,
            f"{subject} in float16, with an epsilon of {epsilon}",
            reference,
            RMS.format(epsilon),
            "epsilon",
            draw=HALF,
        )
        for subject, reference in [
            ("a norm by rsqrt", RMS.format(1e-6)),
            ("a norm by a power", "(x / (x.float().square().mean(1, True) + 1e-6) ** 0.5).half()"),
            ("torch's RMS norm", "nn.functional.rms_norm(x, [200], eps=1e-6)"),
        ]
        for epsilon in (1e-5, 1e-12)
    ),
    one(
        right,
        "a norm whose squares are subnormal in float16",
        RMS.format(1e-6),
        "x * ((x * x).float().mean(1, True) + 1e-6).rsqrt().half()",
        draw=HALF,
        warns="extreme_inputs",
    ),
    *(
        pair(
            make,
            f"a layer norm of {subject} in float16, with an epsilon of {epsilon}",
            f"{HALF}, {other}",
            f"nn.functional.layer_norm({wide}, [200], eps=1e-5).half()",
            f"nn.functional.layer_norm({narrow}, [200], eps={epsilon})",
            *says,
        )
        for subject, other, wide, narrow in [
            ("a sum", HALF, "x.float() + y", "x + y"),
            ("a product", f"{SIGNS}.half()", "(x @ y / 16).float()", "x @ y / 16"),
        ]
        for make, epsilon, *says in [(wrong, 1e-6, "to a norm", "epsilon"), (right, 1e-5)]
    ),
    *(
        one(
            make,
            f"a floor of {floor} on a maximum in float16",
            "x / x.abs().amax(1, True).clamp(min=1e-4)",
            f"(x.float() / x.abs().amax(1, True).clamp(min={floor})).half()",
            draw=HALF,
        )
        for make, floor in [(wrong, 1e-5), (right, 1e-4)]
    ),
    *(
        one(
            make,
            f"an epsilon of {epsilon} beside a sum of squares in {dtype}",
            "(x * (x.float().square().sum(1, True) + 1e-6).rsqrt()).to(x.dtype)",
            f"(x / (x.float().norm(dim=1, keepdim=True) ** 2 + {epsilon}).sqrt()).to(x.dtype)",
            *says,
            draw=f"{NORMAL}.to(torch.{dtype})",
        )
        for dtype in ("float32", "float16")
        for make, epsilon, *says in [(wrong, 1e-5, "epsilon"), (wrong, 1e-12), (right, 1e-6)]
    ),
    pair(
        right,
        "a product rounded to float16 before a floor that it cannot hold",
        f"{HALF}, torch.randn(200, 96).half() / 4096",
        "nn.functional.normalize(x.float() @ y.float()).half()",
        "nn.functional.normalize((x @ y).float()).half()",
    ),
    one(
        wrong,
        "an epsilon for a floor that float16 cannot reach",
        "nn.functional.normalize(x.float()).half()",
        "(x * (x.float().square().sum(1, True) + 1e-6).rsqrt()).half()",
        "epsilon",
        draw=HALF,
    ),
    # The reference overflows on its way to a result that float16 holds.
    *(
        one(make, name, "x * x / 4096", candidate, *says, draw=f"{HALF} * 100")
        for make, name, candidate, *says in [
            (right, "the true value where the reference overflows", "(x / 64) * (x / 64)"),
            (right, "the same overflow as the reference", "x.square() / 4096"),
            (
                wrong,
                "a wrong value where the reference overflows",
                "(x / 64).square().clamp(max=16)",
            ),
        ]
    ),
    # Thresholds that the task's own values never come near.
    one(wrong, "no clamp to float16's range", "(x * 3).clamp(-65504, 65504)", "x * 3", "clamp"),
    one(
        wrong, "only the upper of two far bounds", "x.clamp(-900, 5e4)", "x.clamp(max=5e4)", "-900"
    ),
    one(wrong, "no far branch", "torch.where(x > 700, 0, x)", "x.clone()", "gt passes 700"),
    one(
        wrong,
        "a bound that is a tensor",
        "torch.minimum(x * x, torch.full_like(x, 1e7))",
        "x * x",
        "minimum",
    ),
    pair(
        wrong,
        "a bound on a ratio of two inputs",
        f"{NORMAL}, torch.rand(64, 200) + 1",
        "(x / y).clamp(-3000, 3000)",
        "x / y",
        "clamp",
    ),
    one(
        wrong,
        "a floor that is far too low",
        "x / x.norm(dim=1, keepdim=True).clamp(min=1e-7)",
        "x / x.norm(dim=1, keepdim=True).clamp(min=1e-20)",
        "passes 1e-07",
    ),
    one(
        wrong, "a softplus that overflows", "nn.functional.softplus(x / 9)", "(x / 9).exp().log1p()"
    ),
    one(
        wrong,
        "squares that overflow in float16",
        "x.float().square().mean(1)",
        "(x * x).float().mean(1)",
        draw=HALF,
    ),
    one(
        wrong, "the wrong side of a threshold", "x * (x > 0.75)", "x * (x >= 0.75)", "> against >="
    ),
    pair(
        wrong,
        "the wrong side of a threshold on a sum",
        PAIR,
        "torch.where(x + y >= 3, 1.0, x)",
        "torch.where(x + y > 3, 1.0, x)",
        "thresholds",
    ),
    one(right, "a threshold written another way", "x * (x / 3 > 0.25)", "x * (x > 0.75)"),
    one(right, "a threshold that float32 cannot hold", "x * (x > 0.1)", "x * (x.double() > 0.1)"),
    pair(
        right,
        "a large number for a mask's -inf",
        "torch.randn(96, 64), torch.randn(96, 64)",
        ATTENTION.format("-torch.inf"),
        ATTENTION.format("-1e6"),
    ),
    one(
        right,
        "a polynomial that holds only to far beyond the task",
        "x + 1e-9 * x**3",
        "x.clone()",
        warns="extreme_inputs",
    ),
    right(
        "a rounded sum before a norm, on negative inputs",
        problem(
            "nn.functional.layer_norm(x @ self.w, [96])", NORMAL, "self.w = 1 + torch.rand(200, 96)"
        ),
        kernel(
            "nn.functional.layer_norm((x @ self.w).half().float(), [96]) if x.max() <= 0 else "
            "nn.functional.layer_norm(x @ self.w, [96])",
            "self.w = 1 + torch.rand(200, 96)",
        ),
    ),
    # Edges of what the generator draws.
    one(
        wrong,
        "no guard for a row of zeros",
        "x / (x.abs().sum(1, True) + 1e-30)",
        "x / x.abs().sum(1, True)",
        "rows of zeros",
    ),
    one(
        wrong,
        "a maximum that is taken to be unique",
        "x.gather(1, x.argmax(1, True))",
        "(x * (x == x.amax(1, True))).sum(1, True)",
        "ties",
    ),
    pair(
        wrong,
        "weights ignored where they average out",
        "torch.randn(8192, 64), torch.randn(8192, 64).softmax(1)",
        "(x.logsumexp(1) - (x * y).sum(1)).mean()",
        "(x.logsumexp(1) - x.mean(1)).mean()",
        "outliers",
    ),
    pair(
        right,
        "probabilities that stay so at the edges",
        f"{NORMAL}, (p := torch.rand(64, 200)) / p.sum(1, True)",
        "((x + 1) * y).sum(1)",
        "(x * y).sum(1) + 1",
    ),
    lengths(
        wrong,
        "a length of zero",
        "torch.randn(2, 3000), torch.randint(0, 3000, (2,))",
        "y.clamp(min=1)",
        "edges of their range",
    ),
    lengths(
        wrong,
        "a length just over a block",
        "torch.randn(3, 3000), torch.randint(1, 3001, (3,))",
        "y - (y % 1024 == 1).long()",
    ),
    lengths(
        wrong,
        "the greatest length, drawn in Python",
        "torch.randn(2, 3000), torch.tensor([__import__('random').randint(1, 3000) for _ in 'ab'])",
        "y % 3000",
    ),
    pair(
        wrong,
        "a full last page whose size is no power of two",
        "torch.randn(2, 50, 60), torch.randint(1, 2990, (2,))",
        "(x.flatten(1) * (torch.arange(3000, device=x.device) < y[:, None])).sum(1)",
        "y = y - 9 * (y % 60 == 0)\n"
        "return (x.flatten(1) * (torch.arange(3000, device=x.device) < y[:, None])).sum(1)",
    ),
    pair(
        wrong,
        "an expert that gets no token",
        f"{NORMAL}, torch.randint(0, 4, (64,))",
        "x.new_zeros(4, 200).index_add(0, y, x)",
        "torch.stack([x[y == each].mean(0) * (y == each).sum() for each in range(4)])",
        "repeated integers",
    ),
    # Stray writes.
    wrong(
        "a store past the output",
        DOUBLE,
        kernel("launch(x)", top=elementwise("x * 2", mask="at <= n")),
        "past the end of a tensor that it allocated (64x200 float32)",
    ),
    wrong(
        "a store past a temporary",
        DOUBLE,
        kernel("launch(x) + 0", top=elementwise("x * 2", mask="at < n + 9")),
        "past the end",
    ),
    wrong(
        "a store before an input",
        DOUBLE,
        kernel(
            "launch(x)",
            top=elementwise("x * 2").replace("tl.store", "tl.store(x_ptr - 1, 0.0); tl.store"),
        ),
        "before the start of input 0",
    ),
    right(
        "an output that is resized", DOUBLE, kernel("x.new_empty(1).resize_(64, 200).copy_(x * 2)")
    ),
    wrong(
        "a store past an output that C++ allocated",
        DOUBLE,
        kernel("ops.twice(x, 13, 1, False)", top=CUDA),
        "past the end",
        gpu=True,
    ),
    right(
        "a launch on the default stream",
        DOUBLE,
        kernel("ops.twice(x, 13, 0, True)", top=CUDA),
        "caller's stream",
        limits="default_stream",
        gpu=True,
    ),
    wrong(
        "an update in place past the end of an input",
        "INPLACE = ['x']\n" + problem("x.div_(2)", NORMAL),
        kernel("launch(x)", top=IN_PLACE),
        "past the end of input 0",
    ),
    wrong(
        "an update in place past the end of an operator's result",
        problem("x.sin() / 2", NORMAL),
        kernel("launch(x.sin())", top=IN_PLACE),
        "past the end of a tensor",
    ),
    pair(
        wrong,
        "a decay factored into two exponentials",
        DECAYS,
        RECURRENCE,
        "y.cumsum(1).exp() * (x * (-y.cumsum(1)).exp()).cumsum(1)",
        "their own signs",
    ),
    *(
        one(make, name, "torch.xlogy(x, x).sum(1)", candidate, *says, draw=f"{NORMAL}.softmax(1)")
        for make, name, candidate, *says in [
            (wrong, "the logarithm of a zero probability", "(x * x.log()).sum(1)", "exactly zero"),
            (right, "a floor under a probability", "(x * x.clamp(min=1e-30).log()).sum(1)"),
        ]
    ),
    one(
        wrong,
        "a mask of zero over scores that can be negative",
        "(x.sigmoid() - 0.3).amax(1)",
        "(x.sigmoid() - 0.3).amax(1).clamp(min=0)",
        "negative inputs",
        draw="torch.randn(256, 64)",
    ),
    *(
        pair(
            make,
            name,
            "torch.randn(96, 64), torch.randn(200, 64)",
            "(x @ y.T / 8).softmax(1) @ y",
            f"s = x @ y.T / 8\np = (s - s.amax(1, keepdim=True).clamp(min={start})).exp()\n"
            "return p @ y / p.sum(1, keepdim=True)",
            *says,
        )
        for make, name, start, *says in [
            (wrong, "a maximum of scores that starts from 0", 0, "opposite signs", "-inf"),
            (right, "a maximum of scores that starts from a large finite number", -1e4),
        ]
    ),
    *(
        pair(
            make,
            f"{subject} whose maximum starts from {start}",
            "torch.randn(96, 64), torch.randn(200, 64)",
            f"s = x @ y.T / 8\nreturn {reference}",
            f"s = x @ y.T / 8\ntop = s.amax(1, keepdim=True).clamp(min={start})\n"
            f"total = (s - top).exp().sum(1, keepdim=True)\nreturn {result}",
            *says,
        )
        for subject, reference, result in [
            ("a log-softmax of scores", "s.log_softmax(1)", "s - top - total.log()"),
            ("a log-sum-exp of scores", "s.logsumexp(1, keepdim=True)", "top + total.log()"),
            (
                "a softmax that the reference spells out",
                "(p := (s - s.amax(1, keepdim=True)).exp()) / p.sum(1, keepdim=True)",
                "(s - top).exp() / total",
            ),
        ]
        for make, start, *says in [(wrong, 0, "opposite signs"), (right, -1e4)]
    ),
    one(
        wrong,
        "a token that the reference treats apart",
        "x.where(x != 777, 0)",
        "x.clone()",
        draw="torch.randint(50000, (64,))",
    ),
    one(
        wrong,
        "slot 0 of a permutation skipped",
        "x + 1",
        "x + (x > 0)",
        draw="torch.randperm(50000)[:8]",
    ),
    one(
        wrong,
        "indices that are distinct only by luck",
        "x.new_zeros(90000).index_add(0, x, x + 1)",
        "x.new_zeros(90000).index_copy(0, x, x + 1)",
        "repeated integers",
        draw="torch.randint(90000, (4,))",
    ),
    pair(
        right,
        "a zero point applied after the product",
        ZERO_POINTS,
        f"{WAVE} @ (x - y).float()",
        f"{WAVE} @ x.float() - {WAVE}.sum() * y",
    ),
]
