"""`profile`, `tune` and `once` on packages, whose own benchmarks call the kernel."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import code, expect, needs_nvcc

TASK = code("""
    import time
    import pytest
    from kernelfoundry import TestBase

    DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    SIZES = [64, 256]
    PAUSE = 0  # the tests' own, which no search may take for the kernel's

    # [REFERENCE_START]
    def reference(x):
        return x * 2
    # [REFERENCE_END]

    @pytest.fixture(scope="session")
    def kernel(use_reference, template_args_wrapper):
        return reference if use_reference else template_args_wrapper(__import__("twice").forward)

    class TestTwice(TestBase):
        def test_values(self, kernel):
            x = torch.randn(50, device=DEVICE)
            assert PAUSE == 0 and kernel(x).equal(reference(x))

        @pytest.mark.performance
        @pytest.mark.parametrize("size", SIZES)
        def test_speed(self, kernel, size, measure_runtime_torch):
            x = torch.randn(size, device=DEVICE).sin()
            expected = reference(x)
            measure_runtime_torch(kernel, DEVICE, args=(x,))
            assert kernel(x).equal(expected)
""")
FIXTURE = "measure_runtime_torch(kernel, DEVICE, args=(x,))"
BY_HAND = TASK.replace("measure_runtime_torch)", "request, profile_store)").replace(
    FIXTURE,
    "times = profile_store[request.node.nodeid] = []\n"
    "        for _ in range(3):\n"
    "            start = time.perf_counter()\n"
    "            kernel(x).sum().item()\n"
    "            times.append(1000 * (time.perf_counter() - start))",
)
NO_CALL = """
    @pytest.mark.performance
    def test_nothing(self, request, profile_store):
        profile_store[request.node.nodeid] = [900.0]
"""
SPEED = "task.py::TestTwice::test_speed"

# Every value but 1 is slower or wrong, and those that are wrong are fast. Only a CPU's timer
# counts the sleep.
MOODY = code("""
    import os, time
    PAUSE = 2
    def forward(x):
        if PAUSE == -1:
            os._exit(3)
        if PAUSE > 1:
            time.sleep(0.04)
        for _ in range(100 * (PAUSE == 1)):
            x = x + 0
        return x if (PAUSE, len(x)) in ((0, 50), (-2, 256)) else x + x
""")
TRITON = code("""
    import triton
    import triton.language as tl

    PROGRAMS = 2

    @triton.jit
    def twice(x_ptr, out_ptr, count, BLOCK: tl.constexpr):
        for start in range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK):
            at = start + tl.arange(0, BLOCK)
            tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, at < count), at < count)

    def forward(x):
        out = torch.empty_like(x)
        twice[(PROGRAMS,)](x, out, x.numel(), BLOCK=1024)
        return out
