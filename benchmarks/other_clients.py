"""The official conformance suite, Inspector's CLI and a 1.x Python client, against `serve --http`.

python benchmarks/other_clients.py --node-bin FOLDER --old-python PYTHON

FOLDER holds the programs `conformance` and `mcp-inspector`, and PYTHON has mcp 1.x.
"""

import argparse
import json
import subprocess
import tempfile
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from harness import HttpServer, fresh_http_server
from soak import ON_THE_CPU, TASK

# The others need tools, resources or features that only the suite's own example server has.
SCENARIOS = """
    server-initialize ping tools-list resources-list prompts-list dns-rebinding-protection
    server-sse-multiple-streams
"""
ARGUMENTS = {"task": TASK.format(rows=8), "kernel": ON_THE_CPU}
OLD_CLIENT = """
import anyio, httpx, json, sys
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
url, token, arguments = json.load(sys.stdin)
async def main():
    phases = []
    async def note(*progress): phases.append(progress)
    headers = {"Authorization": f"Bearer {token}"}
    http = httpx.AsyncClient(headers=headers, timeout=99, trust_env=False)
    async with http, streamable_http_client(url, http_client=http) as (read, write, _):
        async with ClientSession(read, write) as session:
            await session.initialize()
            reply = await session.call_tool("build_and_test", arguments, progress_callback=note)
    assert reply.structuredContent["status"] == "passed" and phases
anyio.run(main)
"""


def token_adding_proxy(server: HttpServer) -> ThreadingHTTPServer:
    """The suite cannot send a token. Its other headers, Host among them, pass unchanged."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = dict(self.headers) | {"Authorization": f"Bearer {server.token}"}
            connection = HTTPConnection(urlsplit(server.url).netloc)
            connection.request(self.command, self.path, body, headers)
            reply = connection.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            while chunk := reply.read1():
                self.wfile.write(chunk)

        do_GET = do_POST = do_DELETE = forward

    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    return proxy


def passes(name: str, command: list[str | Path], sign: str = "", sent: str = "") -> bool:
    with tempfile.TemporaryDirectory() as folder:
        ran = subprocess.run(command, input=sent, capture_output=True, text=True, cwd=folder)
    is_right = ran.returncode == 0 and sign in ran.stdout
    print(f"{name}: {'passed' if is_right else ran.stdout + ran.stderr}", flush=True)
    return is_right


def try_all(server: HttpServer, node_bin: Path, old_python: Path) -> bool:
    proxied = f"http://127.0.0.1:{token_adding_proxy(server).server_port}/mcp"
    suite: list[str | Path] = [node_bin / "conformance", "server", "--url", proxied, "--scenario"]
    results = [passes(each, [*suite, each], ", 0 failed") for each in SCENARIOS.split()]
    sent = json.dumps([server.url, server.token, ARGUMENTS])
    results.append(passes("a 1.x client", [old_python, "-c", OLD_CLIENT], sent=sent))
    inspector: list[str | Path] = [node_bin / "mcp-inspector", "--cli", server.url]
    inspector += ["--transport", "http", "--header", f"Authorization: Bearer {server.token}"]
    results.append(passes("Inspector's list", [*inspector, "--method", "tools/list"], '"tune"'))
    inspector += ["--method", "tools/call", "--tool-name", "build_and_test", "--tool-arg"]
    inspector += [f"{name}={value}" for name, value in ARGUMENTS.items()]
    return passes("Inspector's call", inspector, '"status": "passed"') and all(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--node-bin", type=Path, required=True)
    parser.add_argument("--old-python", type=Path, required=True)
    options = parser.parse_args()
    with fresh_http_server() as started:
        paths = options.node_bin.absolute(), options.old_python.absolute()
        raise SystemExit(0 if try_all(started, *paths) else 1)
