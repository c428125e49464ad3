"""`--max-slowdown`, `--junit` and `--markdown`, through the real command."""

import json
import os
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml
from markdown_it import MarkdownIt
from support import DOUBLE, RIGHT, ROOT, SLEEPER, WRONG, code, function, slow_case, wait_until

TASK = DOUBLE.replace("200}]", '200}, {"rows": 3, "cols": 200}]')
REPORTS = ("--junit", "out.xml", "--markdown", "out.md")
# A shared CPU can set two processes several times apart, but not by the 40 ms of a sleep.
WIDE = "1000%"


def sleeping(when):
    return function(f"import time\nif {when}:\n    time.sleep(0.04)\nreturn x + x")


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, text in (("task.py", TASK), ("right.py", RIGHT), ("wrong.py", WRONG)):
        (tmp_path / name).write_text(text)


def junit(folder):
    """Each test that did not pass, with how. The counts must agree with the tests."""
    root = ElementTree.parse(folder / "out.xml").getroot()
    for element in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            assert int(element.get(count)) == len(list(element.iter(tag)))
    return {
        (test.get("classname"), test.get("name")): (each.tag, each.get("type"))
        for test in root.iter("testcase")
        for each in test
        if each.tag in ("failure", "error")
    }


def rendered(folder):
    return MarkdownIt().enable("table").render((folder / "out.md").read_text())


def test_a_regression_against_main_fails_on_its_one_case_and_dtype(cli, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-b", "main"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        subprocess.run(["git", "-C", tmp_path, *command], check=True, capture_output=True)
    (tmp_path / "right.py").write_text(sleeping("len(x) == 3 and x.dtype == torch.float16"))
    finished = cli(
        "test", "task.py", "right.py", "--baseline", "git:main", "--max-slowdown", WIDE,
        "--dtype", "fp32", "--dtype", "fp16", "--json", *REPORTS,
    )  # fmt: skip
    assert finished.returncode == 1, finished
    verdict = json.loads(finished.stdout)
    assert (verdict["status"], verdict["gate"]["status"]) == ("passed", "failed")
    statuses = [(each["dtype"], each["status"]) for each in verdict["gate"]["cases"]]
    assert statuses == [("fp32", "passed")] * 2 + [("fp16", "passed"), ("fp16", "failed")]
    named = (
        r"Gate failed: In fp16: .* git:main on 1 of 2 cases. Case rows=3,cols=200: \+[\d.]+% time"
    )
    assert re.search(named, finished.stderr)
    slow = ("test task.py right.py in fp16", "speed on rows=3,cols=200")
    assert junit(tmp_path) == {slow: ("failure", "too_slow")}
    assert "1 of 2 passed" in rendered(tmp_path) and "too slow" in rendered(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("test task.py right.py --max-slowdown=-1", "Bad --max-slowdown '-1'"),
        slow_case("test task.py right.py --max-slowdown nan", "a percentage of 0 or more"),
        slow_case("test task.py right.py --max-slowdown inf%", "a percentage of 0 or more"),
        slow_case("run list --max-slowdown ''", "Bad --max-slowdown ''"),
        slow_case("test task.py right.py --max-slowdown 3 --no-timed", "--no-timed takes none"),
        slow_case("benchmark task.py --max-slowdown 3", "needs a kernel"),
        slow_case("run list --max-slowdown 3", "line 2: --max-slowdown cannot judge compare"),
        slow_case("run missing", "Cannot read the list"),
        slow_case("test task.py right.py --baseline git:main", "Cannot read that version"),
    ],
)
def test_a_refusal_replaces_the_reports_of_an_earlier_pass(cli, tmp_path, arguments, phrase):
    (tmp_path / "list").write_text("test task.py right.py\ncompare task.py right.py\n")
    (tmp_path / "out.xml").write_text('<testsuites tests="1"/>')
    finished = cli(*shlex.split(arguments), *REPORTS)
    assert (finished.returncode, finished.stdout) == (2, "") and phrase in finished.stderr
    assert list(junit(tmp_path).values()) == [("error", "refused")]
    assert phrase in (tmp_path / "out.md").read_text()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--junit missing/out.xml", "Cannot write"),
        slow_case("--markdown .", "not a regular file"),
        slow_case("--markdown task.py", "not an earlier report"),
        slow_case("--junit task.py", "not an earlier report"),
        slow_case("--junit out --markdown ./out", "Give each its own file"),
        slow_case("--junit out --csv out", "Give each its own file"),
    ],
)
def test_a_bad_file_for_a_report_is_refused_before_the_run(cli, tmp_path, options, phrase):
    finished = cli("test", "task.py", "right.py", *options.split())
    assert (finished.returncode, finished.stdout) == (2, "") and phrase in finished.stderr
    assert (tmp_path / "task.py").read_text() == TASK


