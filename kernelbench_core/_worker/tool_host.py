"""A worker that runs Nsight Compute or the sanitizer. They must start their target themselves.

The target is an ordinary worker, started anew with `python -m`. It takes over the host's channel
until it exits, and the host then sends what the tool found. The host runs no task or kernel.
It also starts the Python in which a package is tried before it is shipped.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from .._contracts.messages.channel import Channel
from .._contracts.messages.examination import HOST_ORDERS, TOOL_LOG, TOOL_REPORT, Install, ToolEnded
from .._contracts.policy import Policy
from . import installed, roles
from .sandbox.confine import confine
from .sandbox.scratch import move_in

_MAX_TEXT_BYTES = 2 << 20


def main(channel: Channel, builds: Channel, scratch: Path, policy: Policy) -> NoReturn:
    confine(scratch, policy, for_tool=True)
    move_in(scratch)
    if isinstance(order := channel.receive(HOST_ORDERS), Install):
        installed.serve(channel, order, scratch, policy)
    fds = [channel.socket.fileno(), builds.socket.fileno()]
    target = [
        sys.executable,
        "-Pum",
        f"{__package__}.tool_host",
        *map(str, fds),
        policy.model_dump_json(),
    ]
    environment = os.environ | order.environment | {"LC_ALL": "C.UTF-8"}
    subprocess.run([*order.command, *target], env=environment, pass_fds=fds)
    log, report, table = scratch / TOOL_LOG, scratch / TOOL_REPORT, b""
    if order.tabulate and report.is_file():
        table = subprocess.run(order.tabulate, env=environment, stdout=subprocess.PIPE).stdout
    ended = ToolEnded(log=_start_of(log), table=table[:_MAX_TEXT_BYTES].decode(errors="replace"))
    channel.send(ended, [os.open(report, os.O_RDONLY)] if report.is_file() else [])
    os._exit(0)


def _start_of(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(_MAX_TEXT_BYTES).decode(errors="replace")


def _be_the_target() -> NoReturn:
    *fds, policy = sys.argv[1:]
    channel, builds = (Channel(socket.socket(fileno=int(fd)), takes_fds=True) for fd in fds)
    # Warming up would start CUPTI, which cannot share the GPU's counters with the tool.
    roles.main(channel, builds, Path.cwd(), Policy.model_validate_json(policy), "tool_host")


if __name__ == "__main__":
    _be_the_target()
