"""The built-in tasks, with their starters and solutions."""

import pytest
from support import ROOT, expect

CATALOGUE = sorted(path.parent.name for path in ROOT.glob("tasks/*/task.py"))


def test_the_catalogue_lists_a_large_and_an_awkward_case_for_each_task(server):
    tasks = server.call("list_tasks")["tasks"]
    assert [task["name"] for task in tasks] == CATALOGUE
    assert all(task["description"] and len(task["cases"]) == 2 for task in tasks)


@pytest.mark.parametrize("name", CATALOGUE)
def test_each_starter_and_solution_is_right(server, name):
    task = server.call("get_task", task=name)
    assert task["examples"][0] == str(ROOT / "tasks" / name / "solution.py")
    for kernel in (task["starter"], task["examples"][0]):
        expect(server.check(name, kernel), "passed")