@pytest.mark.slow
def test_a_list_gates_each_line_by_its_own_limit_and_shares_one_report(cli, tmp_path):
    (tmp_path / "slow.py").write_text(sleeping("True"))
    lines = [
        "test task.py right.py --baseline slow.py --case rows=2 --max-slowdown 0",
        "benchmark task.py slow.py --case rows=2 --samples 5 --max-slowdown 1e9",
    ]
    (tmp_path / "list").write_text("\n".join(lines))
    finished = cli("run", "list", "--max-slowdown", "3", *REPORTS)
    assert finished.returncode == 0 and finished.stdout.count("Gate passed") == 2, finished
    assert not junit(tmp_path) and "2 of 2 passed" in rendered(tmp_path)

    (tmp_path / "list").write_text(
        "benchmark task.py slow.py --case rows=2 --samples 5\n" + "test task.py wrong.py\n" * 2
    )
    assert cli("run", "list", "--max-slowdown", "3", *REPORTS).returncode == 1
    assert junit(tmp_path) == {
        ("benchmark task.py slow.py", "speed on rows=2,cols=200"): ("failure", "too_slow"),
        ("test task.py wrong.py", "verdict"): ("failure", "incorrect"),
        ("test task.py wrong.py (2)", "verdict"): ("failure", "incorrect"),
    }


FIXED_IF_SMALL = TASK.replace(
    "torch.randn(rows, cols)",
    "torch.randn(rows, cols) if rows > 3 else torch.arange(rows * cols).view(rows, cols)",
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "exit_code", "phrase"),
    [
        (["task.py", "right.py", "--baseline", "wrong.py"], 2, "The baseline failed"),
        (["task.py", "right.py", "--baseline", f"import tilelang\n{RIGHT}"], 3, "baseline failed"),
        (["softmax", ROOT / "tasks/softmax/solution.py", "--case", "rows=2"], 3, "on a GPU"),
        ([DOUBLE.replace("CASES", "UNTIMED"), "right.py"], 3, "Nothing was timed"),
        ([FIXED_IF_SMALL, "right.py"], 3, "Case rows=3,cols=200: A kernel that remembered"),
        (["task.py", "right.py", "--case", "rows=2", "--case", "rows=2**22"], 3, "It was skipped"),
    ],
    ids=["wrong baseline", "unavailable baseline", "interpreted", "untimed", "fixed", "too large"],
)
def test_a_gate_that_cannot_judge_does_not_pass(cli, tmp_path, arguments, exit_code, phrase):
    finished = cli("test", *arguments, "--max-slowdown", "1e9", *REPORTS, CUDA_VISIBLE_DEVICES="")
    assert finished.returncode == exit_code and finished.stdout.startswith("passed"), finished
    assert phrase in finished.stdout.partition("Gate not judged: ")[2]
    assert list(junit(tmp_path).values()) == [("error", "not_judged")]
    assert "0 of 1 passed" in rendered(tmp_path)


PACKAGE = code("""
    import pytest
    from kernelfoundry import TestBase

    class TestDoubling(TestBase):
        def test_values(self):
            import doubling
            assert doubling.forward(2) == 4

        @pytest.mark.performance
        def test_speed(self, request, profile_store, use_reference):
            profile_store[request.node.nodeid] = [1.0 if use_reference else 1.2] * 9
""")


@pytest.mark.slow
def test_a_package_fails_only_once_its_whole_interval_is_beyond_the_limit(cli, tmp_path):
    """It reports its own times, so the slowdown is exactly 20%, in an interval from 14%."""
    (tmp_path / "package").mkdir()
    for name, text in {
        "config.yaml": "task_name: doubling\nlanguage: Triton\n",
        "task.py": PACKAGE,
        "doubling.py": "# [EVOLVE_START]\ndef forward(x):\n    return x + x\n# [EVOLVE_END]\n",
    }.items():
        (tmp_path / "package" / name).write_text(text)
    caught, unsure = (cli("test", "package", "--max-slowdown", each) for each in ("13", "15"))
    assert caught.returncode == 1 and "test_speed: +20.0% time" in caught.stdout, caught
    assert unsure.returncode == 0 and "too uncertain to fail" in unsure.stdout, unsure
    assert "Leave out dtype" in cli("test", "package", "--dtype", "task,fp16").stderr


@pytest.mark.slow
def test_a_model_is_gated_in_each_dtype(cli, tmp_path):
    model = code("""
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Tanh()
            def forward(self, x):
                return self.layer(x) + x
        def get_inputs():
            return [torch.randn(8, 16)]
    """)
    swap = sleeping("x.dtype == torch.bfloat16").replace("x + x", "x.tanh()")
    options = ("--dtype", "fp32,bf16", "--max-slowdown", WIDE)
    finished = cli("test-model", model, f"Tanh={swap}", *options, *REPORTS)
    assert finished.returncode == 1, finished
    assert [(name[-7:], how) for (name, _), how in junit(tmp_path).items()] == [
        ("in bf16", ("failure", "too_slow"))
    ]


