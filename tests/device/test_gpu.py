"""What only a GPU can show. The other files run on it too, where there is one."""

import contextlib
import subprocess
import sys

import pytest
from corpus.case import CUDA, elementwise, kernel, problem
from support import DOUBLE, RIGHT, ROOT, code, codes, expect, function

pytestmark = pytest.mark.gpu

LARGE = ["rows=4096,cols=4096"]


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
        (DOUBLE.replace("x * 2", "x.clone()"), "return x"),
    ],
    ids=["synchronises", "launches-nothing"],
)
def test_a_call_that_cannot_be_gated_gets_wall_time(server, task, body):
    verdict = expect(server.test(task, function(body)), "passed")
    assert verdict["cases"][0]["timer"] == "wall"
    assert "timer_fallback" in codes(verdict)


def test_events_stand_in_when_no_side_can_have_a_trace(server):
    profiler = "import torch\nmine = torch.autograd.profiler.profile().__enter__()\n"
    verdict = expect(server.test(profiler + DOUBLE, RIGHT, cases=LARGE), "passed")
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


def test_inputs_pinned_in_l2_are_cold_again_for_the_next_sample(server):
    task, plain = problem("x * 2", "torch.rand(2048, 1024)"), elementwise("x * 2")
    pinning = elementwise("x * 2", load=", eviction_policy='evict_last'")
    baseline, pinned = (kernel("launch(x)", top=each) for each in (plain, pinning))
    assert expect(server.test(task, pinned, baseline=baseline), "passed")["speedup_low"] < 1.05


@pytest.mark.parametrize(
    ("forward", "low", "high"),
    [("launch(x)", 1, 1), ("launch(x) * 1", 0.3, 0.7), ("x + x", 0, 0)],
)
def test_the_share_of_its_own_kernels_is_measured(server, forward, low, high):
    task = problem("x * 2", "torch.rand(4096, 4096)")
    verdict = expect(server.check(task, kernel(forward, top=elementwise("x * 2"))), "passed")
    assert low <= verdict["custom_kernel_share"] <= high


def test_an_idle_thread_does_not_lower_the_share(server):
    idle = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"
    verdict = server.check(problem("x * 2"), kernel("launch(x)", top=elementwise("x * 2") + idle))
    assert expect(verdict, "passed")["custom_kernel_share"] == 1


@contextlib.contextmanager
def other_processes_at_work(count, launches):
    program = code(f"""
        for _ in range({launches}):
            torch.cuda._sleep(10**8)
            print(flush=True)
            torch.cuda.synchronize()
    """)
    command = [sys.executable, "-c", program]
    with contextlib.ExitStack() as stack:
        tenants = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
        for tenant in tenants:
            stack.enter_context(tenant)
            stack.callback(tenant.kill)
        for tenant in tenants:
            tenant.stdout.readline()
        yield


@pytest.mark.not_portable
def test_another_process_at_work_on_the_gpu_is_reported(server):
    with other_processes_at_work(1, launches=300):
        verdict = server.test(DOUBLE, RIGHT)
    assert "gpu_shared" in codes(expect(verdict, "passed"))
    assert verdict["cases"][0]["kernel_us"] > 0
    assert "gpu_shared" not in codes(server.test(DOUBLE, RIGHT))


@pytest.mark.not_portable
def test_a_crowded_gpu_is_not_the_kernels_fault(server):
    with other_processes_at_work(4, launches=100):
        verdict = server.test(DOUBLE, RIGHT)
    assert "gpu_shared" in codes(verdict) or "so busy" in verdict["summary"], verdict
    assert verdict["status"] in ("passed", "unavailable")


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


@pytest.mark.parametrize("mode", ["default", "max-autotune-no-cudagraphs"])
def test_a_compiled_kernel_still_works_from_another_workers_cache(server, mode):
    kernel = code(f"""
        compiled = torch.compile(lambda x: x + x, mode="{mode}")
        def kernel_function(x):
            out = compiled(x)
            print("hits", torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
            return out
    """)
    first, second = (expect(server.check(DOUBLE, kernel), "passed") for _ in range(2))
    assert "hits 0" in server.log(first["run_id"]) and "hits 1" in server.log(second["run_id"])


def test_a_generator_that_needs_the_host_still_works(server):
    task = DOUBLE.replace(
        "torch.randn(rows, cols)", "torch.from_numpy(torch.randn(rows, cols).numpy())"
    )
    assert "inputs_on_host" in codes(expect(server.test(task, RIGHT), "passed"))


