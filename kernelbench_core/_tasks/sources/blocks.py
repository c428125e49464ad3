"""The EVOLVE blocks of a KernelFoundry package: finding them, and putting a kernel in them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from ..._contracts.errors import RequestError, quote, suggest
from ..._contracts.job import Block, Source
from ..._contracts.results import Diagnostic

_START, _END = "[EVOLVE_START]", "[EVOLVE_END]"
_LABEL = re.compile(r"\s*### Block: (.+?) ###\s*")

_Lines = tuple[int, list[str]]  # with the number of the first


def find_blocks(files: Mapping[str, str]) -> list[Block]:
    blocks = []
    for file in sorted(files):
        first = None
        for number, line in enumerate(files[file].split("\n"), start=1):
            if _START in line and (first or _END in line):
                raise RequestError(
                    f"{file}, line {number}: {_START} needs a line of its own, outside any block."
                )
            if _END in line and not first:
                raise RequestError(f"{file}, line {number}: {_END} has no {_START} before it.")
            if _START in line:
                first = number + 1
            elif _END in line and first:
                blocks.append(Block(file=file, lines=(first, number)))
                first = None
        if first:
            raise RequestError(f"{file}, line {first - 1}: {_START} has no {_END} after it.")
    return blocks


def kernel_text(package: Source) -> str:
    """What its blocks hold, in the form that `with_kernel` takes. Without any, all of its text."""
    if not package.blocks:
        return package.text
    if len(package.blocks) == 1:
        return "\n".join([*_lines_of(package, package.blocks[0]), ""])
    return "".join(
        "\n".join([f"### Block: {label} ###", *_lines_of(package, block), ""])
        for label, block in _by_label(package).items()
    )


def with_kernel(package: Source, kernel: Source) -> Source:
    """A kernel is one block's text, labelled blocks, or a whole file with its markers."""
    replacements = _replacements(package, kernel)
    lines = {block.file: package.files[block.file].split("\n") for block in package.blocks}
    blocks, shifts = [], Counter[str]()
    for label, block in _by_label(package).items():
        sent_line, new = replacements.get(label, (0, _lines_of(package, block)))
        first, end = (each + shifts[block.file] for each in block.lines)
        lines[block.file][first - 1 : end - 1] = new
        shifts[block.file] += len(new) - (end - first)
        sent_as = (kernel.main, sent_line) if sent_line else None
        blocks.append(Block(file=block.file, lines=(first, first + len(new)), sent_as=sent_as))
    files = package.files | {file: "\n".join(each) for file, each in lines.items()}
    changes = {"files": files, "blocks": blocks, "argument": kernel.argument}
    return package.model_copy(update=changes)


def without_kernel(package: Source) -> Source:
    """Its blocks are left blank, so every other line keeps its number."""
    lines = {block.file: package.files[block.file].split("\n") for block in package.blocks}
    for block in package.blocks:
        first, end = block.lines
        lines[block.file][first - 1 : end - 1] = [""] * (end - first)
    files = package.files | {file: "\n".join(each) for file, each in lines.items()}
    return package.model_copy(update={"files": files})


def outside_blocks(package: Source) -> dict[str, list[str]]:
    return {
        name: _outside(text, [each for each in package.blocks if each.file == name])
        for name, text in package.files.items()
    }


def block_of(package: Source, diagnostic: Diagnostic) -> Block | None:
    in_file = (each for each in package.blocks if each.file == diagnostic.file)
    return next((each for each in in_file if diagnostic.line in range(*each.lines)), None)


def as_sent(package: Source, diagnostic: Diagnostic) -> Diagnostic:
    """At its line in the kernel that was sent, if that is where it lies."""
    block = block_of(package, diagnostic)
    if not (block and block.sent_as and diagnostic.line):
        return diagnostic
    file, first = block.sent_as
    line = first + diagnostic.line - block.lines[0]
    return Diagnostic(file=file, line=line, message=diagnostic.message)


def _replacements(package: Source, kernel: Source) -> dict[str, _Lines]:
    labels, lines = _by_label(package), kernel.text.split("\n")
    if marked := find_blocks({kernel.main: kernel.text}):
        pairs = zip(_labels_of_copy(package, kernel, marked), marked, strict=True)
        return {label: (block.lines[0], _lines_of(kernel, block)) for label, block in pairs}
    sections: dict[str, _Lines] = {}
    unlabelled: list[str] = []
    current = unlabelled
    for number, line in enumerate(lines, start=1):
        if not (found := _LABEL.fullmatch(line)):
            current.append(line)
        elif found[1] in labels:
            sections[found[1]] = number + 1, (current := [])
        else:
            raise RequestError(
                f"The package has no block {quote(found[1])}. {suggest(found[1], labels)}"
            )
    if (sections or len(labels) > 1) and (not sections or "".join(unlabelled).strip()):
        raise RequestError(
            "Some of the kernel belongs to no EVOLVE block. Start each that you send with a line "
            f"'### Block: LABEL ###'. The labels are {', '.join(labels)}."
        )
    return sections or {next(iter(labels)): (1, lines)}


def _labels_of_copy(package: Source, kernel: Source, marked: list[Block]) -> list[str]:
    """Only its blocks are taken, so the rest of a whole file must be as the package has it."""
    labels: dict[str, list[str]] = defaultdict(list)  # by file
    for label, block in _by_label(package).items():
        labels[block.file].append(label)
    sent = _outside(kernel.text, marked)
    same = [
        file
        for file, own in labels.items()
        if len(own) == len(marked)
        and sent
        in (
            [],
            _outside(package.files[file], [each for each in package.blocks if each.file == file]),
        )
    ]
    named = [file for file in same if PurePosixPath(file).name == kernel.main] or same
    if len(named) != 1:
        raise RequestError(
            f"Outside its EVOLVE blocks, the kernel must match one of {', '.join(labels)}, and it "
            f"matches {len(named)}. Edit only the blocks, or send their text alone."
        )
    return labels[named[0]]


def _outside(text: str, blocks: list[Block]) -> list[str]:
    inside = {number for each in blocks for number in range(each.lines[0] - 1, each.lines[1] + 1)}
    lines = enumerate(text.split("\n"), start=1)
    return [line.rstrip() for number, line in lines if number not in inside and line.strip()]


def _by_label(package: Source) -> dict[str, Block]:
    totals, seen = Counter(block.file for block in package.blocks), Counter[str]()
    labelled = {}
    for block in package.blocks:
        labelled[f"{block.file}#{seen[block.file]}" if totals[block.file] > 1 else block.file] = (
            block
        )
        seen[block.file] += 1
    return labelled


def _lines_of(source: Source, block: Block) -> list[str]:
    return source.files[block.file].split("\n")[block.lines[0] - 1 : block.lines[1] - 1]
