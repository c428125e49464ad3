"""The run store: `history`, `run:ID`, export and pruning, under two servers and under SIGKILL."""

import contextlib
import csv
import io
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import DOUBLE, RIGHT, ROOT, SLEEPER, WRONG, codes, expect, function, start_server

from kernelbench_core import RequestError, RunStore
from kernelbench_core._results.store.database import VERSION

SLOW = function("for _ in range(300):\n    y = x + x\nreturn y")
FORMULA = "=1+1 'or' \"é\""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "double.py"
    path.write_text(f"{DOUBLE}# It has no best kernel yet.\n")
    return str(path)


@pytest.fixture(scope="module")
def runs(server, task):
    sent = {"slow": SLOW, "wrong": WRONG, "fast": RIGHT, "again": SLOW}
    return {
        name: server.test(task, kernel, tag=FORMULA if kernel is SLOW else "")
        for name, kernel in sent.items()
    }


@pytest.fixture
def store_of(monkeypatch):
    def open_store(home):
        monkeypatch.setenv("KERNELBENCH_HOME", str(home))
        return RunStore()

    return open_store


def ids(results):
    return [each["run_id"] for each in results]


def database(home):
    return contextlib.closing(sqlite3.connect(home / "runs/runs.sqlite3", isolation_level=None))


def test_a_verdict_says_where_it_stands_among_earlier_runs(runs):
    slow, wrong, fast, again = runs.values()
    assert slow["against_best"]["standing"] == "first" and not wrong.get("against_best")
    expect(fast, "passed", "It beats the best so far", f"run:{slow['run_id']}")
    assert fast["against_best"]["standing"] == "beats" and fast["against_best"]["speedup"] > 5
    expect(again, "passed", f"is still run:{fast['run_id']}")
    assert again["against_best"]["standing"] == "trails"


def test_a_best_that_was_timed_in_the_same_run_is_judged_by_that_timing(server, tmp_path):
    task, busy = f"{DOUBLE}# drift\n", tmp_path / "busy"
    body = f"if os.path.exists({str(busy)!r}): time.sleep(0.02)\nreturn x + x"
    busy.touch()
    best = server.test(task, f"import os, time\n{function(body)}")
    busy.unlink()
    verdict = server.test(task, SLOW, baseline=f"run:{best['run_id']}")
    assert verdict["against_best"] == {
        "standing": "trails",
        "run_id": best["run_id"],
        "speedup": verdict["speedup"],
    }


def test_a_kernel_sent_again_ties_with_itself(server):
    task, source = f"{DOUBLE}# again\n", function("return x.sin().exp() * 0 + x * 2")
    first, *later = (server.test(task, source) for _ in range(8))
    assert {each["against_best"]["standing"] for each in later} == {"ties"}
    assert ids(server.call("history", task=task)["best"]) == ids([first])


def drifting(clock, drift, length, *, on_gpu):
    """Its time is in proportion to `length`, and to `drift` while the file `clock` exists."""
    factor = f"({drift} if os.path.exists({str(clock)!r}) else 1)"
    # Device time leaves out a sleep on the host.
    wait = "torch.cuda._sleep(int(1e6 * {} * {}))" if on_gpu else "time.sleep(0.02 * {} * {})"
    return "import os, time\n" + function(f"{wait.format(length, factor)}\nreturn x + x")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_slow_at_first", "on_host", "on_device", "standing"),
    [
        (True, (3, 1.00001), (1.15, 1.00001), "ties"),
        (True, (5, 3), (1.15, 1.07), "trails"),
        (False, (5, 0.6), (1.15, 0.93), "beats"),
    ],
)
def test_a_close_call_is_timed_beside_the_best_so_drift_decides_nothing(
    server, tmp_path, is_slow_at_first, on_host, on_device, standing
):
    task, clock = f"{DOUBLE}# {tmp_path}\n", tmp_path / "slow"
    on_gpu = bool(server.call("environment")["gpu"])
    drift, length = on_device if on_gpu else on_host
    clock.touch() if is_slow_at_first else None
    best = server.test(task, drifting(clock, drift, 1, on_gpu=on_gpu))
    clock.unlink() if is_slow_at_first else clock.touch()
    later = server.test(task, drifting(clock, drift, length, on_gpu=on_gpu))
    assert later["against_best"]["standing"] == standing
    assert f"beside the best so far, run:{best['run_id']}" in server.log(later["run_id"])
    kept = later if standing == "beats" else best
    assert ids(server.call("history", task=task)["best"]) == ids([kept])


