"""Every kernel language through its real compiler, and what changes without a GPU."""

import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from support import (
    DOUBLE,
    RIGHT,
    ROOT,
    code,
    codes,
    expect,
    function,
    needs_nvcc,
    needs_package,
    start_server,
)

TRITON = code("""
    import triton
    import triton.language as tl

    @triton.jit
    def twice(value):
        return value + value

    @triton.autotune([triton.Config({"BLOCK": size}) for size in (1024, 2048)], key=["n"])
    @triton.jit
    def double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, twice(tl.load(x_ptr + at, mask=at < n)), mask=at < n)

    def kernel_function(x):
        out = torch.empty_like(x)
        double[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
        return out
""")


def bare_extension(language, body):
    """Without torch's headers, so that it builds in seconds. `body` is line 6."""
    sources = "source" if language == "cpp" else "'', source"
    return code(f'''
        import ctypes
        from torch.utils.cpp_extension import load_inline
        source = """
        extern "C" {"__global__ void" if language == "cuda" else "int"} factor() {{
            {body}
        }}
        """
        path = load_inline("ops", {sources}, no_implicit_headers=True, is_python_module=False)
        def kernel_function(x):
            return x * ctypes.CDLL(path).factor()
    ''')


def test_an_autotuned_triton_kernel_passes(server):
    expect(server.test(DOUBLE, TRITON), "passed")


@pytest.mark.gpu
def test_an_autotuners_configurations_are_compiled_side_by_side_but_for_one_that_fails(server):
    kernel = TRITON.replace("(1024, 2048)", "(128, 256, 512, 1024, 2048)").replace(
        "    at = tl.program", "    tl.static_assert(BLOCK > 128)\n    at = tl.program"
    )
    kernel += "import threading\n"
    kernel += "triton.knobs.compilation.listener = lambda **_: print(threading.current_thread())\n"
    verdict = expect(server.test(DOUBLE, kernel), "passed")
    log = server.log(verdict["run_id"])
    assert log.count("<Thread(ThreadPool") == 4 and "MainThread" not in log and "ptxas" not in log


@pytest.mark.parametrize(
    ("old", "new", "line", "phrase"),
    [
        ("value + value", "value + missing", 7, "missing is not defined"),
        ("tl.arange(0, BLOCK)", "tl.arange(0, 1000)", 12, "power of 2"),
        ("twice(tl.load(x_ptr + at, mask=at < n))", "tl.sum(at, axis=3)", 13, "axis"),
    ],
)
def test_a_triton_compile_error_has_the_agents_line(server, old, new, line, phrase):
    verdict = expect(server.test(DOUBLE, TRITON.replace(old, new)), "build_error", phrase)
    assert (verdict["diagnostics"][0]["file"], verdict["diagnostics"][0]["line"]) == (
        "kernel.py",
        line,
    )


def test_a_bare_triton_kernel_is_not_an_entry_point(server):
    kernel = TRITON.replace("def kernel_function", "def launch").replace("twice", "kernel_function")
    expect(server.test(DOUBLE, kernel), "build_error", "bare Triton kernel")


def test_without_a_gpu_triton_is_checked_on_small_cases_and_never_timed(cpu_server):
    verdict = expect(cpu_server.test(DOUBLE, TRITON, cases=["rows=9", "rows=9000"]), "passed")
    assert verdict["executed_on"] == "interpreter"
    assert verdict["speedup"] is verdict["cases"][0]["kernel_us"] is None
    assert [case["name"] for case in verdict["cases_skipped"]] == ["rows=9000,cols=200"]
    assert "no_gpu" in codes(verdict)
    expect(cpu_server.test(DOUBLE, TRITON.replace("value + value", "value")), "incorrect")


