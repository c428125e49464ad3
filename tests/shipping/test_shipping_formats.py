"""Each format of task, and each language of kernel, ships."""

import json

import pytest
from shipped import ROW_SUM, ship, shipped, use
from support import ROOT, SLOW_ADD, code, expect, function, needs_nvcc

pytestmark = pytest.mark.slow

PROBLEM = code("""
    import torch.nn.functional as F
    from torch import nn
    batch, width = 4096, 1024
    class Model(nn.Module):
        def __init__(self, width, slope):
            super().__init__()
            self.linear, self.norm, self.slope = nn.Linear(width, 8), nn.BatchNorm1d(8), slope
        def forward(self, x):
            y = [self.linear(x) for _ in range(64)][0]
            return F.leaky_relu(self.norm(y), self.slope)
    def get_inputs():
        return [torch.randn(batch, width)]
    def get_init_inputs():
        return [width, 0.25]
""")
RENAMED = """
class ModelNew(nn.Module):
    def __init__(self, width, slope):
        super().__init__()
        self.dense, self.norm, self.slope = nn.Linear(width, 8), nn.BatchNorm1d(8), slope
        self.kept = None
    def forward(self, x):
        return F.leaky_relu(self.norm(x @ self.dense.weight.t() + self.dense.bias), self.slope)
"""
PLAIN = """
def kernel_function(x, linear_weight, linear_bias, norm_weight, norm_bias, running_mean,
                    running_var, slope):
    y = F.linear(x, linear_weight, linear_bias)
    y = F.batch_norm(y, running_mean, running_var, norm_weight, norm_bias, True)
    return F.leaky_relu(y, slope)
"""
SMALL = {"cases": ["batch=256,width=64"], "accept": ["large_mean"]}


@pytest.mark.parametrize("kernel", [RENAMED, PLAIN], ids=["a module", "a function"])
def test_a_kernelbench_problem_takes_its_weights_after_its_inputs(server, tmp_path, kernel):
    shipped(server, tmp_path, PROBLEM, kernel, **SMALL)
    use(
        tmp_path,
        """
        import copy
        from mine import mine
        from mine._reference.task import Model
        model = Model(64, 0.25).requires_grad_(False)
        for x, kernel in ((torch.randn(100, 64), True), (torch.randn(64, 100).t(), False)):
            state = copy.deepcopy(model).state_dict()
            weights = {name.replace(".", "_"): each for name, each in state.items()}
            is_by_kernel, result = by_kernel(mine, x, **weights)
            assert is_by_kernel == kernel
            assert_close(result, model(x), rtol=1e-3, atol=1e-3)
            assert_close([*weights.values()], [*model.state_dict().values()])
        """,
    )


@pytest.mark.parametrize("place", ["self.kept = None", "def forward(self, x):"])
def test_a_module_that_keeps_a_copy_of_its_weights_is_refused(server, tmp_path, place):
    keeps = "self.kept = self.kept or [self.dense.weight.detach().clone()]"
    kernel = RENAMED.replace(place, f"{place}\n        {keeps}")
    kernel = kernel.replace("self.dense.weight.t()", "self.kept[0].t()")
    verdict = ship(server, tmp_path, PROBLEM, kernel, **SMALL)
    assert (verdict["status"] != "passed", [*tmp_path.iterdir()]) == (True, []), verdict
    assert "weights that it keeps" in verdict["next_step"]


def test_a_function_that_knows_its_weights_by_identity_is_refused(server, tmp_path):
    keeps = """if kept[0] is not linear_weight:
        kept[:] = linear_weight, linear_weight.clone()
    y = F.linear(x, kept[1], linear_bias)"""
    kernel = "kept = [None]" + PLAIN.replace("y = F.linear(x, linear_weight, linear_bias)", keeps)
    expect(ship(server, tmp_path, PROBLEM, kernel, **SMALL), "incorrect", "weights that it keeps")


