"""Jobs that are checked side by side on one device, and timed alone."""

import re

import pytest
from support import (
    DOUBLE,
    RIGHT,
    SLEEPER,
    WRONG,
    codes,
    expect,
    function,
    is_gone,
    start_server,
    wait_until,
)

AGAIN = "starts again alone"


def telling_its_calls(sleep_s):
    return function(f"""
        import time
        start = time.time()
        time.sleep({sleep_s})
        print("called", start, time.time())
        return x * 2
    """)


def calls_in(log):
    return [tuple(map(float, each)) for each in re.findall(r"called (\S+) (\S+)", log)]


def overlap(first, second):
    return any(a < d and c < b for a, b in first for c, d in second)


@pytest.fixture(scope="module")
def shared(home):
    with start_server(home, KERNELBENCH_JOBS_AT_ONCE="4") as started:
        yield started


def send(server, number, kernel, task=DOUBLE, phase="checking", **options):
    """On a task of its own, so that it waits for no other job's judge."""
    arguments = {"task": f"{task}# {number}\n", "kernel": kernel, "wait_s": 0}
    run_id = server.call("build_and_test", **arguments, **options)["run_id"]
    wait_until(lambda: phase in server.call("get_run", run_id=run_id, wait_s=0)["log"])
    return run_id


def verdict(server, run_id):
    return server.finish("get_run", run_id=run_id)["result"]


def test_a_job_is_checked_beside_another_but_timed_alone(shared):
    slow = send(shared, 1, telling_its_calls(0.4), timed=False)
    timed = send(shared, 2, telling_its_calls(0))
    for each in (slow, timed):
        expect(verdict(shared, each), "passed")
    checking, _, timing = shared.log(timed).partition("timing case")
    others = calls_in(shared.log(slow))
    assert overlap(calls_in(checking), others)
    assert len(calls_in(timing)) >= 10 and not overlap(calls_in(timing), others)


def test_no_job_starts_while_another_is_timed(shared):
    timed = send(shared, 1, telling_its_calls(0.15), phase="timing case")
    later = send(shared, 2, telling_its_calls(0), timed=False)
    expect(verdict(shared, later), "passed")
    expect(verdict(shared, timed), "passed")
    assert calls_in(shared.log(timed))[-1][1] < calls_in(shared.log(later))[0][0]


@pytest.mark.slow
def test_a_pause_is_not_on_a_jobs_time_and_cancelling_ends_it(shared):
    hung = send(shared, 1, SLEEPER, timed=False)
    paused = send(shared, 2, RIGHT, phase="warming up", timeout_s=0.5)
    assert shared.call("get_run", run_id=paused, wait_s=5)["status"] == "running"
    shared.call("cancel_run", run_id=hung)
    expect(verdict(shared, paused), "passed")


def test_a_crash_changes_no_other_verdict_and_its_own_stands(shared):
    right = send(shared, 1, telling_its_calls(0.3), timed=False)
    crash = send(shared, 2, function("import ctypes\nctypes.string_at(0)"))
    wrong = send(shared, 3, WRONG)
    for run_id, status in ((right, "passed"), (crash, "runtime_error"), (wrong, "incorrect")):
        expect(verdict(shared, run_id), status)
        assert AGAIN not in shared.log(run_id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status"),
    [("raise torch.OutOfMemoryError", "runtime_error"), ("import time\ntime.sleep(9)", "timeout")],
)
def test_a_failure_that_another_job_could_cause_is_tried_again_alone(shared, body, status):
    other = send(shared, 1, telling_its_calls(0.25), timed=False)
    failed = send(shared, 2, function(f"print('called 0 0')\n{body}"), timeout_s=1)
    expect(verdict(shared, failed), status)
    expect(verdict(shared, other), "passed")
    assert "called" in shared.log(failed).partition(AGAIN)[2]
    alone = shared.test(DOUBLE, function(body), timeout_s=1)
    assert alone["status"] == status and AGAIN not in shared.log(alone["run_id"])


@pytest.mark.slow
def test_another_server_is_not_kept_waiting_by_jobs_that_overlap(shared, home):
    with start_server(home) as other:
        other.call("environment")
        first = send(shared, 1, SLEEPER, timed=False)
        waiter = other.start(RIGHT, phase="waiting for another server", timed=False)
        second = send(shared, 2, SLEEPER, phase="queued for the device", timed=False)
        shared.call("cancel_run", run_id=first)
        expect(verdict(other, waiter), "passed")
        shared.call("cancel_run", run_id=second)


@pytest.mark.slow
def test_no_worker_is_left_once_it_has_been_idle(home):
    with start_server(home, KERNELBENCH_IDLE_S="2") as server:
        expect(server.test(DOUBLE, RIGHT), "passed")
        (zygote,) = server.process.children()
        workers = zygote.children()
        wait_until(lambda: all(map(is_gone, workers)) and not zygote.children())
        assert workers
        expect(server.test(DOUBLE, RIGHT), "passed")


@pytest.mark.gpu
def test_a_kernel_that_fills_the_gpu_changes_no_other_verdict(shared):
    fills = function("""
        import time
        held, size = [], 1 << 36
        while size >= 1 << 21:
            try:
                held.append(x.new_empty(size, dtype=torch.uint8))
            except torch.OutOfMemoryError:
                size //= 2
        time.sleep(4)
        raise ValueError
    """)
    large = DOUBLE.replace('"rows": 64', '"rows": 200_000')
    waits = "import time\ntime.sleep(3)\n"
    sent = [(waits + RIGHT, "passed"), (waits + WRONG, "incorrect")]
    runs = [send(shared, n, each, large, "importing") for n, (each, _) in enumerate(sent)]
    expect(verdict(shared, send(shared, 9, fills)), "runtime_error")
    for run_id, (_, status) in zip(runs, sent, strict=True):
        assert not codes(expect(verdict(shared, run_id), status)) & {"trial_skipped", "no_float64"}
    assert any(AGAIN in shared.log(each) for each in runs)