def test_without_a_gpu_triton_is_compiled_for_the_arch_asked_for(cpu_server):
    kernel = TRITON.replace(
        "return value + value", "return value + value + 0 * value.to(tl.float8e4nv).to(tl.float32)"
    )
    expect(cpu_server.check(DOUBLE, kernel, arch="sm_80"), "unavailable", "sm_80 lacks", "fp8e4nv")
    expect(cpu_server.check(DOUBLE, kernel, arch="sm_90"), "passed")


@pytest.mark.parametrize(
    ("task", "kernel", "options", "phrase"),
    [
        (DOUBLE, TRITON, {"cases": ["rows=9000"]}, "No case is small enough"),
        (DOUBLE, RIGHT, {"cases": ["rows=1000000000"]}, "GiB"),
        (DOUBLE, TRITON, {"dtype": "bf16"}, "bfloat16"),
        (
            DOUBLE,
            TRITON.replace("value + value", "tl.extra.cuda.libdevice.exp(value)"),
            {},
            "interpreter",
        ),
        (DOUBLE, function("assert x.is_cuda"), {}, "insists on CUDA"),
        (DOUBLE, function("return x.cuda() * 2"), {}, "insists on CUDA"),
        (DOUBLE.replace("cols),)", "cols, device='cuda'),)"), RIGHT, {}, "insists on CUDA"),
    ],
    ids=["large", "huge", "bf16", "libdevice", "is_cuda", "cuda()", "task"],
)
def test_without_a_gpu_what_cannot_be_judged_is_unavailable(
    cpu_server, task, kernel, options, phrase
):
    expect(cpu_server.test(task, kernel, **options), "unavailable", phrase)


@pytest.mark.parametrize(
    ("check", "status"),
    [
        ("assert len(x) % 997 == 0, 'must be a multiple of the GPU block'", "runtime_error"),
        (
            "if x.dim() != 9:\n    raise ValueError('this CUDA kernel takes 9 axes')",
            "runtime_error",
        ),
        ("assert (\n    x.is_cuda\n), 'must be on the GPU'", "unavailable"),
        ("if x.device.type != 'cuda':\n    raise ValueError('wrong place')", "unavailable"),
        ("place = 'cuda'\nassert x.to(place).dim() == 2", "unavailable"),
        ("fits = x.is_cuda\nassert fits, 'must be on the GPU'", "unavailable"),
    ],
)
def test_a_kernels_own_check_insists_on_cuda_only_if_it_tests_for_it(cpu_server, check, status):
    expect(cpu_server.check(DOUBLE, function(check)), status)


def test_extensions_that_share_a_name_do_not_share_code(server):
    expect(server.check(DOUBLE, bare_extension("cpp", "return 2;")), "passed")
    expect(server.check(DOUBLE, bare_extension("cpp", "return 3;")), "incorrect")


def test_an_edited_header_beside_the_kernel_is_built_again(server, tmp_path):
    kernel = bare_extension("cpp", '#include "factor.h"')
    (tmp_path / "k.py").write_text(
        kernel.replace("no_implicit", "extra_include_paths=['.'], no_implicit")
    )
    for factor, status in ((2, "passed"), (3, "incorrect")):
        (tmp_path / "factor.h").write_text(f"return {factor};\n")
        expect(server.check(DOUBLE, tmp_path / "k.py"), status)


@pytest.mark.parametrize("language", ["cpp", pytest.param("cuda", marks=needs_nvcc)])
def test_a_compile_error_has_its_line_inside_the_string(server, language):
    verdict = server.test(DOUBLE, bare_extension(language, "int y = undeclared;"))
    assert expect(verdict, "build_error", "undeclared")["diagnostics"][0]["line"] == 6


@pytest.mark.slow
@needs_nvcc
def test_cuda_is_compiled_then_unavailable_even_with_a_stripped_path(home):
    stripped = {
        "PATH": str(Path(sys.executable).parent),
        "CUDA_HOME": "",
        "CUDA_VISIBLE_DEVICES": "",
    }
    with start_server(home, **stripped) as server:
        verdict = server.test(DOUBLE, bare_extension("cuda", ""), arch="sm_80")
        expect(verdict, "unavailable", "compiled for sm_80")


