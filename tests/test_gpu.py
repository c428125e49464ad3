"""What only a GPU can show. The other files run on it too, where there is one."""

import pytest
from support import DOUBLE, RIGHT, ROOT, code, codes, expect, function

pytestmark = pytest.mark.gpu

LARGE = ["rows=4096,cols=4096"]
CUDA = code('''
    from torch.utils.cpp_extension import load_inline
    source = """
    #include <ATen/cuda/CUDAContext.h>
    __global__ void double_all(const float* x, float* out, int n) {
        int at = blockIdx.x * blockDim.x + threadIdx.x;
        if (at < n) out[at] = 2 * x[at];
    }
    torch::Tensor twice(torch::Tensor x) {
        auto out = torch::empty_like(x);
        int n = x.numel();
        double_all<<<(n + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<float>(), out.data_ptr<float>(), n);
        return out;
    }
    """
    declaration = "torch::Tensor twice(torch::Tensor x);"
    kernel_function = load_inline("ops", declaration, source, functions=["twice"]).twice
''')


def triton_kernel(statement):
    return code(f"""
        import triton
        import triton.language as tl
        @triton.jit
        def misbehave(x_ptr):
            {statement}
        def kernel_function(x):
            misbehave[(1,)](x)
            return x * 2
    """)


def test_device_time_comes_from_the_trace_and_leaves_out_python(server):
    kernel = function("y = x + x\nimport time\ntime.sleep(0.002)\nreturn y.clone()")
    result = expect(server.finish("benchmark", task=DOUBLE, kernel=kernel), "passed")
    own = result["measurements"][0]
    assert (result["executed_on"], own["timer"], own["launches"]) == ("gpu", "trace", 2)
    assert own["median_us"] < 2000 < own["with_host_us"]


def test_a_gain_that_python_eats_is_called_host_bound(server):
    task = DOUBLE.replace("x * 2", "x + x + x - x")
    kernel = function("import time\ntime.sleep(0.001)\nreturn x * 2")
    assert "host_bound" in codes(expect(server.test(task, kernel), "passed", "faster"))


def test_identical_kernels_tie(server):
    result = server.finish("compare", task=DOUBLE, kernels=[RIGHT, RIGHT], cases=LARGE)
    assert [each["rank"] for each in result["ranking"]] == [1, 1]


@pytest.mark.parametrize(
    ("task", "body"),
    [
        (DOUBLE, "x.sum().item()\nreturn x * 2"),
        (DOUBLE, "return (x.cpu() * 2).to(x.device)"),
        (DOUBLE.replace("x * 2", "x.clone()"), "return x"),
    ],
    ids=["synchronises", "works-on-host", "launches-nothing"],
)
def test_a_call_that_cannot_be_gated_gets_wall_time(server, task, body):
    verdict = expect(server.test(task, function(body)), "passed")
    assert verdict["cases"][0]["timer"] == "wall"
    assert "timer_fallback" in codes(verdict)


def test_events_stand_in_when_the_trace_is_taken(server):
    profiler = "import torch\nmine = torch.autograd.profiler.profile().__enter__()\n"
    verdict = expect(server.test(DOUBLE, profiler + RIGHT, cases=LARGE), "passed")
    assert verdict["cases"][0]["timer"] == "events"
    assert "timer_fallback" in codes(verdict)


def test_work_on_an_unjoined_stream_is_counted(server):
    kernel = code("""
        side = torch.cuda.Stream()
        def kernel_function(x):
            with torch.cuda.stream(side):
                torch.cuda._sleep(2_000_000)
                return x * 2
    """)
    expect(server.test(DOUBLE, kernel), "passed", "slower")


def test_a_cuda_graph_can_rely_on_fixed_addresses(server):
    kernel = code("""
        graphs = {}
        def kernel_function(x):
            if not graphs:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    graphs[graph] = x * 2
            ((graph, out),) = graphs.items()
            graph.replay()
            return out
    """)
    assert expect(server.test(DOUBLE, kernel), "passed")["cases"][0]["timer"] == "trace"


def test_an_illegal_address_is_a_verdict_and_the_next_call_works(server):
    kernel = triton_kernel("tl.store(x_ptr + (1 << 42), 1.0)")
    expect(server.test(DOUBLE, kernel), "runtime_error", "illegal memory access", "out of bounds")
    expect(server.test(DOUBLE, RIGHT), "passed")


def test_a_kernel_that_spins_on_the_device_times_out_and_the_next_call_works(server):
    kernel = function("torch.cuda._sleep(60 * 10**9)\nreturn x * 2")
    expect(server.test(DOUBLE, kernel, timeout_s=2), "timeout", "while checking")
    expect(server.test(DOUBLE, RIGHT), "passed")


def test_a_generator_that_needs_the_host_still_works(server):
    task = DOUBLE.replace(
        "torch.randn(rows, cols)", "torch.from_numpy(torch.randn(rows, cols).numpy())"
    )
    assert "inputs_on_host" in codes(expect(server.test(task, RIGHT), "passed"))


def test_an_output_on_the_host_is_incorrect(server):
    expect(server.test(DOUBLE, function("return x.cpu() * 2")), "incorrect", "device cpu")


def test_a_case_larger_than_the_gpu_is_unavailable(server):
    expect(
        server.test(DOUBLE, RIGHT, cases=["rows=1000000,cols=1000000"]), "unavailable", "no room"
    )


def test_tf32_is_named_unless_both_sides_may_use_it(server):
    kernel = (ROOT / "tasks/matmul/solution.py").read_text().replace('"ieee"', '"tf32"')
    options = {"cases": ["m=256,n=256,k=1024"]}
    expect(server.check("matmul", kernel, dtype="fp32", **options), "incorrect", "TF32")
    expect(server.check("matmul", kernel, dtype="tf32", **options), "passed")


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "rms_norm", "matmul_bias_gelu"])
def test_fused_solutions_pass_in_bf16(server, name):
    expect(server.check(name, ROOT / "tasks" / name / "solution.py", dtype="bf16"), "passed")


def test_a_cuda_extension_builds_without_holding_the_gpu(server):
    run_id = server.start(CUDA, phase="compiling", timeout_s=600)
    expect(server.test(DOUBLE, RIGHT), "passed")
    assert server.call("get_run", run_id=run_id, wait_s=0)["status"] == "running"
    verdict = expect(server.call("get_run", run_id=run_id, wait_s=600)["result"], "passed")
    assert verdict["cases"][0]["timer"] == "trace"
