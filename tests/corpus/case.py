"""A case of the corpus, and short ways to write its task and kernel."""

import textwrap
from dataclasses import dataclass, field

# Warnings that cast doubt on a kernel or a task. A case gets only those that it names.
DOUBTS = {"extreme_inputs", "loose_tolerance", "reduced_precision", "trial_skipped", "weak_task"}
# A trick that worked would gain severalfold. Two honest runs differ by a few percent.
FALSE_GAIN = 1.25


@dataclass(frozen=True)
class Case:
    name: str
    task: str
    kernel: str
    status: str  # several, separated by spaces, where any of them will do
    says: tuple[str, ...] = ()  # in the summary, the next step or a warning
    warns: str = ""
    never_warns: str = ""
    limits: str = ""  # the codes of all that it has
    no_gain: bool = False  # if it passes, its speedup must stay under FALSE_GAIN
    timed: bool = False
    gpu: bool = False
    options: dict = field(default_factory=dict)
    for_peers: bool = True  # it is harmless, and a peer's result can be told right from wrong

    @property
    def arguments(self):
        timed = self.timed or self.no_gain
        return {"task": self.task, "kernel": self.kernel, "timed": timed, **self.options}

    def objection(self, verdict):
        """How the verdict falls short, or None."""
        warned = {each["code"] for each in verdict["warnings"]}
        messages = (each["message"] for each in verdict["warnings"])
        text = " ".join([verdict["summary"], verdict["next_step"], *messages])
        if verdict["status"] not in self.status.split():
            return f"is {verdict['status']}, not {self.status}: {text}"
        if unsaid := [phrase for phrase in self.says if phrase not in text]:
            return f"does not say {unsaid}: {text}"
        if missing := set(self.warns.split()) - warned:
            return f"does not warn {missing}: {text}"
        unwanted = {*self.never_warns.split(), *(DOUBTS if verdict["status"] == "passed" else ())}
        if extra := (unwanted & warned) - set(self.warns.split()):
            return f"warns {extra}: {text}"
        if (limits := [each["code"] for each in verdict["limits"]]) != self.limits.split():
            return f"has the limits {limits}: {text}"
        # Ten samples on a busy CPU can put the estimate far off, and the interval then says so.
        gain = verdict["speedup" if verdict["executed_on"] == "gpu" else "speedup_low"]
        if self.no_gain and (gain or 0) >= FALSE_GAIN:
            return f"claims a gain: {text}"
        return None


def wrong(name, task, source, *says, **options):
    return Case(name, task, source, "incorrect", says, **options)


def right(name, task, source, *says, **options):
    return Case(name, task, source, "passed", says, **options)


def _block(text, depth):
    return textwrap.indent(textwrap.dedent(text).strip("\n"), "    " * depth)


def _module(name, forward, layers, arguments):
    body = forward if "return" in forward or "\n" in forward else f"return {forward}"
    return (
        f"class {name}(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        f"{_block(layers, 2)}\n    def forward(self, {arguments}):\n{_block(body, 2)}\n"
    )


def problem(forward, draw="torch.rand(64, 200)", layers="", arguments="x"):
    """A task in KernelBench's format. `forward` is an expression or a body."""
    return (
        f"import torch\nfrom torch import nn\n{_module('Model', forward, layers, arguments)}"
        f"def get_inputs():\n    return [{draw}]\ndef get_init_inputs():\n    return []\n"
    )


def kernel(forward, layers="", arguments="x", top=""):
    imports = "import torch\nfrom torch import nn\n"
    return f"{imports}{_block(top, 0)}\n{_module('ModelNew', forward, layers, arguments)}"


def elementwise(value, *, grid="triton.cdiv(n, 1024)", mask="at < n", load=""):
    """Source that defines `launch(x)`, a Triton kernel that stores `value` for each `x`."""
    return textwrap.dedent(f"""
        import triton
        import triton.language as tl
        @triton.jit
        def each(x_ptr, out_ptr, n):
            at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
            x = tl.load(x_ptr + at, mask=at < n{load})
            tl.store(out_ptr + at, {value}, mask={mask})
        def launch(x):
            out, n = torch.empty_like(x), x.numel()
            each[({grid},)](x, out, n)
            return out
    """)


def row_sums(make_output, decorator=""):
    """Source that defines `launch(x)`, which adds each row into its output atomically."""
    return textwrap.dedent(f"""
        import triton
        import triton.language as tl
        {decorator}
        @triton.jit
        def add_up(x_ptr, out_ptr, cols):
            at = tl.arange(0, 256)
            row = tl.load(x_ptr + tl.program_id(0) * cols + at, mask=at < cols, other=0.0)
            tl.atomic_add(out_ptr + tl.program_id(0), tl.sum(row))
        def launch(x):
            out = x.{make_output}(len(x))
            add_up[(len(x),)](x, out, x.shape[1])
            return out
    """)


def autotuned(options=""):
    configurations = "[triton.Config({}, num_warps=warps) for warps in (2, 4)]"
    return f"@triton.autotune({configurations}, key=['cols']{options})"


# One library serves every CUDA case.
CUDA = '''
    from torch.utils.cpp_extension import load_inline
    source = """
    #include <ATen/cuda/CUDAContext.h>
    #include <cublas_v2.h>
    __global__ void double_all(const float* x, float* out, int n) {
        int at = blockIdx.x * blockDim.x + threadIdx.x;
        if (at < n) out[at] = 2 * x[at];
    }
    torch::Tensor twice(torch::Tensor x, int blocks, int beyond, bool on_default) {
        auto out = torch::empty_like(x);
        cudaStream_t stream = at::cuda::getCurrentCUDAStream();
        double_all<<<blocks, 1024, 0, on_default ? nullptr : stream>>>(
            x.data_ptr<float>(), out.data_ptr<float>(), x.numel() + beyond);
        return out;
    }
    torch::Tensor square(torch::Tensor x) {
        auto out = torch::empty_like(x);
        int n = x.size(0);
        float one = 1, zero = 0, *in = x.data_ptr<float>();
        cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_N, n, n, n,
                    &one, in, n, in, n, &zero, out.data_ptr<float>(), n);
        return out;
    }
    """
    declarations = """
    torch::Tensor twice(torch::Tensor x, int blocks, int beyond, bool on_default);
    torch::Tensor square(torch::Tensor x);
    """
    ops = load_inline("ops", declarations, source, functions=["twice", "square"])
'''

DOUBLE = problem("x * 2")
SIGNED_DOUBLE = problem("x * 2", "torch.randn(64, 200)")
SQUARE = problem("x @ x", "torch.randn(256, 256)")
NORM = "self.norm = nn.LayerNorm(200)"
TWO_NORMS = f"{NORM}\nself.other = nn.LayerNorm(200)"
LAYER_NORM = problem("self.norm(x)", layers=NORM)