""")
TRITON_REFERENCE = TASK.replace(
    "def reference(x):\n    return x * 2\n",
    TRITON.replace("twice", "theirs").replace("forward", "reference"),
)


def write(folder, kernel=MOODY, task=TASK, **others):
    files = {"config.yaml": "", "task.py": task, "twice.py": marked(kernel) if kernel else ""}
    for name, text in (files | {k.replace("_", "."): v for k, v in others.items()}).items():
        (folder / name).write_text(text)
    return str(folder)


def marked(text, comment="#"):
    return f"{comment} [EVOLVE_START]\n{text}{comment} [EVOLVE_END]\n"


def built_by(command, task=TASK):
    hook = (
        f"    def build(self, gpu_arch):\n        __import__('subprocess').check_call({command})\n"
    )
    return task.replace("    def test_values", f"{hook}\n    def test_values")


def tune(server, package, space, kernel="", **options):
    return server.finish("tune", task=package, kernel=kernel, space=space, **options)


def profile(server, package, kernel="", **options):
    result = server.finish("profile", task=package, kernel=kernel, **options)
    print(json.dumps(result), server.log(result["run_id"]))
    return result


def statuses(result):
    return {each["configuration"]: each["status"] for each in result["failures"]}


def test_a_package_is_tuned_to_a_kernel_that_passes_and_can_be_sent_again(cpu_server, tmp_path):
    package, wrong = write(tmp_path), MOODY.replace("PAUSE = 2", "PAUSE = 0")
    result = tune(cpu_server, package, ["PAUSE=-1,1,2"], wrong, cases=["size=64"])
    expect(result, "passed", "PAUSE=1 was the fastest", "package's 3 tests")
    assert statuses(result) == {"PAUSE=-1": "runtime_error", "PAUSE=0": "incorrect"}
    assert [each["name"] for each in result["cases"]] == [f"{SPEED}[64]"]
    assert result["source"] == "PAUSE = 1\n"
    tuned = result["files"]["tuned_twice.py"]
    assert Path(tuned).read_text() == marked(MOODY.replace("PAUSE = 2", "PAUSE = 1") + "\n")
    assert (tmp_path / "twice.py").read_text() == marked(MOODY)
    expect(cpu_server.check(package, tuned), "passed")


@pytest.mark.slow
def test_a_benchmark_that_is_not_chosen_can_still_fail_a_configuration(cpu_server, cli, tmp_path):
    package, options = write(tmp_path), {"cases": ["test_speed[64]"]}
    result = expect(tune(cpu_server, package, ["PAUSE=-2"], **options), "passed")
    assert result["winner"] == {"PAUSE": "2"} and statuses(result) == {"PAUSE=-2": "incorrect"}
    assert tune(cpu_server, package, [], **options)["reused_from"] == result["run_id"]
    repeated = cli(*shlex.split(result["repro"])[1:], "--json")
    assert json.loads(repeated.stdout)["winner"] == result["winner"]
    assert "Give a space" in cpu_server.error("tune", task=package, kernel="")


@pytest.mark.slow
def test_a_benchmark_that_times_by_hand_tunes_a_kernel_of_several_files(cpu_server, tmp_path):
    package = write(tmp_path, task=BY_HAND, extra_py=marked("FACTOR = 3\n"))
    kernel = MOODY.replace("x + x", "x * __import__('extra').FACTOR")
    sent = f"### Block: extra.py ###\nFACTOR = 2\n### Block: twice.py ###\n{kernel}"
    result = expect(tune(cpu_server, package, ["PAUSE=1"], sent), "passed", "PAUSE=1 was")
    assert result["over_original"]["speedup"] > 2
    for again in (result["files"]["tuned_kernel.txt"], f"run:{result['run_id']}"):
        verdict = expect(cpu_server.test(package, again), "passed")
        assert verdict["cases"][0]["kernel_us"] < 40_000


@pytest.mark.slow
def test_template_variants_are_searched_with_the_constants(cpu_server, tmp_path):
    kernel = MOODY.replace("(x):", "(x, is_broken):\n    assert not is_broken")
    kernel += "# forward_templated<true> forward_templated<false>\n"
    expect(
        tune(cpu_server, write(tmp_path, kernel), ["PAUSE=1"], cases=["size=64"]),
        "passed",
        "=1 was",
    )


CPP = """
#define PAUSE_US 40000
constexpr int FACTOR = 3;
torch::Tensor forward(torch::Tensor x) {
  static_assert(PAUSE_US >= 0, "no negative pause");
  if (PAUSE_US) usleep(PAUSE_US);
  return x * FACTOR;
}
"""


@pytest.mark.slow
def test_the_constants_of_an_extension_that_a_package_builds_are_tuned(cpu_server, tmp_path):
    hook = "    def build(self, gpu_arch):\n"
    hook += "        self.compile_torch_extension('twice', 'twice.cpp', '.', gpu_arch)\n"
    task = TASK.replace("    def test_values", f"{hook}\n    def test_values")
    source = f"#include <torch/extension.h>\n#include <unistd.h>\n{marked(CPP, '//')}"
    source += 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }\n'
    package = write(tmp_path, "", task, twice_cpp=source)
    space = ["PAUSE_US=-1,0", "FACTOR=2"]
    result = expect(
        tune(cpu_server, package, space, CPP, budget_s=500, cases=["size=64"]), "passed"
    )
    assert result["winner"] == {"PAUSE_US": "0", "FACTOR": "2"}
    assert statuses(result)["PAUSE_US=-1,FACTOR=2"] == "build_error"
    assert any("at kernel line 5" in each["summary"] for each in result["failures"])
    expect(cpu_server.check(package, result["files"]["tuned_twice.cpp"]), "passed")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"space": ["SIZES=1"]}, "SIZES is set at task.py line 7, outside the EVOLVE blocks"),
        ({"space": ["PAUS=1"]}, "of an EVOLVE block, as `PAUS = 1`"),
        ({"space": ["PAUSE=1"], "cases": [" "]}, "Give a benchmark's name"),
        ({"space": ["PAUSE=1"], "dtype": "fp16"}, "Leave out dtype"),
    ],
)
def test_a_search_may_not_change_a_packages_tests(server, tmp_path, options, phrase):
    assert phrase in server.error("tune", task=write(tmp_path), kernel="", **options)


def test_an_unknown_case_is_told_the_benchmarks(server, tmp_path):
    result = tune(server, write(tmp_path), ["PAUSE=0,1,3,4,5"], cases=["size=65"])
    expect(result, "bad_task", "no benchmark 'size=65'", "test_speed[64], test_speed[256]")
    assert result["tried"] <= 2


@pytest.mark.slow
def test_what_leaves_nothing_to_tune_by_is_named(cpu_server, tmp_path):
    untimed = write(tmp_path, task=TASK.replace("@pytest.mark.performance", "@staticmethod"))
    expect(tune(cpu_server, untimed, ["PAUSE=1"]), "bad_task", "has no benchmark")
    expect(tune(cpu_server, write(tmp_path, TRITON), ["PROGRAMS=1"]), "unavailable", "interpreter")


@pytest.mark.parametrize("by_hand", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_listing_has_the_kernels_code_and_not_the_references(cpu_server, tmp_path, by_hand):
    task = TRITON_REFERENCE.replace("expected = ref", "kernel(x)\n        expected = ref")
    task = task.replace(FIXTURE, "kernel(x), reference(x), kernel(x)" if by_hand else FIXTURE)
    result = profile(cpu_server, write(tmp_path, TRITON, task), code=True, cases=["size=256"])
    assert expect(result, "unavailable", "kernel.sass")["case"] == f"{SPEED}[256]"
    ptx = cpu_server.log(result["run_id"], "kernel.ptx")
    assert ptx.count(".entry") == 1 and ".entry twice" in ptx


@pytest.mark.slow
# Three calls are ours. The rest are the benchmark's, which runs twice if it times by hand.
@pytest.mark.parametrize(("task", "calls"), [(TASK, 4), (BY_HAND, 11)], ids=["fixture", "by_hand"])
def test_once_calls_the_kernel_as_each_benchmark_does(cli, tmp_path, task, calls):
    """Both sides import the clock, which a benchmark calls more often than the kernel."""
    clock = "from time import perf_counter\n"
    kernel = f"{clock}def forward(x):\n    print('called on', len(x))\n    return x + x\n"
    package = write(tmp_path, kernel, clock + task.replace("time.perf", "perf") + NO_CALL)
    finished = cli("once", package, "", "--case", "size=256", "--case", "test_nothing")
    assert f"Called it once on {SPEED}[256]." in finished.stdout, finished
    assert finished.stdout.count("called on") == finished.stdout.count("called on 256") == calls
    finished = cli("once", package, "", "--case", "test_nothing")
    assert finished.returncode == 1 and "not seen to call the kernel" in finished.stderr


CUDA = """\
#define THREADS 128
__global__ void twice(const float* x, float* out, int count) {
  int at = blockIdx.x * THREADS + threadIdx.x;
  if (at < count) out[at] = 2 * x[at];
}
extern "C" void launch(const float* x, float* out, int count) {
  twice<<<(count + THREADS - 1) / THREADS, THREADS>>>(x, out, count);
}
"""
LAUNCHER = code("""
    import ctypes
    library = ctypes.CDLL("./kernel.so")
    def forward(x):
        out = torch.empty_like(x)
        library.launch(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(out.data_ptr()), len(x))
        return out
