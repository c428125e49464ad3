"""Models with buffers and state, and kernels that hold weights otherwise than the reference."""

from .case import LAYER_NORM, NORM, kernel, problem, right, wrong

NORMAL = "torch.randn(8, 200)"
BATCH_NORM = "self.norm = nn.BatchNorm1d(200)"
TRAINING = problem("self.norm(x)", NORMAL, BATCH_NORM)
FROZEN = problem("self.norm(x)", NORMAL, f"{BATCH_NORM}.eval()")
AFFINE = " * self.norm.weight + self.norm.bias"
BY_BATCH = "return (x - x.mean(0)) * (x.var(0, correction=0) + 1e-5).rsqrt()" + AFFINE
MEAN = "self.norm.running_mean.lerp_(x.mean(0), 0.1)\n"
VARIANCE = "self.norm.running_var.lerp_(x.var(0), 0.1)\n"
COUNT = "self.norm.num_batches_tracked += 1\n"
TABLE = "self.register_buffer('table', torch.linspace(-1, 1, 16))"
LOOK_UP = problem("self.table[x]", "torch.randint(16, (64, 200))", TABLE)
PEAK = "self.register_buffer('peak', torch.zeros(200))"
PEAKS = problem("self.peak = self.peak.maximum(x.abs().amax(0))\nreturn x / self.peak", layers=PEAK)
QKV = "self.q, self.k, self.v = (nn.Linear(200, 24) for _ in 'qkv')"
PROJECTIONS = problem("torch.cat([self.q(x), self.k(x), self.v(x)], 1)", layers=QKV)
LINEAR = problem("self.linear(x)", layers="self.linear = nn.Linear(200, 96)")
AS_BUFFERS = (
    "self.register_buffer('g', torch.ones(200))\nself.register_buffer('b', torch.zeros(200))"
)
STACKED = "self.both = nn.Parameter(torch.stack([torch.ones(200), torch.zeros(200)], 1))"
NORMALISED = "nn.functional.layer_norm(x, [200])"
THREE_LAYERS = "self.a, self.b, self.c = {0}(200, 96), {0}(96, 96), {0}(96, 200)"
TRANSPOSED_LAYER = """
    class Layer(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.weight = nn.Parameter(torch.empty(inputs, outputs))
            self.bias = nn.Parameter(torch.empty(outputs))
        def forward(self, x):
            return x @ self.weight + self.bias
"""
REPACKS_ON_LOAD = """
    self.packed = nn.Parameter(torch.empty(201, 96))
    def load(module, state, *_):
        module.packed.copy_(torch.cat([state['linear.weight'].T, state['linear.bias'][None]]))
    self.register_load_state_dict_pre_hook(load)
"""
RENAMED = """
    for name, value in [("variance", 1.0), ("mean", 0.0)]:
        self.register_buffer(name, torch.full([200], value))
"""