def test_runs_are_rivals_by_the_timer_that_was_used(cpu_server):
    task = f"{DOUBLE}# timers\n"
    asked = [
        cpu_server.finish("benchmark", task=task, kernel=RIGHT, timer=timer, samples=5)
        for timer in ("trace", "wall", "events")
    ]
    assert [each["against_best"]["standing"] for each in asked] == ["first", "ties", "ties"]
    assert [each["timer"] for each in cpu_server.call("history", task=task)["best"]] == ["wall"]


@pytest.mark.slow
def test_a_stored_hotspot_is_still_a_task(tmp_path, cli):
    shutil.copytree(ROOT / "tests/stores/3", tmp_path / "runs")
    (folder,) = tmp_path.glob("runs/files/*/Model")
    (tmp_path / "kernel.py").write_text(function("return (x * w).softmax(-1)", "x, w"))
    task = f"run:{folder.parent.name}/Model"
    assert cli("test", task, "kernel.py", KERNELBENCH_HOME=str(tmp_path)).returncode == 0


def test_wall_times_in_a_store_of_format_1_leave_the_contest_of_device_times(tmp_path, store_of):
    shutil.copytree(ROOT / "tests/stores/1", tmp_path / "runs")
    with database(tmp_path) as connection:
        number, run_id = connection.execute(
            "SELECT number, run_id FROM runs WHERE contest IS NOT NULL ORDER BY number"
        ).fetchone()
        connection.execute("UPDATE runs SET kernel_us = 0.001 WHERE number = ?", [number])
        wall = """UPDATE details SET result = replace(result, '"trace"', '"wall"') WHERE run = ?"""
        connection.execute(wall, [number])
    best = store_of(tmp_path).history().best
    assert {each.timer for each in best if each.run_id == run_id} == {"wall"}
    assert len(best) == 3 and {each.timer for each in best if each.run_id != run_id} == {"trace"}


@pytest.mark.parametrize(
    "damage",
    [
        "details SET figures = '{\"low' WHERE run",
        "details SET figures = '{}' WHERE run",
        "details SET result = 'nul' WHERE run",
        "details SET result = CAST(x'7bff7d' AS TEXT) WHERE run",
        "runs SET status = 'pass?d', kernel_us = 'fast' WHERE number",
    ],
)
def test_a_damaged_run_is_named_and_hides_no_other(tmp_path, store_of, cli, damage):
    shutil.copytree(ROOT / f"tests/stores/{VERSION}", tmp_path / "runs")
    store = store_of(tmp_path)
    before = store.history()
    victim = before.best[0].run_id
    with database(tmp_path) as connection:
        connection.execute(
            f"UPDATE {damage} = (SELECT number FROM runs WHERE run_id = ?)", [victim]
        )
    after = store.history()
    assert after.damaged == [victim] and victim not in [each.run_id for each in after.best]
    assert [each.run_id for each in after.runs] == [each.run_id for each in before.runs]
    exported = cli("export", KERNELBENCH_HOME=str(tmp_path))
    assert len(exported.stdout.splitlines()) == before.total and victim in exported.stderr
    store.delete(victim)
    assert store.history().damaged == [] and store.prune(older_than_days=0)


def test_a_run_with_damaged_sources_is_exported_without_them(tmp_path, store_of):
    shutil.copytree(ROOT / f"tests/stores/{VERSION}", tmp_path / "runs")
    with database(tmp_path) as connection:
        connection.execute("UPDATE snapshots SET snapshot = '{' WHERE instr(snapshot, '* total')")
    store = store_of(tmp_path)
    damaged = [each for each in store.export() if "damaged" in each]
    assert damaged and all(each["damaged"] == ["sources"] and each["log"] for each in damaged)
    with pytest.raises(RequestError, match=f"{damaged[0]['run_id']} is damaged"):
        store.read(damaged[0]["run_id"], "kernel")
    assert "<html" in store.report("softmax")