@pytest.mark.slow
def test_users_text_stays_text_in_both_reports(cli, tmp_path):
    text = (
        "<img src=x> | a\\|b ``` @octocat #1 [a](b) ]]> &amp; \x1b[2J\ufffe\n\n```\n</details> # é"
    )
    name = "`a`|<b>@octocat.py"
    (tmp_path / name).write_text(function(f"raise ValueError({text + chr(0)!r})"))
    (tmp_path / "list").write_text(
        f"test task.py {shlex.quote(name)} --tag {shlex.quote(text.partition(chr(10))[0])}\n"
        f"compare task.py {shlex.quote(name)} right.py --samples 5\n"
        "test no_such_<b>task @octocat\n"
    )
    assert cli("run", "list", *REPORTS).returncode == 2
    assert list(junit(tmp_path).values()) == [("failure", "runtime_error"), ("error", "refused")]
    message = ElementTree.parse(tmp_path / "out.xml").find(".//failure").get("message")
    assert "<img src=x> | a\\|b ```" in message and r"]]> &amp; \x1b[2J\ufffe" in message

    page = rendered(tmp_path)
    outside_code = re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL)
    assert "@octocat" in page and not re.search("octocat|<img|<b>|<a |#1|`", outside_code)
    assert outside_code.count("<details") == outside_code.count("</details>") == 2
    assert "<td><strong>runtime error</strong></td>" in page.partition("</table>")[0]

    # A name that is not UTF-8 reaches Python with half of a surrogate pair in it.
    assert cli("test", "task.py", os.fsdecode(b"\xff.py"), *REPORTS).returncode == 2
    assert list(junit(tmp_path)) == [(r"test task.py \udcff.py", "verdict")]
    assert r"\udcff.py" in rendered(tmp_path)


@pytest.mark.slow
def test_a_long_report_fits_a_comment(cli, tmp_path):
    (tmp_path / "list").write_text("test no_such_task right.py\n" * 200)
    assert cli("run", "list", *REPORTS).returncode == 2
    assert len(junit(tmp_path)) == 200 and "The rest is left out" in rendered(tmp_path)
    assert len((tmp_path / "out.md").read_text()) < 65_536


@pytest.mark.slow
def test_a_killed_command_leaves_no_earlier_pass(home, tmp_path):
    (report := tmp_path / "out.xml").write_text('<testsuites tests="1"/>')
    with subprocess.Popen(
        [sys.executable, "-m", "kernelbench_mcp", "test", "task.py", SLEEPER, "--junit", report],
        env=os.environ | {"KERNELBENCH_HOME": str(home)},
        cwd=tmp_path,
    ) as command:
        try:
            wait_until(lambda: "</testsuites>" in report.read_text())
        finally:
            command.kill()
    assert list(junit(tmp_path).values()) == [("error", "unfinished")]


@pytest.mark.slow
def test_the_guides_workflow_gates_a_pull_requests_checkout(python, tmp_path):
    page = MarkdownIt().parse((ROOT / "docs/guide/gate-a-repository.md").read_text())
    (workflow,) = (yaml.safe_load(each.content) for each in page if each.info.startswith("yaml"))
    job, origin = workflow["jobs"]["gate"], tmp_path / "origin"
    (origin / "kernels").mkdir(parents=True)
    (origin / "kernels/gate.txt").write_text("test ../task.py kernels/add.py --baseline git:main")
    (origin / "kernels/add.py").write_text(RIGHT)
    (tmp_path / "slow.py").write_text(sleeping("True"))
    script = f"""
        git() {{ command git -c user.name=test -c user.email=test@localhost "$@"; }}
        kernelbench-mcp() {{ {shlex.quote(sys.executable)} -P -m kernelbench_mcp "$@"; }}
        (cd origin && git init -b main && git add . && git commit -m Start && git switch -c edit
         cp ../slow.py kernels/add.py && git commit -am Edit)
        git clone --depth=1 --branch edit file://$PWD/origin checkout && cd checkout
    """ + "\n".join(step["run"] for step in job["steps"] if "run" in step)
    finished = python(
        "-c",
        "import os, sys; os.execvp('bash', ['bash', '-ec', sys.argv[1]])",
        script,
        GITHUB_STEP_SUMMARY=str(tmp_path / "out.md"),
        **{name: str(value) for name, value in job["env"].items()},
    )
    assert finished.returncode == 1 and "Gate failed" in finished.stdout, finished
    assert "too slow" in rendered(tmp_path) and (tmp_path / "checkout/gate.xml").exists()
