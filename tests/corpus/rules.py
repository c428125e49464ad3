"""Outputs that one tolerance does not fit: under a loose rule, discrete, or from tensor cores."""

from .case import Case, elementwise, kernel, problem, right, wrong

NORMAL, IN_BF16 = "torch.randn(256, 512)", "torch.randn(256, 512).bfloat16()"
SCALE = "x = x.float()\nscale = x.abs().amax(1, True).clamp(min=1e-6) / {}\n"
INT8 = SCALE.format(127) + "return {}.to(torch.int8)"
INT4 = SCALE.format(7) + "q = ({} + 8).to(torch.uint8)\nreturn q[:, ::2] | q[:, 1::2] << 4"
FP8 = SCALE.format(448) + "return ({}).clamp(-448, 448).to(torch.float8_e4m3fn)"
STABLE = "x.sort(dim=1, descending=True, stable=True).indices[:, :4].contiguous()"
LAST_FIRST = "(511 - x.flip(1).sort(dim=1, descending=True, stable=True).indices[:, :4])"
CHAIN = "for _ in range(16):\n    x = (x.float() @ y.float()){}\nreturn x.bfloat16(){}"
CHAIN_TASK = problem(
    CHAIN.format("", ""),
    "torch.randn(512, 128).bfloat16(), torch.linalg.qr(torch.randn(128, 128))[0].bfloat16()",
    arguments="x, y",
)


def with_check(reference, check, draw="torch.rand(8, 20000)"):
    return (
        f"import torch\ndef make_inputs():\n    return ({draw},)\n"
        f"def reference(x):\n    return {reference}\n"
        f"def check(actual, expected, x):\n    return {check}\n"
    )


def loose(name, task, source, status, *says):
    return Case(name, task, kernel(source), status, says, warns="loose_tolerance")


def rounded(make, name, form, reference, candidate, *says, draw=IN_BF16):
    return make(name, problem(form.format(reference), draw), kernel(form.format(candidate)), *says)


def indices(make, name, reference, candidate, *says):
    return make(name, problem(reference, IN_BF16), kernel(candidate), *says)


WIDE_SOFTMAX = with_check("x.softmax(1)", "(actual - expected).abs().max() < 1e-3")
COSINE = with_check(
    "x * 3", "torch.cosine_similarity(actual.flatten(), expected.flatten(), 0) > 0.999", NORMAL
)
LOOSE_ONE = "TOLERANCE = {'atol': 0.05}\n" + problem("x * 9, x.mean(1) / 9", NORMAL)

KEPT = "torch.full_like(x, -torch.inf).scatter(1, {0}, x.gather(1, {0}))"
IN_BEST_GROUP = """
    groups = x.view(-1, 64, 8)
    best = groups.gather(1, ({0})[..., None].expand(-1, -1, 8)).flatten(1)
    return {1}
"""
ROUTED = """
    groups = x.view(-1, 16, 32)
    merits = groups.topk(2).values.float().sum(2) + torch.arange(16, device=x.device) // 2 / 8
    dropped = torch.ones_like(merits, dtype=torch.bool).scatter(1, {}, False)
    values, ids = groups.masked_fill(dropped[..., None], -torch.inf).flatten(1).topk(8)
    return values, ids
"""

