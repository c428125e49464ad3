"""FlashInfer's modules outlast the worker that asked for them."""

import pytest
from support import DOUBLE, code, expect, needs_nvcc

pytestmark = needs_nvcc

# FlashInfer is too large to install for this. These are its folders, and its way of calling ninja.
CPP_EXT = """\
import subprocess
def run_ninja(workdir, ninja_file, verbose):
    subprocess.run(["ninja", "-C", workdir, "-f", ninja_file], check=True)
"""
KERNEL = code('''
    import ctypes
    from pathlib import Path
    from flashinfer.jit.cpp_ext import run_ninja

    workspace = Path.home() / ".cache/flashinfer/0.7/90a"
    sources, workdir = SOURCES, workspace / "cached_ops/twice"
    sources.mkdir(parents=True), workdir.mkdir(parents=True)
    (sources / "config.inc").write_text("#define FACTOR 2")
    (sources / "twice.cpp").write_text("""#include "config.inc"
    extern "C" { int factor = FACTOR; long built_ns = NOW; }""")
    (workdir / "build.ninja").write_text(f"""
    rule compile
      command = c++ -fPIC -DNOW=$$(date +%s%N) -c $in -o $out
    rule link
      command = c++ -shared $in -o $out
    build {workdir}/twice.o: compile {sources}/twice.cpp
    build {workdir}/twice.so: link {workdir}/twice.o
    """)
    run_ninja(workdir, workdir / "build.ninja", False)
    library = ctypes.CDLL(workdir / "twice.so")
    print(f"built at {ctypes.c_long.in_dll(library, 'built_ns').value};")

    def kernel_function(x):
        return x * ctypes.c_int.in_dll(library, "factor").value
''')
GENERATED = KERNEL.replace("SOURCES", 'workspace / "generated/twice"')


@pytest.fixture
def check(server, tmp_path):
    (tmp_path / "flashinfer/jit").mkdir(parents=True)
    for name, text in {"__init__": "", "jit/__init__": "", "jit/cpp_ext": CPP_EXT}.items():
        (tmp_path / f"flashinfer/{name}.py").write_text(text)

    def run(kernel):
        (tmp_path / "kernel.py").write_text(kernel)
        return server.check(DOUBLE, tmp_path / "kernel.py")

    return run


def built_ns(server, verdict):
    return int(server.log(expect(verdict, "passed")["run_id"]).split("built at ")[1].split(";")[0])


def test_another_kernel_gets_the_module_that_was_built(server, check):
    assert built_ns(server, check(GENERATED)) == built_ns(server, check(GENERATED + "# edited"))


def test_a_module_with_another_configuration_is_another_module(check):
    expect(check(GENERATED), "passed")
    expect(check(GENERATED.replace("FACTOR 2", "FACTOR 3")), "incorrect")
    expect(check(GENERATED), "passed")


def test_a_kernels_own_sources_are_built_where_they_lie(server, check):
    own = KERNEL.replace("SOURCES", 'Path.cwd() / "own"')
    assert built_ns(server, check(own)) < built_ns(server, check(own))
