"""A model's whole reply as the kernel, and sources near the limit of size."""

import json

import pytest
from support import DOUBLE, RIGHT, WRONG, expect, function

SOLUTION = {
    "spec": {"entry_point": "k.py::kernel_function", "destination_passing_style": False},
    "sources": [{"path": "k.py", "content": RIGHT}],
}
IN_A_DOCSTRING = '"""Like this:\n\n```python\n{}```\n"""\n'


def fenced(text, language="python"):
    return f"```{language}\n{text}```\n"


def indented(text):
    return "".join(f"    {line}\n" for line in text.splitlines())


REPLIES = {
    "prose": f"Here's my kernel:\n\n{fenced(RIGHT)}\nIt's fast.",
    "a draft first": f"First:\n{fenced(WRONG)}No, rather:\n{fenced(RIGHT)}",
    "a fence first": f"{fenced(RIGHT)}Run it:\n{fenced('python k.py' + chr(10), 'sh')}",
    "a thought first": f"<think>\n{fenced(WRONG)}</think>{fenced(RIGHT)}",
    "a thought last": f"{fenced(RIGHT)}<think>or:\n{fenced(WRONG)}",
    "a thought opened by the template": f"Hm. ```\n{fenced(WRONG)}</think>\n\n{fenced(RIGHT)}",
    "a thought, then bare code": f"<think>it's easy</think>\n{RIGHT}",
    "tags": f"<answer>\n{fenced(RIGHT)}</answer>",
    "tags in place of a fence": f"<think>ok</think>\n<answer>\n{RIGHT}</answer>",
    "the end of a turn": f"{fenced(RIGHT).strip()}<|im_end|><\uff5cend\u2581of\u2581text\uff5c>",
    "a list": f"1. Save this:\n\n{indented(fenced(RIGHT))}2. Run it.",
    "tildes, never closed": f"So:\r\n~~~\r\n{RIGHT}",
    "an example after": fenced(RIGHT) + fenced("from k import kernel_function\ndef run(): 1\n"),
    "the reference after": fenced(RIGHT) + "Was:\n" + fenced("class Model:\n    pass\n"),
    "a solution": f"As JSON:\n{fenced(json.dumps(SOLUTION, indent=1) + chr(10), 'json')}",
    "a fence after prose": f"{fenced(WRONG)}Optimised: {fenced(RIGHT)}",
    "fences against tags": f"{fenced(WRONG)}<answer>{fenced(RIGHT).strip()}</answer>",
    "a fence after code": f"{fenced(WRONG)}So:\n{fenced(RIGHT.strip())}Done.",
    "prose after a fence": f"{fenced(RIGHT).strip()} That's all it takes.\nBye.",
    "tags mentioned": f"{fenced(WRONG)}As in <think>, or `</think>`:\n{fenced(RIGHT)}",
    "a tag in a comment": "So:\n" + fenced(f"{RIGHT}# no </think>\n"),
    "a traceback after": fenced(RIGHT) + fenced("  def kernel_function(x):\nError\n", "text"),
    "a wrapper after": fenced(RIGHT) + fenced("kernel_function = compile(kernel_function)\n"),
    "a fence in its docstring": fenced(indented(IN_A_DOCSTRING.format("")).strip() + f"\n{RIGHT}"),
    "only the fence indented": f"1. This:\n   ```python\n{RIGHT}   ```\n",
    "all of it fenced": fenced(f"First:\n{fenced(WRONG)}Better:\n{fenced(RIGHT)}Done.\n", "md"),
    "in a longer fence": f"````\nFirst:\n{fenced(WRONG)}Better:\n{fenced(RIGHT)}Done.\n````\n",
    "fenced twice": fenced(fenced(RIGHT)),
    "source with an example": RIGHT + IN_A_DOCSTRING.format(WRONG),
}


@pytest.mark.parametrize("name", REPLIES)
def test_the_last_block_that_defines_the_entry_point_is_judged(server, name):
    expect(server.check(DOUBLE, REPLIES[name]), "passed")


@pytest.mark.parametrize(
    ("body", "status"), [("return missing", "runtime_error"), ("return x +* 2", "build_error")]
)
@pytest.mark.parametrize("outer", ["", "````markdown\n"])
def test_a_broken_last_block_is_the_answer_and_keeps_its_lines(server, body, status, outer):
    reply = f"<think>\na\n</think>\n{outer}{fenced(RIGHT)}Better:\n\n{fenced(function(body))}"
    (diagnostic,) = expect(server.check(DOUBLE, reply), status)["diagnostics"]
    assert body in reply.split("\n")[diagnostic["line"] - 1]


def test_broken_source_is_not_passed_on_the_example_in_its_docstring(server):
    source = IN_A_DOCSTRING.format(RIGHT) + function("return x +* 2")
    expect(server.check(DOUBLE, source), "build_error", "SyntaxError")


@pytest.mark.parametrize(
    ("reply", "phrase"),
    [
        (f"<think>\n{fenced(RIGHT)}", "nothing outside <think>"),
        (f"<think>\n{fenced(RIGHT)}</think>\nTry:\n{fenced('x = 1' + chr(10))}", "no entry point"),
        (f"{fenced(RIGHT)}Faster still:\n{WRONG}", "Line 8 of the reply defines"),
        (" \n", "is empty"),
        (f"import {'a.' * 100_000}a\n", "over 1,000 parts"),
    ],
    ids=range(5),
)
def test_a_reply_with_no_kernel_is_refused(server, reply, phrase):
    assert phrase in server.error("build_and_test", task=DOUBLE, kernel=reply)


@pytest.mark.slow
def test_a_large_task_and_a_long_dotted_import_are_read(server, tmp_path):
    (tmp_path / "task.py").write_text(DOUBLE + f"TABLE = {[0] * 20_000}\n")
    (tmp_path / "k.py").write_text(f"{RIGHT}def unused():\n    import {'a.' * 900}a\n")
    expect(server.check(tmp_path / "task.py", tmp_path / "k.py"), "passed")
    assert "no entry point" in server.error(
        "build_and_test", task=DOUBLE, kernel="x = 1\n" * 10_000
    )
    broken = DOUBLE + "#" * 60_000 + "\ndef ("
    assert "line 8" in server.error("get_task", task=broken)


def test_a_reply_can_be_a_file(server, tmp_path):
    (tmp_path / "reply.md").write_text(REPLIES["a thought first"])
    expect(server.check(DOUBLE, tmp_path / "reply.md"), "passed")
