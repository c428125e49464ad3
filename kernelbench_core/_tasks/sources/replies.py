"""Finding the kernel in a model's whole reply: reasoning, prose and fenced blocks."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..._contracts.errors import RequestError
from . import native
from .c_syntax import code_of
from .documents import is_json
from .syntax import survey

# A reply may also quote the task's `Model`, or call its example `run`. So a later group of names
# counts only where no block has an earlier one.
ENTRY_GROUPS = (("kernel_function", "ModelNew", "custom_kernel"), ("run",), ("Model",))

_MARKUP = re.compile(r"```|~~~|</?think(?:ing)?>|^<(?:answer|code)>", re.MULTILINE)
_CODE_TAG = re.compile(r"^</?(?:answer|code)>[ \t]*$", re.MULTILINE)
# A tag that is quoted, or opens in the middle of a line, is only being mentioned. A chat template
# may have opened the first thought, and a limit on tokens may have cut off the last.
_OPENS = r"(?:^|(?<=```))[ \t]*<think(?:ing)?>"
_CLOSES = r"""</think(?:ing)?>(?!["']|`(?!``))"""
_THOUGHT = re.compile(rf"{_OPENS}.*?(?:{_CLOSES}|\Z)", re.DOTALL | re.MULTILINE)
_END_OF_A_THOUGHT = re.compile(rf"^{_CLOSES}|^[^#\n]*?(?<!// ){_CLOSES}(?=[ \t]*(?:$|```))", re.M)
# Markdown wants a fence alone on its line, and models put it after prose, code or a tag,
# and before a tag or the token that ends their turn.
_CROWDED_FENCE = re.compile(
    r"(?P<before>[^`]*)(?P<fence>```(?:[A-Za-z][\w+#-]*(?=\s*$))?)\s*+"
    r"(?:(?:</\w+>|<[|\uff5c][^<>]*+>)\s*+)*+"
    r"|(?P<closing>\s*```)(?P<prose>(?=[^`]*+\Z)\W[^`]*\w[ .!][^`]*)"
)
_NOT_CODE = {"diff", "patch", "text", "console", "log", "output", "sh", "bash", "shell"}
_PACKAGE_MARKS = re.compile(r"\[EVOLVE_START\]|^### Block: ", re.MULTILINE)
# Each reads what the other cannot: a fence in a block's docstring, and one that is indented oddly.
_RULES_LEFT_OUT = (["html_block"], ["html_block", "code", "list"])


class _Block(NamedTuple):
    lines: range  # of the reply, from 0
    text: str
    is_code: bool

    def in_place(self) -> str:
        return "\n" * self.lines.start + self.text


def kernel_in(text: str, entry: str = "") -> str:
    """The last block that defines the entry point, at its own lines. Source stays as it is."""
    if _is_source(text):
        return text
    answer = _without_thoughts(text)
    if "```" not in answer:
        answer = _CODE_TAG.sub("```", answer)
    groups = [(entry.partition(".")[0],)] if entry else ENTRY_GROUPS
    blocks, doubt = [], None
    for rules in _RULES_LEFT_OUT:
        blocks = sorted(_blocks(answer, rules), key=lambda each: each.is_code)
        found = (each for names in groups for each in blocks[::-1] if _defines(each.text, names))
        last = next(found, None)
        if last and not (doubt := _later_definition(answer, last, blocks, groups[0])):
            return last.in_place()
    if doubt:  # which may be the real answer, so an earlier draft must not be judged in its place
        raise RequestError(
            f"Line {doubt} of the reply defines the entry point outside any fenced block. Put the "
            "final kernel between two lines of ```."
        )
    return blocks[-1].in_place() if blocks else answer


def package_kernel_in(text: str) -> str:
    """It has no entry point to know it by, so it is the last block with markers, or with code."""
    if _is_source(text):
        return text
    answer = _without_thoughts(text)
    blocks = sorted(_blocks(answer, _RULES_LEFT_OUT[-1]), key=lambda each: each.is_code)
    marked = [each for each in blocks if _PACKAGE_MARKS.search(each.text)]
    code = [each for each in blocks if re.search(r"^[ \t]*(def|class) |\)\s*\{", each.text, re.M)]
    return (marked or code or blocks)[-1].in_place() if blocks else answer


def _is_source(text: str) -> bool:
    """Source can hold Markdown too, in a docstring or a comment."""
    if not _MARKUP.search(text):
        return True
    if is_json(text):
        return text.lstrip().startswith(("{", "/", "#"))
    if not _MARKUP.search(code_of(text)) and native.suffix_for(text) != ".py":
        return True
    try:
        survey(text)
    except SyntaxError:
        return False
    return True


def _without_thoughts(text: str) -> str:
    def blank(thought: str) -> str:
        return "\n" * thought.count("\n")

    text = _THOUGHT.sub(lambda found: blank(found[0]), text)
    if found := _END_OF_A_THOUGHT.search(text):
        text = blank(text[: found.end()]) + text[found.end() :]
    if not text.strip():
        raise RequestError("The reply has nothing outside <think>. It may have been cut off.")
    return text


def _blocks(text: str, rules_left_out: list[str]) -> Iterator[_Block]:
    """A model may fence its whole reply too. Then the blocks within take that one's place."""
    for block in _fenced(text, rules_left_out):
        is_reply = block.is_code and not _is_source(block.text)
        within = _fenced(block.text, rules_left_out, block.lines.start) if is_reply else ()
        yield from [each for each in within if each.text.strip()] or [block]


def _fenced(text: str, rules_left_out: list[str], first_line: int = 0) -> Iterator[_Block]:
    """But for those in a docstring, of Python that is taken for a reply because it has an error."""
    from markdown_it import MarkdownIt  # here, since it would add to the server's start

    parser = MarkdownIt().disable([*rules_left_out, "reference", "inline"])
    whole_lines = enumerate(text.split("\n"), first_line)
    numbered = [(at, part) for at, line in whole_lines for part in _parts_of(line)]
    lines, end, quotes = [part for _, part in numbered], 0, 0
    for token in parser.parse("\n".join(lines)):
        if token.type == "fence" and token.map:
            quotes += sum(len(re.findall("\"\"\"|'''", each)) for each in lines[end : token.map[0]])
            end = token.map[1]
            if not quotes % 2:
                place = range(numbered[token.map[0]][0] + 1, numbered[end - 1][0] + 1)
                yield _Block(place, token.content, token.info.strip().lower() not in _NOT_CODE)


def _parts_of(line: str) -> list[str]:
    """With any fence on a line of its own."""
    found = _CROWDED_FENCE.fullmatch(line) if "```" in line else None
    if not found or found["closing"]:
        return [found["closing"], found["prose"]] if found else [line]
    before, fence = found["before"], found["fence"]
    return [before, fence] if before.strip(" \t>") else [before + fence]


def _later_definition(
    answer: str, last: _Block, blocks: list[_Block], names: tuple[str, ...]
) -> int | None:
    """Its line, if there is one after the last block that has one."""
    quoted = {number for each in blocks if not each.is_code for number in each.lines}
    definition = re.compile(
        rf"[ \t]*(?:(?:def|class) +|[\w:]*Tensor +)(?:{'|'.join(names)})\b *[(:]"
    )
    later = enumerate(answer.split("\n")[last.lines.stop :], start=last.lines.stop)
    return next((at + 1 for at, line in later if at not in quoted and definition.match(line)), None)


def _defines(code: str, names: tuple[str, ...]) -> bool:
    """By its look, since a last block with a syntax error is still the answer."""
    if is_json(code):
        return "kernel_function" in names and '"entry_point"' in code
    if native.suffix_for(code) != ".py":
        is_bound = "run" in names and (native.has_binding(code) or native.find_entry(code))
        return bool(is_bound) or any(native.find_entry(code, name) for name in names)
    name = "|".join(names)
    # An example may wrap it, as in `kernel_function = torch.compile(kernel_function)`.
    definition = rf"^[ \t]*(def|class) +({name})\b|^(?P<set>{name}) *=(?!.*[( ](?P=set)\b)"
    return bool(re.search(definition, code, re.MULTILINE))