def test_without_a_gpu_there_is_no_speedup_over_the_interpreter(cpu_server):
    task = TRITON + DOUBLE.replace("x * 2", "kernel_function(x)")
    assert expect(cpu_server.test(task, RIGHT), "passed")["speedup"] is None


def test_without_a_gpu_a_plain_bug_is_still_the_kernels(cpu_server):
    mentions_cuda = function("return x.view(7, -1)  # a row for each 'cuda' block")
    float_grid = TRITON.replace('triton.cdiv(x.numel(), meta["BLOCK"])', "x.numel() / 1024")
    for kernel in (mentions_cuda, float_grid):
        expect(cpu_server.check(DOUBLE, kernel), "runtime_error")


def test_without_a_gpu_a_huge_output_is_not_attempted(cpu_server):
    task = DOUBLE.replace("x * 2", "x @ x.T")
    expect(cpu_server.check(task, RIGHT, cases=["rows=100_000,cols=2"]), "unavailable", "37.25 GiB")


def example(name):
    return ROOT / "tasks/vector_add" / name


def test_a_triton_kernel_reports_what_it_takes(server):
    kernel = server.check("softmax", ROOT / "tasks/softmax/solution.py")["resources"][0]
    assert kernel["name"] == "softmax" and 8 < kernel["registers"] < 256
    assert kernel["shared_bytes"] > 0 == kernel["spill_bytes"]


def gluon_product(before_wait=""):
    return code(f"""
        from triton.experimental import gluon
        from triton.experimental.gluon import language as gl
        from triton.experimental.gluon.language.nvidia import hopper

        @gluon.jit
        def square(x_ptr):
            layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
            rows = gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None]
            tile = x_ptr + rows * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
            x = gl.load(tile)
            shared: gl.constexpr = gl.NVMMASharedLayout(128, 16)
            a = gl.allocate_shared_memory(gl.float16, [64, 64], shared, x.to(gl.float16))
            product = hopper.warpgroup_mma(a, a, x, is_async=True)
            {before_wait}
            gl.store(tile, hopper.warpgroup_mma_wait(0, deps=[product]))

        def kernel_function(x):
            square[(1,)](x)
    """)


def test_without_a_gpu_gluon_is_only_compiled(cpu_server):
    verdict = expect(cpu_server.check(DOUBLE, gluon_product()), "unavailable", "Gluon")
    assert verdict["resources"][0]["name"] == "square" and codes(verdict) == {"no_gpu"}


def test_a_kernel_whose_products_ptxas_serialises_is_told_why(cpu_server):
    verdict = cpu_server.check(DOUBLE, gluon_product("gl.device_print('waiting')"))
    (warning,) = (each for each in verdict["warnings"] if each["code"] == "serial_wgmma")
    assert "square" in warning["message"] and "function" in warning["message"]


@pytest.mark.skipif(not version("triton").startswith("3.6"), reason="later ones avoid it")
def test_products_that_are_serialised_by_a_loop_of_no_turns_get_the_remedy(cpu_server):
    kernel = (ROOT / "tasks/matmul_bias_gelu/solution.py").read_text()
    kernel = kernel.replace("64, 64, 32, {}", "128, 128, 64, {'num_warps': 8}")
    mended, serial = (
        cpu_server.check("matmul_bias_gelu", each, cases=["m=128,n=128,k=128"])
        for each in (kernel, kernel.replace("tl.assume(k > 0)", ""))
    )
    assert "serial_wgmma" not in codes(mended) and "tl.assume" in str(serial["warnings"])