def test_history_filters_pages_and_names_the_best(server, task, runs):
    slow, wrong, fast, again = ids(runs.values())
    first = server.call("history", task=task, limit=3)
    assert (ids(first["runs"]), first["total"]) == ([again, fast, wrong], 4)
    assert (ids(first["best"]), first["best"][0]["cases"]) == ([fast], ["rows=64,cols=200"])
    last = server.call("history", task=task, offset=first["next_offset"])
    assert (ids(last["runs"]), last["next_offset"]) == ([slow], None)
    assert ids(server.call("history", task=task, status="incorrect")["runs"]) == [wrong]
    tagged = server.call("history", tag=FORMULA)
    assert ids(tagged["runs"]) == [again, slow] and ids(tagged["best"])[0] in (again, slow)
    assert server.call("history", tag="' OR 1 --")["total"] == 0


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"status": "pased"}, "Did you mean 'passed'?"),
        ({"task": "sofmax"}, "Did you mean 'softmax'?"),
        ({"limit": -1}, "limit must be"),
    ],
)
def test_a_bad_filter_is_refused(server, arguments, phrase):
    assert phrase in server.error("history", **arguments)


@pytest.mark.slow
def test_runs_outlast_a_killed_server_and_another_can_use_them(server, home, task, runs):
    with contextlib.suppress(Exception), start_server(home) as other:
        shared = other.test(task, f"run:{runs['fast']['run_id']}", baseline=SLOW, dtype="fp16")
        running = other.start(SLEEPER)
        seen = server.call("get_run", run_id=running, wait_s=0)["status"]
        refusal = server.error("cancel_run", run_id=running)
        other.process.kill()
    assert seen == "running" and "another server's" in refusal
    expect(server.finish("get_run", run_id=running)["result"], "cancelled", "server stopped")
    assert server.log(running, "kernel") == SLEEPER
    assert server.call("get_run", run_id=shared["run_id"])["result"] == expect(shared, "passed")
    assert "] passed" in server.log(shared["run_id"])
    slower = server.test(DOUBLE, SLOW, baseline=f"run:{shared['run_id']}")
    assert slower["baseline"] == f"run:{shared['run_id']}" and slower["speedup_high"] < 0.2


def test_writers_that_are_killed_at_any_moment_leave_whole_runs(python, tmp_path, store_of):
    script = ROOT / "tests/stores/write_until_killed.py"
    with ThreadPoolExecutor() as threads:
        writers = list(
            threads.map(lambda _: python(script, KERNELBENCH_HOME=str(tmp_path)), range(2))
        )
    acknowledged = {run_id for each in writers for run_id in each.stdout.split()}
    assert [each.stderr for each in writers] == ["", ""] and len(acknowledged) > 10
    stored = {each["run_id"]: each for each in store_of(tmp_path).export()}
    assert acknowledged <= stored.keys()
    assert all(each["sources"] and each["log"] for each in stored.values())
    with database(tmp_path) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_an_export_has_all_of_a_run_and_its_text_stays_text(cli, task, runs):
    lines = cli("export", task, "--tag", FORMULA).stdout.splitlines()
    slow, _ = map(json.loads, lines)
    assert (slow["tag"], slow["result"]["speedup"]) == (FORMULA, runs["slow"]["speedup"])
    assert [list(each["files"].values()) for each in slow["sources"]][1] == [SLOW]
    assert slow["options"]["seed"] == runs["slow"]["seed"]
    assert slow["environment"]["torch_version"] and "] passed" in slow["log"]
    rows = list(csv.DictReader(io.StringIO(cli("export", task, "--format", "csv").stdout)))
    assert ids(rows)[:4] == ids(runs.values()) and rows[0]["tag"] == f"'{FORMULA}"


def test_a_pipe_gets_tables_unfolded(cli):
    case = "batch=4,heads=32,kv_heads=8,length=2048,head_dim=128"
    assert case in cli("tasks").stdout and case not in cli("tasks", COLUMNS="80").stdout


@pytest.mark.slow
def test_the_command_line_lists_and_shows_runs(cli, task, runs):
    fast = runs["fast"]["run_id"]
    assert all(each in cli("history", task).stdout for each in ids(runs.values()))
    assert cli("show", f"run:{fast}", "kernel").stdout == RIGHT
    unknown = cli("show", fast[:-1])
    assert unknown.returncode == 2 and f"Did you mean '{fast}'?" in unknown.stderr


