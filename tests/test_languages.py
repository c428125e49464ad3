"""Triton, C++ and CUDA through their real compilers, and what changes without a GPU."""

import shutil
import sys
from pathlib import Path

import pytest
from support import DOUBLE, RIGHT, code, codes, expect, function, start_server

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

CPP = code('''
    from torch.utils.cpp_extension import load_inline
    source = """
    torch::Tensor twice(torch::Tensor x) {
        auto out = torch::empty_like(x);
        const float* in = x.data_ptr<float>();
        float* result = out.data_ptr<float>();
        for (int64_t i = 0, n = x.numel(); i < n; ++i) result[i] = 2 * in[i];
        return out;
    }
    """
    kernel_function = load_inline("ops", source, functions="twice").twice
''')

needs_nvcc = pytest.mark.skipif(
    not (shutil.which("nvcc") or Path("/usr/local/cuda/bin/nvcc").exists()), reason="needs nvcc"
)


def light_extension(language, body):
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
    expect(cpu_server.check(DOUBLE, kernel, arch="sm_80"), "build_error", "fp8e4nv")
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


def test_a_cpp_extension_is_built_once_and_timed_on_the_cpu(cpu_server, home):
    verdict = expect(cpu_server.test(DOUBLE, CPP, timeout_s=600), "passed")
    assert (verdict["executed_on"], verdict["cases"][0]["timer"]) == ("cpu", "wall")
    libraries = {path: path.stat().st_mtime_ns for path in home.glob("cache/libraries/*.so")}
    expect(cpu_server.check(DOUBLE, CPP + "# edited\n"), "passed")
    assert (
        libraries
        == {path: path.stat().st_mtime_ns for path in home.glob("cache/libraries/*.so")}
        != {}
    )


def test_extensions_that_share_a_name_do_not_share_code(server):
    expect(server.check(DOUBLE, light_extension("cpp", "return 2;")), "passed")
    expect(server.check(DOUBLE, light_extension("cpp", "return 3;")), "incorrect")


def test_an_edited_header_beside_the_kernel_is_built_again(server, tmp_path):
    kernel = light_extension("cpp", '#include "factor.h"')
    (tmp_path / "k.py").write_text(
        kernel.replace("no_implicit", "extra_include_paths=['.'], no_implicit")
    )
    for factor, status in ((2, "passed"), (3, "incorrect")):
        (tmp_path / "factor.h").write_text(f"return {factor};\n")
        expect(server.check(DOUBLE, tmp_path / "k.py"), status)


@pytest.mark.parametrize("language", ["cpp", pytest.param("cuda", marks=needs_nvcc)])
def test_a_compile_error_has_its_line_inside_the_string(server, language):
    verdict = server.test(DOUBLE, light_extension(language, "int y = undeclared;"))
    assert expect(verdict, "build_error", "undeclared")["diagnostics"][0]["line"] == 6


@needs_nvcc
def test_cuda_is_compiled_then_unavailable_even_with_a_stripped_path(home):
    stripped = {
        "PATH": str(Path(sys.executable).parent),
        "CUDA_HOME": "",
        "CUDA_VISIBLE_DEVICES": "",
    }
    with start_server(home, **stripped) as server:
        verdict = server.test(DOUBLE, light_extension("cuda", ""), arch="sm_80")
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
    expect(cpu_server.check(task, RIGHT, cases=["rows=100_000,cols=2"]), "unavailable", "37.3 GiB")
