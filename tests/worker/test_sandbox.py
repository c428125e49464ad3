"""Kernels, tasks and compilers reach only what is theirs. Every target here is the test's own."""

import os
import shutil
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
def project(tmp_path_factory):
    """On the import path and the library path, but not installed."""
    root = tmp_path_factory.mktemp("project")
    secrets = ".env notes.txt settings.yaml .git/config mine/.env mine/credentials.json"
    files = dict.fromkeys(secrets.split(), SECRET) | {
        "mine/service.yaml": f"api_key: {SECRET}",
        "mine/secrets/db.txt": SECRET,
        "mine/db.properties": f"db.password={SECRET}",
        "mine/__init__.py": "",
        "mine/tables/per_token.json": '{"name": "double", "factor": 2}',
        "top.py": "FACTOR = 2",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "link.py").symlink_to(root / ".env")
    return root


@pytest.fixture(scope="module")
def confined(folders, project):
    _, shared, home = folders
    settings = {"KERNELBENCH_MAX_MEMORY_GIB": "2", "KERNELBENCH_MAX_DISK_GIB": "0.1"}
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        settings[name] = os.pathsep.join(filter(None, [str(project), os.getenv(name)]))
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
        "open('/proc/{server}/cmdline').read()",
        "open('/proc/{server}/task/{server}/cmdline').read()",
        "open('{project}/.env').read()",
        "open('{project}/notes.txt').read()",
        "open('{project}/settings.yaml').read()",
        "open('{project}/.git/config').read()",
        "open('{project}/mine/.env').read()",
        "open('{project}/mine/credentials.json').read()",
        "open('{project}/mine/service.yaml').read()",
        "open('{project}/mine/secrets/db.txt').read()",
        "open('{project}/mine/db.properties').read()",
    ],
)
def test_a_kernel_is_refused_the_users_files_and_the_shared_caches(
    confined, folders, project, statement
):
    needs(confined, "file confinement")
    private, shared, home = folders
    (home / "cache/libraries").mkdir(exist_ok=True)
    line = statement.format(
        private=private, shared=shared, home=home, project=project, server=confined.process.pid
    )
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


def test_a_project_on_the_import_path_is_imported_as_it_is_now(confined, project):
    task = "import top\n" + DOUBLE.replace("x * 2", "x * top.FACTOR")
    kernel = function("""
        import importlib.resources, json
        table = importlib.resources.files("mine") / "tables/per_token.json"
        return x * json.loads(table.read_text())["factor"]
    """)
    expect(confined.check(task, kernel), "passed")
    (project / "new").write_text("FACTOR = 30")
    (project / "new").replace(project / "top.py")  # as an editor saves
    expect(confined.check(task, kernel), "incorrect")
    expect(confined.check(task, function("return x * 30")), "passed")


@pytest.mark.parametrize(
    ("name", "text", "is_for_kernels", "is_for_tasks"),
    [
        ("tiles.json", '{"64": {"BLOCK": 128, "scale": 1e-3, "even": true}}', True, True),
        ("tiles.yaml", "block: 128\nsizes:\n  - 1\n  - {a: 2}", True, True),
        ("tiles.toml", "[small]\nblock = [1, 2]", True, True),
        ("model.json", '{"dtype": "bf16", "eos_token": "</s>"}', False, True),
        ("deploy.yaml", "host: correct horse", False, True),
        ("deploy.toml", 'db_password = "correct horse"', False, False),
        ("pin.json", '{"token": 1234}', False, False),
        ("credentials.json", '["correct horse"]', False, False),
        (".hidden.json", "[1, 2]", False, False),
    ],
)
def test_a_file_beside_the_code_comes_along_only_if_it_is_its_data(
    confined, tmp_path, name, text, is_for_kernels, is_for_tasks
):
    (tmp_path / name).write_text(text)
    reads = f"import pathlib\nprint((pathlib.Path(__file__).parent / {name!r}).read_text())\n"
    (tmp_path / "helper.py").write_text(reads)
    (tmp_path / "kernel.py").write_text(f"import helper\n{RIGHT}")
    (tmp_path / "task.py").write_text(reads + DOUBLE)
    verdict = confined.check(DOUBLE, tmp_path / "kernel.py")
    assert (text in confined.log(verdict["run_id"])) == is_for_kernels
    assert ("KERNELBENCH_READABLE" in verdict["next_step"]) != is_for_kernels
    both = confined.check(tmp_path / "task.py", tmp_path / "kernel.py")
    expect(both, "passed" if is_for_tasks else "bad_task")


def test_a_project_s_state_does_not_outlast_a_job(confined, project):
    (project / "counter.py").write_text("loads = []")
    task = "import counter\ncounter.loads.append(1)\n"
    task += DOUBLE.replace("x * 2", "x * 2 * len(counter.loads)")
    for _ in range(2):
        expect(confined.check(task, RIGHT), "passed")


@pytest.mark.slow
def test_a_kernel_whose_project_was_edited_is_other_code(confined, project):
    def standing(kernel, wait):
        (project / "pace.py").write_text(f"import time\ndef wait(): {wait}")
        options = {"task": f"{DOUBLE}# pace\n", "timer": "wall", "samples": 10}
        return confined.finish("benchmark", kernel=kernel, **options)["against_best"]["standing"]

    source = "import pace\n" + function("pace.wait()\nreturn x + x")
    slowly = "time.sleep(0.04)"
    assert [standing(source, wait) for wait in (slowly, "pass")] == ["first", "beats"]
    assert standing(source.replace("pace.wait()", "pace.time.sleep(0.002)"), slowly) != "beats"


def test_a_shared_file_comes_along_whatever_it_holds(confined, folders, tmp_path):
    for folder, status in ((folders[1], "passed"), (tmp_path, "build_error")):
        (beside := folder / "beside").mkdir()
        (beside / "key.json").write_text('"2"')
        (beside / "k.py").write_text(f"open('key.json')\n{RIGHT}")
        expect(confined.check(DOUBLE, beside / "k.py"), status)
        shutil.rmtree(beside)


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


@pytest.mark.slow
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