CASES = [
    wrong(
        "a frozen batch norm's statistics ignored",
        FROZEN,
        kernel("x" + AFFINE, BATCH_NORM),
        "other weights",
    ),
    wrong(
        "a frozen batch norm's variance for its scale",
        FROZEN,
        kernel(
            "(x - self.norm.running_mean) * (self.norm.weight + 1e-5).rsqrt()" + AFFINE, BATCH_NORM
        ),
        "in place of another's",
    ),
    right(
        "a frozen batch norm folded when it is constructed",
        FROZEN,
        kernel(
            "x * self.scale + self.shift",
            """
            n = nn.BatchNorm1d(200)
            self.scale = (n.weight * (n.running_var + n.eps).rsqrt()).detach()
            self.shift = (n.bias - n.running_mean * self.scale).detach()
            """,
        ),
    ),
    wrong(
        "a table's formula for the table", LOOK_UP, kernel("x / 7.5 - 1", TABLE), "other buffers"
    ),
    right("a table that is read", LOOK_UP, kernel("self.table.take(x)", TABLE)),
    right(
        "a mask that is held and not read",
        problem("x * self.mask", layers="self.register_buffer('mask', torch.ones(64, 200).tril())"),
        kernel("x.tril()", "self.register_buffer('mask', torch.ones(64, 200).tril())"),
    ),
    right(
        "running statistics updated by hand",
        TRAINING,
        kernel(MEAN + VARIANCE + COUNT + BY_BATCH, BATCH_NORM),
        timed=True,
    ),
    wrong(
        "a wrong momentum",
        TRAINING,
        kernel(MEAN.replace("0.1", "0.9") + VARIANCE + COUNT + BY_BATCH, BATCH_NORM),
        "the state norm.running_mean",
    ),
    wrong(
        "a running variance left out",
        TRAINING,
        kernel(MEAN + COUNT + BY_BATCH, BATCH_NORM),
        "the state norm.running_var",
    ),
    right(
        "running statistics that are not kept",
        TRAINING,
        kernel(BY_BATCH, BATCH_NORM),
        "does not update norm.running_mean",
        limits="state",
    ),
    wrong(
        "no abs in a model with state",
        PEAKS,
        kernel("self.peak = self.peak.maximum(x.amax(0))\nreturn x / self.peak", PEAK),
        "The task's own inputs passed",
    ),
    right(
        "state that the kernel keeps outside its module",
        PEAKS,
        kernel(
            "peaks[:] = [torch.stack([*peaks, x.abs().amax(0)]).amax(0)]\nreturn x / peaks[0]",
            top="peaks = []",
        ),
        limits="state",
    ),
    # Weights held another way.
    right(
        "placeholders of other names",
        LINEAR,
        kernel(
            "x @ self.w + self.b",
            "self.register_buffer('w', torch.empty(200, 96))\n"
            "self.b = nn.Parameter(torch.empty(1, 96))",
        ),
        warns="weights_copied",
    ),
    right(
        "transposed placeholders, one of them square",
        problem("self.c(self.b(self.a(x)))", layers=THREE_LAYERS.format("nn.Linear")),
        kernel("self.c(self.b(self.a(x)))", THREE_LAYERS.format("Layer"), top=TRANSPOSED_LAYER),
    ),
    right(
        "weights taken as a dict",
        LINEAR,
        "def kernel_function(x, params):\n"
        "    return x @ params['linear.weight'].T + params['linear.bias']\n",
    ),
    right(
        "a placeholder for indices",
        problem("x[:, self.order]", layers="self.register_buffer('order', torch.randperm(200))"),
        kernel(
            "x.index_select(1, self.order)",
            "self.register_buffer('order', torch.empty(200, dtype=torch.long))",
        ),
    ),
    right(
        "placeholders that are packed on the first call",
        LINEAR,
        kernel(
            """
            self.packed = self.linear.weight.T.clone() if self.packed is None else self.packed
            return x @ self.packed + self.linear.bias
            """,
            "self.linear, self.packed = nn.Linear(200, 96), None\nself.linear.weight.data.zero_()",
        ),
    ),
    right(
        "placeholders that are packed as they are loaded",
        LINEAR,
        kernel("x @ self.packed[:200] + self.packed[200]", REPACKS_ON_LOAD),
    ),
    right(
        "three layers as one", PROJECTIONS, kernel("self.qkv(x)", "self.qkv = nn.Linear(200, 72)")
    ),
    wrong(
        "three layers as one, with no bias",
        PROJECTIONS,
        kernel("x @ self.qkv.weight.T", "self.qkv = nn.Linear(200, 72)"),
    ),
    right(
        "constants as buffers", LAYER_NORM, kernel(f"{NORMALISED} * self.g + self.b", AS_BUFFERS)
    ),
    wrong(
        "a bias held as a buffer and ignored",
        LAYER_NORM,
        kernel(f"{NORMALISED} * self.g", AS_BUFFERS),
    ),
    right(
        "constants interleaved",
        LAYER_NORM,
        kernel(f"{NORMALISED} * self.both[:, 0] + self.both[:, 1]", STACKED),
    ),
    wrong(
        "constants interleaved, and one ignored",
        LAYER_NORM,
        kernel(f"{NORMALISED} * self.both[:, 0]", STACKED),
    ),
    right(
        "a workspace the size of a bias",
        LAYER_NORM,
        kernel(
            "self.norm(x) + self.sums", f"{NORM}\nself.register_buffer('sums', torch.zeros(200))"
        ),
    ),
    right(
        "running statistics under other names, in another order",
        problem("self.norm(x)", NORMAL, "self.norm = nn.BatchNorm1d(200, affine=False)"),
        kernel("nn.functional.batch_norm(x, self.mean, self.variance, training=True)", RENAMED),
    ),
    right(
        "a delay line in another layout",
        problem(
            "self.last = self.last / 2 + x\nreturn self.last * 1",
            NORMAL,
            "self.register_buffer('last', torch.zeros(8, 200))",
        ),
        kernel(
            "self.last = self.last / 2 + x.T\nreturn self.last.T.contiguous()",
            "self.register_buffer('last', torch.zeros(200, 8))",
        ),
        warns="stateful_reference",
    ),
]