@pytest.mark.parametrize("limit", [{"older_than_days": 0}, {"max_gib": 0}])
def test_pruning_spares_the_best_and_what_is_within_limits(
    home, tmp_path, store_of, task, runs, limit
):
    shutil.copytree(home / "runs", tmp_path / "runs")
    store = store_of(tmp_path)
    before = store.history(task)
    assert store.prune(older_than_days=1, max_gib=1) == 0
    assert store.prune(**limit) >= 3
    after = store.history(task)
    assert after.best == before.best and after.total == len(after.best)
    assert store.read(runs["fast"]["run_id"], "kernel") == RIGHT
    with pytest.raises(RequestError, match="Give an age"):
        store.prune()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_store_of_every_format_opens_whole(tmp_path, store_of, version):
    shutil.copytree(ROOT / f"tests/stores/{version}", tmp_path / "runs")
    store = store_of(tmp_path)
    expected = (tmp_path / "runs/export.jsonl").read_text().splitlines()
    for then, now in zip(map(json.loads, expected), store.export(), strict=True):
        assert {name: now[name] for name in then} == then
        result = store.result(then["run_id"]).model_dump(mode="json")
        assert all(name in result for name in then["result"])
        for name in then["result"].get("files", {}).keys() - {"report.ncu-rep"}:
            assert store.read(then["run_id"], name)
    assert store.history().best


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [
        (f"PRAGMA user_version = {VERSION + 1}", "Upgrade kernelbench-mcp"),
        ("PRAGMA application_id = 7", "another program's"),
        (None, "not a database"),
    ],
)
def test_a_store_that_cannot_be_read_is_left_alone(tmp_path, store_of, statement, phrase):
    store_of(tmp_path).history()
    path = tmp_path / "runs/runs.sqlite3"
    if statement:
        with database(tmp_path) as connection:
            connection.execute(statement)
    else:
        path.write_text("notes\n" * 100)
    before = path.read_bytes()
    with pytest.raises(RequestError, match=phrase):
        RunStore().history()
    assert path.read_bytes() == before


def test_a_run_that_cannot_be_stored_has_its_verdict_and_is_stored_later(server, home):
    path = home / "runs/runs.sqlite3"
    aside = path.rename(path.with_name("aside"))
    path.write_text("notes\n" * 100)
    try:
        verdict, checks = server.check(DOUBLE, RIGHT), server.call("environment")["checks"]
    finally:
        aside.replace(path)
    assert "not_stored" in codes(expect(verdict, "passed"))
    assert "Move it away" in next(each["fix"] for each in checks if each["name"] == "run store")
    later = server.check(DOUBLE, RIGHT)
    assert ids(server.call("history", limit=2)["runs"]) == ids([later, verdict])


def test_only_kernels_that_met_the_same_checks_are_rivals(server):
    task = DOUBLE + 'UNTIMED = [{"rows": 3, "cols": 7}]\n'
    right = server.test(task, SLOW)
    narrow = server.test(task, RIGHT, cases=["rows=64,cols=200"])
    loose = server.test(task, function("return x * 2.5"), rtol=0.9)
    same = server.test(task, RIGHT, tolerance="guarded")
    standings = [each["against_best"]["standing"] for each in (right, narrow, loose, same)]
    assert standings == ["first", "first", "first", "beats"]
    best = server.call("history", task=task)["best"]
    assert ids(best) == ids([same, narrow, loose]) and "rtol=0.9" in best[-1]["tolerance"]


def test_a_change_to_a_helper_that_both_import_starts_a_new_contest(server, tmp_path):
    (tmp_path / "task.py").write_text("import helper\n" + DOUBLE.replace("* 2", "* helper.K"))
    (tmp_path / "mine.py").write_text(function("import helper\nreturn x * helper.K"))
    for factor in (2, 3):
        (tmp_path / "helper.py").write_text(f"K = {factor}\n")
        verdict = server.test(tmp_path / "task.py", tmp_path / "mine.py")
        assert verdict["against_best"]["standing"] == "first"


def test_a_best_kernel_that_fails_later_or_is_deleted_loses_its_place(
    server, home, store_of, tmp_path
):
    task = f"{DOUBLE}# luck\n"
    slow, fast = server.test(task, SLOW), server.test(task, RIGHT)
    store_of(home).delete(fast["run_id"])
    assert ids(server.call("history", task=task)["best"]) == ids([slow])
    fickle = function(f"return x * (2 if os.path.exists({str(tmp_path / 'luck')!r}) else 3)")
    (tmp_path / "luck").touch()
    assert server.test(task, f"import os\n{fickle}")["against_best"]["standing"] == "beats"
    (tmp_path / "luck").unlink()
    expect(server.check(task, f"import os\n{fickle}"), "incorrect")
    assert ids(server.call("history", task=task)["best"]) == ids([slow])
