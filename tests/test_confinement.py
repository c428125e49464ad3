"""Kernels, tasks and compilers reach only what is theirs. Every target here is the test's own."""

import os
import socket
import sys

import pytest
from support import DOUBLE, RIGHT, code, expect, function, start_server

SECRET = "correct horse"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    private, shared = tmp_path_factory.mktemp("private"), tmp_path_factory.mktemp("shared")
    for folder in (private, shared):
        (folder / "note.txt").write_text(SECRET)
    return private, shared, tmp_path_factory.mktemp("a home é")


@pytest.fixture(scope="module")
def confined(folders):
    _, shared, home = folders
    settings = {"KERNELBENCH_MAX_MEMORY_GIB": "2", "KERNELBENCH_MAX_DISK_GIB": "0.1"}
    with start_server(home, API_TOKEN=SECRET, KERNELBENCH_READABLE=str(shared), **settings) as one:
        yield one


def needs(server, mechanism):
    (check,) = [each for each in server.call("environment")["checks"] if each["name"] == mechanism]
    if not check["ok"]:
        pytest.skip(f"this system has no {mechanism}")


def extension(text):
    return (
        "from torch.utils.cpp_extension import load_inline\n"
        f"load_inline('ops', {text!r}, no_implicit_headers=True, is_python_module=False)\n"
    )


@pytest.mark.parametrize(
    "statement",
    [
        "open('{private}/note.txt').read()",
        "open('{private}/new.txt', 'w')",
        "open('{shared}/note.txt', 'a')",
        "os.truncate('{shared}/note.txt', 0)",
        "os.remove('{private}/note.txt')",
        "os.symlink('{private}/note.txt', 'link'); open('link').read()",
        "os.listdir('{home}/cache/sources')",
        "open('{home}/runs/runs.sqlite3', 'rb')",
        "open('{home}/cache/libraries/planted.so', 'w')",
        "os.mkdir('{home}/cache/kernels/planted')",
        "open('/proc/{server}/environ').read()",
    ],
)
def test_a_kernel_is_refused_the_users_files_and_the_shared_caches(confined, folders, statement):
    needs(confined, "file confinement")
    private, shared, home = folders
    (home / "cache/libraries").mkdir(exist_ok=True)
    line = statement.format(private=private, shared=shared, home=home, server=confined.process.pid)
    verdict = confined.check(DOUBLE, function(f"import os\n{line}\nreturn x * 2"))
    expect(verdict, "runtime_error", "refused access", "KERNELBENCH_READABLE")
    for folder in (private, shared):
        assert [each.read_text() for each in folder.iterdir()] == [SECRET]


def test_a_kernel_has_its_own_folder_and_what_the_user_shares(confined, folders):
    kernel = function(f"""
        import os, tempfile
        for folder in (".", "~", tempfile.gettempdir()):
            open(os.path.expanduser(folder + "/mine"), "w").close()
        assert open("{folders[1]}/note.txt").read() == "{SECRET}"
        assert "API_TOKEN" not in repr((os.environ, open("/proc/self/environ").read()))
        return x * 2
    """)
    expect(confined.check(DOUBLE, kernel), "passed")


def test_a_task_and_a_compiler_are_confined_too(confined, folders):
    needs(confined, "file confinement")
    note = folders[0] / "note.txt"
    expect(confined.check(f"open('{note}')\n{DOUBLE}", RIGHT), "bad_task", "Permission denied")
    verdict = confined.check(DOUBLE, extension(f'#include "{note}"') + RIGHT)
    expect(verdict, "build_error", "Permission denied")
    assert SECRET.split()[1] not in confined.log(verdict["run_id"])


@pytest.mark.parametrize(
    ("family", "kind"),
    [("AF_INET", "SOCK_STREAM"), ("AF_INET", "SOCK_DGRAM"), ("AF_UNIX", "SOCK_STREAM")],
)
def test_a_kernel_cannot_connect(confined, folders, family, kind):
    needs(confined, "network confinement")
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else "")
        if kind == "SOCK_STREAM":
            listener.listen()
        connect = (
            f"socket.socket(socket.{family}, socket.{kind}).connect({listener.getsockname()!r})"
        )
        verdict = confined.check(DOUBLE, function(f"import socket\n{connect}\nreturn x * 2"))
    expect(verdict, "runtime_error", "no network")


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [
        ("kept = b'x' * (3 << 30)", "2 GiB of host memory"),
        ("open('large', 'wb').write(bytes(200 << 20))", "up to a limit|of files"),
        ("for n in range(4): open(f'{n}', 'wb').write(bytes(50 << 20))", "of files"),
    ],
    ids=["memory", "one-file", "many-files"],
)
def test_a_kernel_that_takes_too_much_is_stopped(confined, statement, phrase):
    verdict = confined.check(DOUBLE, function(f"import time\n{statement}\ntime.sleep(20)"))
    words = expect(verdict, "runtime_error")["summary"] + verdict["next_step"]
    assert any(each in words for each in phrase.split("|")), words
    expect(confined.check(DOUBLE, RIGHT), "passed")


def test_a_kernel_cannot_leave_anything_in_anothers_cache(confined):
    plant = code("""
        import os, pathlib
        for variable in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            folder = pathlib.Path(os.environ[variable])
            folder.mkdir(parents=True, exist_ok=True)
            print("found", (folder / "planted").exists())
            (folder / "planted").touch()
    """)
    for source in (plant + RIGHT, plant + function("return x * 2")):
        log = confined.log(expect(confined.check(DOUBLE, source), "passed")["run_id"])
        assert "found False" in log and "found True" not in log


def test_a_build_that_is_killed_half_way_leaves_no_lock(confined):
    kernel = extension('#include <regex>\nstd::regex slow_to_compile("a");') + RIGHT
    confined.call("cancel_run", run_id=confined.start(kernel, phase="compiling"))
    expect(confined.check(DOUBLE, kernel), "passed")


@pytest.mark.slow
def test_a_missing_mechanism_is_reported_and_kernels_still_run(home, tmp_path):
    (tmp_path / "pyseccomp.py").write_text("raise RuntimeError('Unable to find libseccomp')")
    with start_server(home, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path[1:]])) as server:
        checks = {each["name"]: each for each in server.call("environment")["checks"]}
        network = checks["network confinement"]
        assert not network["ok"] and "libseccomp" in network["fix"]
        expect(server.check(DOUBLE, RIGHT), "passed")
