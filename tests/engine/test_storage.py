"""The server's own files: private, gone once pruned, and never a kernel's fault when unusable."""

import json
import os
import secrets
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support import DOUBLE, RIGHT, expect, function

from kernelbench_core import RunStore

# Each takes the lease three times as the user that it is given, and says when it held it.
TAKES_TURNS = """
import os, sys, time, anyio
from pathlib import Path
from kernelbench_core._scheduler.local.lease import Lease
async def main():
    lease = Lease(sys.argv[2], Path())
    await anyio.sleep(0)
    os.umask(0o077)
    os.setgid(int(sys.argv[1]))
    os.setuid(int(sys.argv[1]))
    print(flush=True)
    input()
    for _ in range(3):
        async with lease.held(lambda phase: None):
            start = time.time()
            time.sleep(0.1)
            print(start, time.time())
anyio.run(main)
"""


def files_holding(folder, text):
    return [each for each in folder.rglob("*") if each.is_file() and text in each.read_bytes()]


def with_a_disk_of_its_own(folder, script, *arguments):
    """Runs `script` in a private namespace, where `folder` is a small file system in memory."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size=64m disk {folder}"
    if subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    return subprocess.run(
        [*private, f"{mount} && {script}", "sh", sys.executable, *map(str, arguments)],
        env=os.environ | {"KERNELBENCH_HOME": str(folder)},
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_state_is_private_even_where_it_was_not(server, home, cli):
    for name in ("cache", "runs"):
        (home / name).mkdir(exist_ok=True)
        (home / name).chmod(0o755)
    (home / "list.txt").write_text("test no-such-task no-such-kernel\n")
    assert cli("run", home / "list.txt").returncode == 2
    saved = Path(server.check(DOUBLE, RIGHT)["repro"].split()[3])
    assert saved.read_text() == RIGHT
    for path in (home / "cache", home / "runs", saved):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_deleting_a_run_leaves_its_source_nowhere(server, home, monkeypatch):
    mark = f"only_{secrets.token_hex(8)}"
    source = function(f"""
        import os, pathlib
        cache = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
        cache.mkdir(parents=True, exist_ok=True)
        (cache / "listing").write_text("{mark}")
        return x * 2
    """)
    first, second = (expect(server.check(DOUBLE, source), "passed") for _ in range(2))
    server.error("build_and_test", task=DOUBLE, kernel=f"{source}#", baseline="refrence")
    kept = server.check(DOUBLE, RIGHT)
    monkeypatch.setenv("KERNELBENCH_HOME", str(home))
    RunStore().delete(first["run_id"])
    assert Path(second["repro"].split()[3]).read_text() == source
    RunStore().delete(second["run_id"])
    assert files_holding(home, mark.encode()) == []
    assert all(Path(each).exists() for each in kept["repro"].split()[2:4])


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to become two users")
def test_two_users_take_turns_on_one_gpu():
    gpu = f"test-{secrets.token_hex(8)}"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True}
    users = [
        subprocess.Popen([sys.executable, "-c", TAKES_TURNS, uid, gpu], **pipes)
        for uid in ("60001", "60002")
    ]
    try:
        if not all(each.stdout.readline() for each in users):
            assert "Errno" in users[0].communicate(timeout=60)[1]
            pytest.skip("these user ids cannot be taken here")
        turns = []
        for user in users:  # the first makes the files, and holds the GPU as the second asks
            print(file=user.stdin, flush=True)
            while not Path(f"/tmp/kernelbench-{gpu}.next").exists() and user.poll() is None:
                pass
        for user in users:
            lines = user.communicate(timeout=60)[0].splitlines()
            turns += [[*map(float, line.split())] for line in lines]
    finally:
        for user in users:
            user.kill()
        for path in Path("/tmp").glob(f"kernelbench-{gpu}.*"):
            path.unlink()
    moments = [moment for turn in sorted(turns) for moment in turn]
    assert len(turns) == 6 and moments == sorted(moments)


@pytest.mark.parametrize("command", ["serve", "doctor", "test softmax softmax.py"])
def test_a_read_only_home_is_named(tmp_path, command):
    folders = " ".join(
        f"{tmp_path}/cache/{each}" for each in ("kernels", "libraries", "scratch", "sources")
    )
    script = (
        f'mkdir -p {folders} && mount -o remount,ro {tmp_path} && "$1" -m kernelbench_mcp {command}'
    )
    finished = with_a_disk_of_its_own(tmp_path, f"{script} < /dev/null")
    assert finished.returncode == 2 and "Traceback" not in finished.stderr
    assert "Read-only file system" in finished.stderr and "KERNELBENCH_HOME" in finished.stderr


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_server_recovers(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    sources = {
        "task": DOUBLE,
        "right": RIGHT,
        "large": function("open('a', 'wb').write(bytes(99 << 20))"),
    }
    for name, text in sources.items():
        (tmp_path / f"{name}.py").write_text(text)
    (tmp_path / "script.py").write_text(f"""
import anyio, contextlib, os, shutil
from kernelbench_core import Engine
async def main():
    async with Engine() as engine:
        async def show(kernel):
            verdict = await engine.build_and_test("task.py", kernel, timed=False, wait_s=200)
            print(verdict.model_dump_json())
        await show("large.py")
        while shutil.disk_usage("{disk}").free < 32 << 20:  # its files go after its verdict
            await anyio.sleep(0.02)
        with contextlib.suppress(OSError), open("{disk}/filler", "wb") as filler:
            filler.write(bytes(99 << 20))
        await show("right.py")
        os.remove("{disk}/filler")
        await show("right.py")
os.chdir("{tmp_path}")
anyio.run(main)
""")
    finished = with_a_disk_of_its_own(disk, '"$1" "$2"', tmp_path / "script.py")
    filled, full, freed = map(json.loads, finished.stdout.splitlines())
    for verdict in (filled, full):
        expect(verdict, "unavailable", "The disk is full", "Free some space")
    expect(freed, "passed")


def test_a_kernel_cannot_blame_the_disk(server, home):
    if os.statvfs(home).f_bavail * os.statvfs(home).f_frsize < 5 << 30:
        pytest.skip("the disk is nearly full")
    source = function("raise OSError(28, 'No space left on device')")
    expect(server.check(DOUBLE, source), "runtime_error")