""")
NVCC = (
    f"[{shutil.which('nvcc') or '/usr/local/cuda/bin/nvcc'!r}, '-shared', '-Xcompiler', '-fPIC', "
    "'-arch=sm_' + gpu_arch.replace('.', '').rstrip('a'), 'kernel.cu', '-o', 'kernel.so']"
)


def write_cuda(folder):
    return write(folder, "", built_by(NVCC), twice_py=LAUNCHER, kernel_cu=marked(CUDA, "//"))


@needs_nvcc
@pytest.mark.slow
def test_what_a_build_hook_compiles_by_itself_is_listed(cpu_server, tmp_path):
    result = profile(cpu_server, write_cuda(tmp_path), code=True)
    ptx = cpu_server.log(result["run_id"], "kernel.ptx")
    assert ptx.count(".entry") == 1 and "twice" in ptx and ".loc" in ptx


def large(task):
    return task.replace("[64, 256]", "[1 << 12, 1 << 22]")


@pytest.mark.gpu
def test_on_a_gpu_a_trace_holds_only_the_timed_call(server, tmp_path):
    result = profile(server, write(tmp_path, TRITON, large(TASK) + NO_CALL), code=True)
    assert expect(result, "passed", "small_grid")["case"] == f"{SPEED}[{1 << 22}]"
    (kernel,) = result["timeline"]["kernels"]
    assert (kernel["name"], kernel["launches"], kernel["grid"]) == ("twice", 1, [2, 1, 1])
    assert result["baseline_timeline"]["launches"] == 1
    assert "twice" in Path(result["files"]["trace.json"]).read_text()
    assert "STG.E" in server.log(result["run_id"], "kernel.sass")


@pytest.mark.gpu
def test_on_a_gpu_a_call_that_is_timed_by_hand_is_traced(server, tmp_path):
    result = profile(server, write(tmp_path, TRITON, large(BY_HAND)), cases=["size=4096"])
    assert expect(result, "passed")["case"] == f"{SPEED}[4096]"
    assert [(each["name"], each["launches"]) for each in result["timeline"]["kernels"]] == [
        ("twice", 1)
    ]
    assert result["baseline_timeline"]["launches"] == 1


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")
def test_on_a_gpu_nsight_compute_counts_only_the_timed_call(server, tmp_path):
    """Its set-up launches the same kernel on far more, which would be the slowest launch."""
    larger_first = "kernel(torch.ones(1 << 24, device=DEVICE))\n        expected = ref"
    package = write(tmp_path, TRITON, large(TASK).replace("expected = ref", larger_first))
    result = expect(profile(server, package, tool="ncu", cases=["size=4096"]), "passed")
    (counters,) = result["counters"]
    assert counters["name"] == "twice" and counters["time_us"] < 200 and counters["stalls"]
    assert Path(result["files"]["report.ncu-rep"]).stat().st_size > 10_000


@pytest.mark.gpu
def test_on_a_gpu_a_triton_package_is_tuned(server, tmp_path):
    """An empty grid launches nothing, so it is the fastest, and wrong."""
    package = write(tmp_path, TRITON, large(TASK))
    result = tune(server, package, ["PROGRAMS=0,1024"], cases=[f"size={1 << 22}"])
    assert expect(result, "passed")["winner"] == {"PROGRAMS": "1024"}
    assert [*statuses(result)] == ["PROGRAMS=0"] and result["over_original"]["speedup_low"] > 2


@needs_nvcc
@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs it")
def test_the_sanitizer_finds_a_fault_that_only_a_packages_tests_reach(server, tmp_path):
    """The benchmarks' sizes are whole blocks."""
    kernel = CUDA.replace("THREADS 128", "THREADS 64").replace("if (at < count) ", "")
    result = profile(server, write_cuda(tmp_path), kernel, tool="sanitizer")
    expect(result, "runtime_error", "at kernel line 4 on case tests", "Invalid")
