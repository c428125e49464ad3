"""Building a package's wheel, installing it and running its own tests, as its users would.

That takes a new Python, since this one has our code loaded and torch's builders replaced.
"""

import os
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from ...._build.extensions.plan import select_compilers
from ...._contracts.errors import shorten
from ...._contracts.messages.examination import MAX_MESSAGE_CHARS, PackageTest, Tried, TryPackage

_BUILD = "from setuptools import build_meta; build_meta.build_wheel('dist')"
_TEST = """
import sys
sys.modules["kernelbench_core"] = sys.modules["kernelbench_mcp"] = None  # so that imports fail
sys.path.insert(0, sys.argv[1])
import pytest
sys.exit(pytest.main(sys.argv[2:]))
"""
_OPTIONS = ("-x", "-q", "--tb=short", "-p", "no:cacheprovider", "--import-mode=importlib")


def try_package(order: TryPackage, scratch: Path) -> Tried:
    source, site, report = scratch / "package", scratch / "site", scratch / "report.xml"
    for name, content in order.files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    if order.compiles:
        select_compilers(with_cuda=order.compiles == "cuda")
    built = subprocess.run(
        [sys.executable, "-c", _BUILD], cwd=source, capture_output=True, text=True, check=False
    )
    if built.returncode:
        print(built.stdout, built.stderr)
        return _failed("install", built.stderr.strip().rpartition("\n")[2])
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    command = [
        sys.executable,
        "-P",
        "-c",
        _TEST,
        str(site),
        "tests",
        f"--junitxml={report}",
        *_OPTIONS,
    ]
    settings = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ending = subprocess.run(command, cwd=source, env=settings, check=False)
    if not report.exists():
        return _failed("crash", f"exit code {ending.returncode}")
    return Tried(tests=list(map(_test_of, ElementTree.parse(report).iter("testcase"))))


def _test_of(case: ElementTree.Element) -> PackageTest:
    name = case.get("name", "").partition("[")[0].removeprefix("test_")
    if not case.get("classname"):  # the file could not be collected
        name = "import"
    for fault in (each for each in case if each.tag in ("failure", "error")):
        lines = [each[1:].strip() for each in (fault.text or "").splitlines() if each[:2] == "E "]
        message = " ".join(lines[-1:] if name == "import" else [fault.get("message", "")])
        return _failed(name, message).tests[0]
    return PackageTest(
        name=name[:100], outcome="passed" if case.find("skipped") is None else "skipped"
    )


def _failed(name: str, message: str) -> Tried:
    message = shorten(" ".join(message.split()), MAX_MESSAGE_CHARS)
    return Tried(tests=[PackageTest(name=name[:100], outcome="failed", message=message)])
