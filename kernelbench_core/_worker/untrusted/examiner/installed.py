"""Building a package's wheel, installing it and running its own tests, as its users would.

That takes a new Python, since this one has our code loaded and torch's builders replaced.
"""

import os
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from ...._contracts.errors import shorten
from ...._contracts.messages.examination import MAX_MESSAGE_CHARS, Install, PackageTest, Tried

_SOURCE, _SITE, _REPORT = "package", "site", "report.xml"
_WHEEL = "from setuptools import build_meta; build_meta.build_wheel('dist')"
_WITHOUT_US = """
import sys
sys.modules["kernelbench_core"] = sys.modules["kernelbench_mcp"] = None  # so that imports fail
sys.path.insert(0, sys.argv[1])
"""
_COMPILE = """
import importlib
guards, kernels = (importlib.import_module(sys.argv[2] + each) for each in sys.argv[3:])
for each in vars(guards).values():
    if isinstance(each, kernels.Kernel):
        each.build()
"""
_TEST = "import pytest; sys.exit(pytest.main(sys.argv[2:]))"
_OPTIONS = ("-x", "-q", "--tb=short", "-p", "no:cacheprovider", "--import-mode=importlib")


def install(order: Install, scratch: Path) -> Tried:
    """It leaves the GPU alone. A kernel that does not compile is for the tests to report."""
    from ...._build.extensions.plan import select_compilers  # the zygote may not import it

    source = scratch / _SOURCE
    for name, content in order.files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    built = subprocess.run(
        [sys.executable, "-c", _WHEEL], cwd=source, capture_output=True, text=True
    )
    if built.returncode:
        print(built.stdout, built.stderr)
        return Tried(tests=[_failed("install", built.stderr.strip().rpartition("\n")[2])])
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(scratch / _SITE)
    if order.compiles:
        select_compilers(with_cuda=order.compiles == "cuda")
        modules = order.name, "._guards", "._runtime.kernels"
        _python(scratch, _COMPILE, *modules, CUDA_VISIBLE_DEVICES="")
    return Tried(tests=[PackageTest(name="install", outcome="passed")])


def run_tests(scratch: Path) -> Tried:
    options = "tests", f"--junitxml={scratch / _REPORT}", *_OPTIONS
    exit_code = _python(scratch, _TEST, *options, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    if not (scratch / _REPORT).exists():
        return Tried(tests=[_failed("crash", f"exit code {exit_code}")])
    return Tried(tests=list(map(_test_of, ElementTree.parse(scratch / _REPORT).iter("testcase"))))


def _python(scratch: Path, code: str, *arguments: str, **settings: str) -> int:
    command = [sys.executable, "-P", "-c", _WITHOUT_US + code, str(scratch / _SITE), *arguments]
    return subprocess.run(command, cwd=scratch / _SOURCE, env=os.environ | settings).returncode


def _test_of(case: ElementTree.Element) -> PackageTest:
    name = case.get("name", "").partition("[")[0].removeprefix("test_")[:100]
    if not case.get("classname"):  # the file could not be collected
        name = "import"
    for fault in (each for each in case if each.tag in ("failure", "error")):
        lines = [each[1:].strip() for each in (fault.text or "").splitlines() if each[:2] == "E "]
        return _failed(name, " ".join(lines[-1:]) if name == "import" else fault.get("message", ""))
    return PackageTest(name=name, outcome="passed" if case.find("skipped") is None else "skipped")


def _failed(name: str, message: str) -> PackageTest:
    message = shorten(" ".join(message.split()), MAX_MESSAGE_CHARS)
    return PackageTest(name=name, outcome="failed", message=message)
