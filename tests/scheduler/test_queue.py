"""The queue's choices, and finding a machine's GPUs."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelbench_core._device.discovery import listed_gpus
from kernelbench_core._scheduler.queue import DeviceQueue, JobQueue, Needs, QueuedJob


def queue_for(*hosts):
    queue = JobQueue()
    queue.devices = [DeviceQueue(SimpleNamespace(host=host, builds_at_once=1)) for host in hosts]
    return queue


def joined(queue, client="", task=0, **needs):
    queue.join(queued := QueuedJob(client, task, Needs(**needs)))
    return queued


def served_in_order(queue, jobs):
    order = []
    while running := [each for each in jobs if each.device and each not in order]:
        order.append(running[0])
        queue.leave(running[0])
    return order


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3)), max_size=40))
def test_every_job_is_served_and_no_client_waits_for_another_twice(sent):
    queue = queue_for("here")
    blocker = joined(queue, "blocker")
    jobs = [joined(queue, *job) for job in sent]
    queue.leave(blocker)
    clients = [each.client for each in served_in_order(queue, jobs)]
    assert len(clients) == len(jobs)
    for at, client in enumerate(clients):
        ahead = clients[:at]
        assert all(ahead.count(each) <= ahead.count(client) + 1 for each in "abc")


def test_clients_that_send_one_job_at_a_time_do_not_shut_out_one_that_sends_many():
    queue = queue_for("here")
    jobs = [joined(queue, client) for client in ("many", "many", "a", "b")]
    served = []
    for _ in range(5):
        (running,) = queue.devices[0].jobs
        served.append(running)
        queue.leave(running)
        if running.client != "many":
            joined(queue, running.client)
    assert jobs[1] in served


def test_a_job_waits_for_a_busy_device_rather_than_one_that_has_not_started():
    queue = queue_for("here", "here")
    queue.devices[1].machine = SimpleNamespace(device_name="H100", jobs_at_once=1)
    assert [joined(queue).device for _ in "ab"] == [queue.devices[1], None]


def test_jobs_that_compile_as_they_wait_leave_no_device_idle():
    queue = queue_for("here", "here")
    queue.devices[0].machine = SimpleNamespace(device_name="H100", jobs_at_once=1)
    jobs = [joined(queue, compiles="while it waits") for _ in range(5)]
    assert [each.device for each in jobs] == [queue.devices[0], *[None] * 4]
    queue.devices[1].machine = queue.devices[0].machine
    queue.call_next()
    assert [each.device for each in jobs] == [*queue.devices, *queue.devices, None]


def test_a_warm_task_goes_first_but_not_for_ever():
    queue = queue_for("here")
    jobs = [joined(queue, task=task) for task in (1, 2, *[1] * 20)]
    assert served_in_order(queue, jobs).index(jobs[1]) == 9


def test_a_device_that_checks_side_by_side_takes_two_jobs_of_each_task():
    queue = queue_for("here")
    queue.devices[0].executor.builds_at_once = 8
    blockers = [joined(queue, task=9, compiles="while it waits") for _ in range(4)]
    jobs = [joined(queue, task=number // 8, compiles="while it waits") for number in range(48)]
    queue.devices[0].machine = SimpleNamespace(device_name="H100", jobs_at_once=4)
    for each in blockers:
        queue.leave(each)
    assert [each.task for each in queue.devices[0].jobs] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert len(served_in_order(queue, jobs)) == len(jobs)


def test_a_job_that_compiles_holds_no_other_up():
    queue = queue_for("here")
    jobs = [joined(queue, compiles=compiles) for compiles in ("first",) * 3 + ("never",)]
    assert [bool(each.device) for each in jobs] == [True, True, False, True]


def test_a_job_is_tried_again_on_another_host_and_a_search_keeps_to_its_model():
    queue = queue_for("lost", "lost", "other")
    assert joined(queue, failed_on=queue.devices[0]).device is queue.devices[2]
    queue.devices[0].machine = SimpleNamespace(device_name="A100", jobs_at_once=1)
    queue.devices[2].machine = SimpleNamespace(device_name="H100", jobs_at_once=1)
    assert joined(queue, model="H100").device is None


@pytest.mark.parametrize(
    ("variable", "gpus"),
    [("", []), ("2, 0,2", ["2", "0"]), ("1,-1,0", ["1"]), ("GPU-a1,MIG-b2", ["GPU-a1", "MIG-b2"])],
)
def test_visible_gpus_are_read_as_cuda_reads_them(variable, gpus):
    assert listed_gpus(variable) == gpus