@pytest.mark.parametrize(
    ("share", "status"),
    [pytest.param(0.15, "passed", marks=pytest.mark.not_portable), (0.3, "unavailable")],
)
def test_tensors_that_fill_the_gpu_are_never_incorrect(server, share, status):
    rows = int(share * server.call("environment")["gpu"]["memory_bytes"]) >> 20
    expect(server.check(DOUBLE, RIGHT, cases=[f"rows={rows},cols={1 << 18}"]), status)


def test_tf32_is_named_unless_both_sides_may_use_it(server):
    kernel = (ROOT / "tasks/matmul/solution.py").read_text().replace('"ieee"', '"tf32"')
    options = {"cases": ["m=256,n=256,k=1024"]}
    expect(server.check("matmul", kernel, dtype="fp32", **options), "incorrect", "TF32")
    expect(server.check("matmul", kernel, dtype="tf32", **options), "passed")


@pytest.mark.parametrize(("dtype", "status"), [("task", "passed"), ("fp32", "incorrect")])
def test_a_convolution_may_use_tf32_where_torch_may(server, dtype, status):
    task = code("""
        def make_inputs(): return torch.randn(8, 1, 64, 64), torch.randn(1, 1, 5, 5)
        def reference(x, w): return torch.conv2d(x, w)
    """)
    body = "x, w = ((t.view(torch.int32) & -8192).view(t.dtype) for t in (x, w))\n"
    kernel = function(body + "return torch.conv2d(x, w)", "x, w")
    expect(server.check(task, kernel, dtype=dtype), status)


@pytest.mark.parametrize("back_end", ["MATH", "EFFICIENT", "FLASH", "CUDNN"])
def test_each_attention_back_end_passes_forward_and_backward(server, back_end):
    task = code("""
        BACKWARD = True
        def make_inputs(): return [torch.randn(2, 4, 256, 64).bfloat16() for _ in "qkv"]
        def reference(q, k, v):
            return ((q.float() @ k.float().mT / 8).softmax(-1) @ v.float()).to(q.dtype)
    """)
    name = back_end + "_ATTENTION" * (back_end != "MATH")
    body = f"""
        from torch.nn.attention import SDPBackend, sdpa_kernel
        with sdpa_kernel(SDPBackend.{name}):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)
    """
    expect(server.check(task, function(body, "q, k, v")), "passed")


def test_a_fault_that_shows_as_the_next_kernel_loads_is_no_build_error(server):
    kernel = function("for offset in (2**40, 1):\n    write[(1,)](x, offset)\n    time.sleep(0.1)")
    kernel += code("""
        import time, triton, triton.language as tl
        @triton.jit
        def write(x_ptr, offset: tl.constexpr):
            tl.store(x_ptr + offset, 0.0)
    """)
    expect(server.check(DOUBLE, kernel), "runtime_error", "out of bounds")


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "rms_norm", "matmul_bias_gelu"])
def test_fused_solutions_pass_in_bf16(server, name):
    expect(server.check(name, ROOT / "tasks" / name / "solution.py", dtype="bf16"), "passed")


def test_a_cuda_extension_builds_without_holding_the_gpu(server):
    extension = kernel("ops.twice(x, 13, 0, False)", top=CUDA.replace("2 * x[at]", "x[at] + x[at]"))
    run_id = server.start(extension, phase="compiling", build="full", timeout_s=600)
    expect(server.test(DOUBLE, RIGHT), "passed")
    assert server.call("get_run", run_id=run_id, wait_s=0)["status"] == "running"
    verdict = expect(server.call("get_run", run_id=run_id, wait_s=600)["result"], "passed")
    assert verdict["cases"][0]["timer"] == "trace"


def test_a_kernel_cannot_escape_a_trial_by_filling_the_gpu(server):
    task = DOUBLE.replace("return x * 2", "return x * 2 if x.max() < 9 else no_room()")
    task += "def no_room(): raise torch.OutOfMemoryError('CUDA out of memory')"
    share = "int(0.6 * torch.cuda.mem_get_info()[1])"
    hoard = f"import torch\nkept = torch.empty({share}, dtype=torch.uint8, device='cuda')\n"
    expect(server.check(task, hoard + RIGHT), "unavailable", "holds most of the GPU")
