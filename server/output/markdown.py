"""Outcomes as Markdown, for a pull request's comment or a job's summary.

All text that a user, a task or a kernel had a hand in is set as code. Backslashes would stop
markup, but not the mentions, issue numbers and links that a forge finds in the rendered text.
"""

import re
from collections.abc import Iterable, Sequence

from kernelbench_core import CaseSpeedup, Tuning, Verdict

from .files import visible
from .outcomes import Outcome, change_percent
from .tables import duration, interval, number

_MARK = "<!-- kernelbench-mcp -->"  # by which a bot can also find its earlier comment
_MAX_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters
_MAX_TEXT_CHARS, _MAX_CELL_CHARS = 2000, 200
_GATE_WORDS = {"passed": "passed", "failed": "**too slow**", "not_judged": "**not judged**"}


def is_report(saved: bytes) -> bool:
    return saved.startswith(_MARK.encode())


def render(outcomes: Sequence[Outcome]) -> bytes:
    ordered = sorted(outcomes, key=lambda each: each.standing == "passed")  # a cut spares failures
    passed = sum(each.standing == "passed" for each in outcomes)
    mark = "✅" if passed == len(outcomes) else "❌"
    # Each block is whole, so that a cut leaves no fence open.
    blocks = [f"{_MARK}\n## {mark} Kernels: {passed} of {len(outcomes)} passed\n\n"]
    blocks += _table(["Run", "Result", "Speedup>", "95% interval>"], map(_overview_row, ordered))
    blocks += [block for each in ordered for block in _section(each)]
    data = b""
    for block in map(str.encode, blocks):
        if len(data) + len(block) > _MAX_BYTES:
            return (
                data + b"\nThe rest is left out, to fit a comment. The command's output has it.\n"
            )
        data += block
    return data


def _overview_row(outcome: Outcome) -> list[str | None]:
    standing, result = outcome.standing.replace("_", " "), outcome.result
    cells: list[str | None] = [
        _cell(outcome.name),
        standing if outcome.standing == "passed" else f"**{standing}**",
    ]
    if isinstance(result, Verdict | Tuning):
        return [*cells, number(result.speedup), interval(result)]
    return [*cells, None, None]


def _section(outcome: Outcome) -> list[str]:
    gate, result = outcome.gate, outcome.result
    blocks = [
        f"\n### {_code(outcome.name, _MAX_CELL_CHARS)}\n",
        f"\n**{outcome.status.replace('_', ' ').capitalize()}:** {_code(outcome.summary)}\n",
    ]
    if gate and outcome.status == "passed":
        blocks.append(f"\n**Gate {gate.status.replace('_', ' ')}:** {_code(gate.summary)}\n")
    if outcome.speedups:
        rulings = {each.speedup.case: each.status for each in gate.cases} if gate else {}
        headings = ["Case", "Kernel>", "Baseline>", "Change in time>", "95% interval>"]
        rows = [_case_row(each) for each in outcome.speedups]
        if gate and rulings:
            headings.append(f"Gate at +{gate.limit_percent:g}%")
            for row, case in zip(rows, outcome.speedups, strict=True):
                row.append(_GATE_WORDS[rulings[case.case]])
        blocks += ["\n", *_table(headings, rows)]
    if result:
        facts = ", ".join(filter(None, (result.device, result.tolerance, f"run:{result.run_id}")))
        text = "\n".join(_cut(visible(each), _MAX_TEXT_CHARS) for each in (*outcome.notes(), facts))
        fence, state = _fence(text, least=3), "" if outcome.status == "passed" else " open"
        blocks.append(
            f"\n<details{state}><summary>Details</summary>\n\n{fence}text\n{text}\n{fence}\n\n"
            "</details>\n"
        )
    return blocks


def _case_row(case: CaseSpeedup) -> list[str | None]:
    change, least, most = (
        f"{change_percent(each):+.1f}%" if each else None
        for each in (case.speedup, case.speedup_high, case.speedup_low)
    )
    times = duration(case.kernel_us), duration(case.baseline_us)
    return [_cell(case.case), *times, change, change and f"{least} to {most}"]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str | None]]) -> list[str]:
    """A heading that ends in `>` is a column of numbers, as in the terminal's tables."""

    def line(cells: Iterable[str | None]) -> str:
        return f"| {' | '.join(each or '-' for each in cells)} |\n"

    rule = line("---:" if each.endswith(">") else "---" for each in headings)
    return [line(each.removesuffix(">") for each in headings) + rule, *map(line, rows)]


def _cell(text: str) -> str:
    """A table is split at `|` before code is looked for."""
    return _code(text, _MAX_CELL_CHARS).replace("|", r"\|")


def _code(text: str, max_chars: int = _MAX_TEXT_CHARS) -> str:
    line = _cut(" ".join(visible(text).split()), max_chars)
    fence, pad = _fence(line, least=1), " " * ("`" in line or not line)
    return f"{fence}{pad}{line}{pad}{fence}"


def _fence(text: str, least: int) -> str:
    """Longer than any run of backticks in the text, which therefore cannot close it."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _cut(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[: max_chars - 3]}..."