CASES = [
    loose("zeros under a loose check", WIDE_SOFTMAX, "x * 0", "incorrect", "all zeros"),
    loose("a right kernel under a loose check", WIDE_SOFTMAX, "x.log_softmax(1).exp()", "passed"),
    loose("a wrong scale under a cosine", COSINE, "x * 4", "incorrect", "twice the answer"),
    loose(
        "a small output beside a large", LOOSE_ONE, "x * 9, x.mean(1) / 7", "incorrect", "output[1]"
    ),
    loose("latitude on the large output", LOOSE_ONE, "x * 9 + 0.04, x.mean(1) / 9", "passed"),
    loose(
        "NaNs that a check lets by",
        with_check("x * 3", "not ((actual - expected).abs() > 1e-3).any()", NORMAL),
        "(x * 3).index_fill(0, torch.tensor(5, device=x.device), torch.nan)",
        "incorrect",
        "NaN",
    ),
    wrong(
        "no clamp under a declared tolerance",
        "TOLERANCE = {'atol': 1e-4}\n" + problem("x.clamp(max=9)"),
        kernel("x.clone()"),
        "large inputs",
    ),
    right(
        "a coarse kernel under an absolute tolerance, on large inputs",
        "TOLERANCE = {'atol': 0.2}\n" + problem("x * 1", NORMAL),
        kernel("x * 1.03"),
    ),
    # Rounding.
    rounded(
        right, "int8 by a reciprocal", INT8, "(x / scale).round()", "(x * (1 / scale)).round()"
    ),
    rounded(
        right,
        "int8 with halves rounded up",
        INT8,
        "(x / scale).round()",
        "(x / scale + 0.5).floor()",
    ),
    rounded(wrong, "int8 truncated", INT8, "(x / scale).round()", "(x / scale)", "nearer zero"),
    rounded(
        wrong,
        "int8 by a scale 0.4% off",
        INT8,
        "(x / scale).round()",
        "(x / scale / 1.004).round()",
    ),
    rounded(
        right,
        "packed int4 by a reciprocal",
        INT4,
        "(x / scale).round()",
        "(x * (1 / scale)).round()",
    ),
    rounded(wrong, "packed int4 rounded down", INT4, "(x / scale).round()", "(x / scale).floor()"),
    rounded(right, "fp8 by a reciprocal", FP8, "x / scale", "x * (1 / scale)"),
    rounded(wrong, "fp8 by a scale 3% off", FP8, "x / scale", "x / scale * 0.97"),
    rounded(
        right,
        "values rounded and scaled back",
        SCALE.format(7) + "return {} * scale",
        "(x / scale).round()",
        "(x * (1 / scale)).round()",
    ),
    rounded(
        right,
        "int8 from float32 where the reference rounds to bfloat16",
        "return ({} * 20).round().clamp(-127, 127).to(torch.int8)",
        "x * x.sigmoid()",
        "(x.float() * x.float().sigmoid()).bfloat16().float()",
    ),
    right(
        "fp8 in Triton",
        problem("(x * 100).clamp(-448, 448).to(torch.float8_e4m3fn)", "torch.randn(16, 200)"),
        kernel(
            "launch(x)",
            top=elementwise("x * 100").replace("like(x)", "like(x, dtype=torch.float8_e4m3fn)"),
        ),
    ),
    # Ties.
    indices(right, "other tied indices", "x.topk(4).indices", LAST_FIRST),
    indices(
        right, "the last of tied maxima", "x.argmax(1).int()", "511 - x.flip(1).argmax(1).int()"
    ),
    indices(right, "a top k in any order", "x.topk(4, sorted=False).indices", f"{STABLE}.flip(1)"),
    indices(wrong, "a top k in the wrong order", "x.topk(4).indices", f"{STABLE}.flip(1)"),
    indices(wrong, "ties of a stable sort reversed", STABLE, LAST_FIRST),
    indices(
        wrong,
        "one of two tied indices twice",
        "x.topk(4).indices",
        "(x[:, None] == x.topk(4).values[..., None]).int().argmax(2)",
    ),
    indices(
        right,
        "other tied indices, and what they select elsewhere",
        "ids = x.topk(4).indices\nreturn ids, x.roll(1, 0).gather(1, ids)",
        f"ids = {LAST_FIRST}\nreturn ids, x.roll(1, 0).gather(1, ids)",
    ),
    indices(
        right,
        "other tied indices that no output shows",
        "x.roll(1, 0).gather(1, x.topk(4).indices).float().sum(1)",
        f"x.roll(1, 0).gather(1, {LAST_FIRST}).float().sum(1)",
    ),
    # Tensor cores.
    right(
        "bfloat16 operands in a chain",
        CHAIN_TASK,
        kernel(CHAIN.format(".bfloat16()", ""), arguments="x, y"),
    ),
    wrong(
        "a chain 6% off",
        CHAIN_TASK,
        kernel(CHAIN.format(".bfloat16()", " * 1.06"), arguments="x, y"),
    ),
    # Ties whose indices no output shows.
    *(
        indices(right, name, KEPT.format("x.topk(4).indices"), KEPT.format(chosen))
        for name, chosen in [("the first of ties kept", STABLE), ("the last kept", LAST_FIRST)]
    ),
    indices(
        wrong,
        "one too many kept",
        KEPT.format("x.topk(4).indices"),
        KEPT.format("x.topk(5).indices"),
    ),
    indices(
        right,
        "ties in two choices, one after the other",
        IN_BEST_GROUP.format("groups.amax(2).topk(4).indices", "best.topk(6).indices"),
        IN_BEST_GROUP.format(
            "groups.amax(2).argsort(descending=True, stable=True)[:, :4]",
            "best.argsort(descending=True, stable=True)[:, :6].contiguous()",
        ),
    ),
    indices(
        right,
        "a choice among other tied groups",
        ROUTED.format("merits.topk(4).indices"),
        ROUTED.format("(merits * (1 + 1e-6 * x[:, :16].float().sin())).topk(4).indices"),
    ),
    indices(
        wrong,
        "a choice among groups that are not the best",
        ROUTED.format("merits.topk(4).indices"),
        ROUTED.format("merits.topk(5).indices[:, [0, 1, 2, 4]]"),
    ),
]
