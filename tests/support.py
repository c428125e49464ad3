"""A real MCP client on a real server process, made synchronous for the tests."""

import contextlib
import functools
import importlib.util
import json
import os
import re
import runpy
import shutil
import sys
import textwrap
import time
from pathlib import Path

import httpx2
import psutil
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from kernelbench_core._scheduler.service import processes

ROOT = Path(__file__).resolve().parent.parent
TASKS = ROOT / "tasks"
SERVE = [sys.executable, "-P", "-m", "kernelbench_mcp", "serve"]
WAIT_LIMIT_S = 60

needs_nvcc = pytest.mark.skipif(
    not (shutil.which("nvcc") or Path("/usr/local/cuda/bin/nvcc").exists()), reason="needs nvcc"
)
needs_ncu = pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")


def load_task(name):
    """The globals of one of the catalogue's."""
    return runpy.run_path(str(TASKS / name / "task.py"))


def needs_package(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


def code(text):
    """Source text with `import torch` as line 1, so the text's own first line is line 2."""
    return "import torch" + textwrap.dedent(text)


def function(body, arguments="x"):
    """A kernel whose body starts at line 3."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f"import torch\ndef kernel_function({arguments}):\n{lines}\n"


DOUBLE = code("""
    CASES = [{"rows": 64, "cols": 200}]
    def make_inputs(rows, cols):
        return (torch.randn(rows, cols),)
    def reference(x):
        return x * 2
""")
# Its reference repeats its work, so that no kernel is ever measurably slower.
SLOW_ADD = code("""
    CASES = [{"n": 1 << 20}]
    def make_inputs(n):
        return torch.randn(n), torch.randn(n)
    def reference(x, y):
        return [x + y for _ in range(4)][0]
""")
RIGHT = function("return x + x")
WRONG = function("return x * 3")
# Bounded, so that a test that fails to kill it leaves nothing for long.
SLEEPER = function("import time\ntime.sleep(120)")


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def wait_until(condition):
    deadline = time.monotonic() + WAIT_LIMIT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def services_under(folder):
    """Each resident service whose home lies there, with its socket."""
    return {
        process: Path(words[3])
        for process in psutil.process_iter(["cmdline"])
        if (words := process.info["cmdline"] or [])[2:3] == [f"{processes.__package__}.main"]
        and Path(words[3]).is_relative_to(folder)
    }


def stop_services_under(folder):
    for cache in {socket.parent.parent for socket in services_under(folder).values()}:
        processes.stop(cache)


class Server:
    def __init__(self, portal, client, process):
        self.portal, self.client, self.process = portal, client, process

    def raw(self, tool, arguments, **options):
        return self.portal.call(
            functools.partial(self.client.call_tool, tool, arguments, **options)
        )

    def call(self, tool, /, **arguments):
        reply = self.raw(tool, arguments)
        assert not reply.is_error, reply.content[0].text
        if tool != "get_task":
            assert len(reply.content[0].text.encode()) < 8000
        assert json.loads(reply.content[0].text) == reply.structured_content
        return reply.structured_content

    def error(self, tool, /, **arguments):
        reply = self.raw(tool, arguments)
        assert reply.is_error, reply.structured_content
        return reply.content[0].text

    def finish(self, tool, /, **arguments):
        return self.call(tool, wait_s=600, **arguments)

    def test(self, task, kernel, **options):
        return self.finish("build_and_test", task=str(task), kernel=str(kernel), **options)

    def check(self, task, kernel, **options):
        return self.test(task, kernel, timed=False, **options)

    def log(self, run_id, file="log"):
        text, offset = "", 0
        while offset is not None:
            page = self.call("get_run", run_id=run_id, log_offset=offset, file=file)
            text, offset = text + page["log"], page["next_log_offset"]
        return text

    def start(self, kernel, phase="checking", **options):
        """Submit without waiting, and return the run's id once it has reached `phase`."""
        run_id = self.call("build_and_test", task=DOUBLE, kernel=kernel, wait_s=0, **options)[
            "run_id"
        ]
        wait_until(lambda: phase in self.call("get_run", run_id=run_id, wait_s=0)["log"])
        return run_id


@contextlib.contextmanager
def start_server(home, *, command=SERVE, mode="auto", may_join=False, **environment):
    """It has workers of its own, unless it `may_join` a service that a command has left."""
    if not may_join:
        stop_services_under(home)
    launch = StdioServerParameters(
        command=command[0],
        args=command[1:],
        env={**os.environ, "KERNELBENCH_HOME": str(home), **environment},
    )
    before = set(psutil.Process().children())
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(launch, mode=mode)) as client,
    ):
        (process,) = set(psutil.Process().children()) - before
        yield Server(portal, client, process)


class HttpServer:
    """`serve --http` on a free port of the loopback address."""

    def __init__(self, process, errors):
        self.process, self._errors = process, errors
        self.url = wait_until(lambda: re.search(r"Serving (\S+)\n", self.printed))[1]

    @property
    def printed(self):
        return self._errors.read_text()

    @contextlib.contextmanager
    def client(self, token, name="", mode="auto"):
        headers = {"Authorization": f"Bearer {token}", "X-Client-Name": name}
        http = httpx2.AsyncClient(headers=headers, timeout=600, trust_env=False)
        transport = streamable_http_client(self.url, http_client=http)
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(http),
            portal.wrap_async_context_manager(Client(transport, mode=mode)) as client,
        ):
            yield Server(portal, client, self.process)


@contextlib.contextmanager
def start_http_server(home, *flags, **environment):
    errors = home / "errors.txt"
    with errors.open("w") as file:
        process = psutil.Popen(
            [*SERVE, "--http", "--port", "0", *map(str, flags)],
            env={**os.environ, "KERNELBENCH_HOME": str(home), **environment},
            stderr=file,
        )
    try:
        yield HttpServer(process, errors)
    finally:
        process.terminate()
        process.wait(WAIT_LIMIT_S)


def libraries(home):
    return set(home.glob("cache/libraries/*"))


def expect(result, status, *phrases):
    assert result["status"] == status, result
    for phrase in phrases:
        assert phrase in f"{result['summary']} {result['next_step']}", result
    return result


def slow_case(*values):
    return pytest.param(*values, marks=pytest.mark.slow)