def test_a_triton_kernel_that_spills_says_so_from_its_cache_too(server):
    crowded = (
        (ROOT / "tasks/softmax/solution.py")
        .read_text()
        .replace("num_warps=", "maxnreg=24, num_warps=1 or ")
    )
    for _ in range(2):
        verdict = expect(server.check("softmax", crowded, cases=["rows=2,cols=2000"]), "passed")
        assert verdict["resources"][0]["spill_bytes"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("solution_load_inline.py", marks=needs_nvcc),
        pytest.param("solution_tvm_ffi.cu", marks=[needs_nvcc, needs_package("tvm_ffi")]),
        pytest.param("solution_cupy.py", marks=needs_package("cupy")),
        pytest.param("solution_cuda_core.py", marks=needs_package("cuda.core")),
        pytest.param("solution_helion.py", marks=needs_package("helion")),
    ],
)
def test_each_example_runs_its_own_kernel_on_the_gpu(server, name):
    verdict = expect(server.test("vector_add", example(name)), "passed")
    assert verdict["speedup"] and verdict["custom_kernel_share"] == 1
    assert "add" in verdict["resources"][0]["name"] and verdict["resources"][0]["registers"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("solution_cupy.py", marks=needs_package("cupy")),
        pytest.param("solution_cuda_core.py", marks=needs_package("cuda.core")),
    ],
)
def test_an_nvrtc_error_has_the_agents_line(server, name):
    kernel = example(name).read_text().replace("y[at]", "missing[at]")
    (error,) = expect(server.check("vector_add", kernel), "build_error", "NVRTC")["diagnostics"]
    assert "missing[at]" in kernel.split("\n")[error["line"] - 1]


@needs_package("tvm_ffi")
def test_tvm_ffi_builds_through_the_shared_cache(cpu_server):
    kernel = code('''
        from tvm_ffi.cpp import load_inline
        source = """
        void twice(tvm::ffi::TensorView x, tvm::ffi::TensorView out) {
            auto from = static_cast<float*>(x.data_ptr()), to = static_cast<float*>(out.data_ptr());
            for (int64_t at = 0; at < x.numel(); ++at) to[at] = 2 * from[at];
        }
        """
        ops = load_inline("ops", cpp_sources=source, functions="twice")
        def kernel_function(x):
            ops.twice(x, out := torch.empty_like(x))
            return out
    ''')
    assert "no_custom_kernel" not in codes(expect(cpu_server.check(DOUBLE, kernel), "passed"))
    broken = expect(cpu_server.check(DOUBLE, kernel.replace("2 *", "two *")), "build_error", "two")
    assert broken["diagnostics"][0]["line"] == 6


@pytest.mark.slow
@needs_nvcc
@needs_package("tvm_ffi")
def test_without_a_gpu_a_tvm_ffi_file_is_only_compiled(cpu_server):
    verdict = cpu_server.check("vector_add", example("solution_tvm_ffi.cu"))
    assert expect(verdict, "unavailable", "compiled for sm_90")["resources"][0]["name"] == "add"


def test_sycl_runs_on_the_cpu_or_says_what_to_install(cpu_server):
    verdict = cpu_server.check("vector_add", example("solution_sycl.sycl"), cases=["n=10007"])
    if any(
        each["ok"] for each in cpu_server.call("environment")["checks"] if each["name"] == "icpx"
    ):
        expect(verdict, "passed")
    else:
        expect(verdict, "unavailable", "icpx was not found", "dpcpp_linux-64")


@pytest.mark.parametrize(
    ("statement", "package"),
    [
        ("import cutlass.cute as cute", "nvidia-cutlass-dsl"),
        ("import tilelang", "tilelang"),
        ("import helion.language", "helion"),
        ("from cuda.core import Device", "cuda-core"),
        ("from tvm_ffi import cpp", "apache-tvm-ffi"),
    ],
)
def test_a_missing_package_is_named_with_its_install_command(server, statement, package):
    module = statement.split()[1].removesuffix(".cute").removesuffix(".language")
    hidden = f"import sys\nsys.modules.pop({module!r}, None)\nsys.meta_path.clear()\n"
    expect(
        server.check(DOUBLE, f"{hidden}{statement}\n{RIGHT}"), "unavailable", f"install {package}"
    )