def test_a_projects_imports_stay_inside_the_package(server, tmp_path):
    files = {
        "1 task.py": f"import ops.sums\nfrom ops import sums as also\n{ROW_SUM}",
        "ops/__init__.py": "",
        "ops/sums.py": "from ops.axes import LAST\ndef total(x):\n    return x.sum(LAST)\n",
        "ops/axes.py": "LAST = -1\n",
        "fast-sum.py": "import json, ops.sums, reference  # é\n"
        "def run(x):\n    return ops.sums.total(x)\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    shipped(server, tmp_path / "out", tmp_path / "1 task.py", tmp_path / "fast-sum.py")
    use(
        tmp_path / "out",
        """
        from mine import mine
        same(mine, lambda x: x.sum(-1), torch.randn(64, 200), kernel=True)
        assert not {"ops", "reference"} & sys.modules.keys()
        """,
    )


def test_a_gpu_mode_kernel_may_spoil_its_input_but_its_package_does_not(server, tmp_path):
    files = {
        "task.yml": "files:\n- {name: reference.py, source: reference.py}\n"
        "- {name: task.py, source: task.py}\nbenchmarks:\n- {size: 50000, seed: 1}\n",
        "task.py": "FACTOR = 3\n",
        "reference.py": code("""
            from task import FACTOR
            def generate_input(size, seed):
                x = torch.randn(size, generator=torch.Generator().manual_seed(seed))
                return x, torch.empty(size)
            def ref_kernel(data):
                for _ in range(64):
                    data[1].copy_(data[0] * FACTOR)
                return data[1]
            def check_implementation(data, output):
                return torch.allclose(output, ref_kernel(data)), "too far off"
        """),
        "submission.py": "from task import FACTOR\n"
        "def custom_kernel(data):\n    return data[0].mul_(FACTOR)\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    shipped(server, tmp_path / "out", tmp_path)
    use(
        tmp_path / "out",
        """
        from mine import mine
        x, output = torch.ones(999), torch.zeros(999)
        assert by_kernel(mine, (x, output)) == (True, output)
        assert (x.sum(), output.sum()) == (999, 2997)
        """,
    )


def test_a_solution_that_fills_its_outputs_returns_them(server, tmp_path):
    matrix = {"shape": ["rows", "cols"], "dtype": "float32"}
    definition = {
        "name": "sums",
        "axes": {"rows": {"type": "var"}, "cols": {"type": "const", "value": 200}},
        "inputs": {"x": matrix},
        "outputs": {"total": {"shape": ["rows"], "dtype": "float32"}},
        "reference": "def run(x):\n    return [x.sum(1) for _ in range(100)][0]\n",
    }
    (tmp_path / "definition.json").write_text(json.dumps(definition))
    (tmp_path / "workload.jsonl").write_text(
        json.dumps({"uuid": "a", "axes": {"rows": 64}, "inputs": {}})
    )
    shipped(server, tmp_path / "out", tmp_path, function("torch.sum(x, 1, out=total)", "x, total"))
    use(
        tmp_path / "out",
        "from mine import mine\nsame(mine, lambda x: x.sum(1), torch.randn(64, 200), kernel=True)",
    )


CPP = """
#include <torch/extension.h>
torch::Tensor kernel_function(torch::Tensor x) {
  auto out = torch::zeros({x.size(0)}, x.options());
  const int64_t rows = x.size(0), cols = x.size(1);
  const float* values = x.data_ptr<float>();
  float* sums = out.data_ptr<float>();
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t col = 0; col < cols; ++col) sums[row] += values[row * cols + col];
  return out;
}
"""
INLINE = f"""from torch.utils.cpp_extension import load_inline
kernel_function = load_inline("kernel", {CPP!r}, functions="kernel_function").kernel_function
"""


@pytest.mark.parametrize("kernel", [CPP, INLINE], ids=["alone", "load_inline"])
def test_cpp_ships(cpu_server, tmp_path, kernel):
    verdict = shipped(cpu_server, tmp_path, ROW_SUM, kernel)
    assert verdict["guards"], verdict
    assert "ninja" in (tmp_path / "pyproject.toml").read_text()


def test_what_only_the_light_headers_compile_is_refused_at_its_line(cpu_server, tmp_path):
    kernel = """#include <ATen/core/Tensor.h>
at::Tensor kernel_function(at::Tensor x) { return at::sum(x, -1); }
"""
    verdict = ship(cpu_server, tmp_path, ROW_SUM, kernel)
    assert verdict["status"] in ("build_error", "runtime_error"), verdict
    assert "sum" in verdict["summary"], verdict


GPU_STEPS = ("A stream that is not the default | passed", "in a CUDA graph | passed")


CUDA = """
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>
__global__ void add(const float* x, const float* y, float* out, int64_t n) {
  int64_t at = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (at < n) out[at] = x[at] + y[at];
}
at::Tensor kernel_function(at::Tensor x, at::Tensor y) {
  auto out = at::empty_like(x);
  add<<<(x.numel() + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), out.data_ptr<float>(), x.numel());
  return out;
}
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    "kernel",
    [
        ROOT / "tasks/vector_add/solution.py",
        pytest.param(ROOT / "tasks/vector_add/solution_load_inline.py", marks=needs_nvcc),
        pytest.param(CUDA, marks=needs_nvcc),
    ],
    ids=["triton", "load_inline", "cuda"],
)
def test_gpu_kernels_ship(server, tmp_path, kernel):
    verdict = shipped(server, tmp_path, SLOW_ADD, kernel)
    assert (bool(verdict["guards"]), verdict["custom_kernel_share"]) == (True, 1), verdict
    for step in GPU_STEPS:
        assert step in (tmp_path / "README.md").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("float(x[0])\nreturn x + y", "rejected", "CUDA graph"),
        (
            "with torch.cuda.stream(torch.cuda.default_stream()):\n    return x + y",
            "incorrect",
            "stream",
        ),
    ],
    ids=["it waits", "the default stream"],
)
def test_what_breaks_in_a_graph_or_on_a_stream_is_refused(server, tmp_path, body, status, words):
    verdict = ship(
        server, tmp_path, SLOW_ADD.replace("range(4)", "range(64)"), function(body, "x, y")
    )
    expect(verdict, status, "Nothing was shipped", words)
    assert not [*tmp_path.iterdir()]
