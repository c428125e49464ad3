"""From what trainers pass to a task with its options, and a kernel that can only be source."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any, Self

from .._contracts.errors import RequestError, quote, suggest
from .._contracts.job import Source
from .._contracts.requests import BuildAndTestRequest
from .._tasks.sources.imports import imports_of
from .._tasks.sources.resolve import resolve_kernel

_OPTIONS = BuildAndTestRequest.model_fields.keys() - {"kernel", "folder_path", "wait_s"}
_MAX_KERNEL_CHARS = 200_000  # however it is escaped, it then fits a source file and a request
_AUDIT = f"{__package__}._audit"


@dataclass(frozen=True, order=True)
class Task:
    """The arguments of `build_and_test` but for the kernel, as JSON, so that they can be a key."""

    text: str

    @classmethod
    def of(cls, given: object, options: object) -> Self:
        own, shared = _plain(given), _plain(options or {})
        if not isinstance(shared, dict):
            raise RequestError(
                "options must be a mapping of build_and_test's arguments. If the dataset has a "
                "column of that name, rename it."
            )
        own = own if isinstance(own, dict) else {"task": own}
        return cls(json.dumps({"tag": "reward"} | shared | own, sort_keys=True, default=repr))

    @classmethod
    def for_each(cls, given: object, options: object, count: int) -> list[Self]:
        tasks = plain if isinstance(plain := _plain(given), list) else [plain] * count
        if len(tasks) != count:
            raise RequestError(f"{count} completions need as many tasks, and not {len(tasks)}.")
        return [cls.of(each, options) for each in tasks]

    def request(self) -> BuildAndTestRequest:
        arguments = json.loads(self.text)
        for name in arguments.keys() - _OPTIONS:
            raise RequestError(f"Unknown option {quote(name)}. {suggest(name, _OPTIONS)}")
        request = BuildAndTestRequest.parse(arguments)
        if len(request.dtypes) > 1:
            raise RequestError("A reward is for one dtype. Give each dtype a task of its own.")
        return request


@dataclass(frozen=True)
class Sample:
    """Two replies that hold the same kernel for the same task are equal."""

    task: Task
    allow_torch: bool
    kernel: str = ""
    audited: str = ""  # the same kernel, made to fail where it would earn nothing
    refusal: str = ""  # why there is neither

    @classmethod
    def of(cls, completion: object, task: Task, allow_torch: bool) -> Self:
        if not isinstance(allow_torch, bool):
            raise RequestError(f"allow_torch must be true or false, and not {allow_torch!r}.")
        try:
            found = _source_in(completion if isinstance(completion, str) else "")
            kernel = found.text.strip("\n") + "\n"
            if not kernel.strip() or len(kernel) > _MAX_KERNEL_CHARS:
                raise RequestError(f"A kernel has 1 to {_MAX_KERNEL_CHARS:,} characters.")
            audited = _with_audit(kernel, found, allow_torch)
            # The server looks for a kernel in them again, and must find no other.
            if any(_source_in(each).text != each + "\n" for each in (kernel, audited)):
                raise RequestError("The kernel is itself a reply.")
        except RequestError as error:
            return cls(task, allow_torch, refusal=str(error))
        return cls(task, allow_torch, kernel, audited)


def answer_in(completion: object) -> object:
    """Of a chat, the text of the assistant's last message. What a tool said is never the answer."""
    messages = _plain(completion)
    if isinstance(messages, dict):
        messages = [messages]
    if not isinstance(messages, list):
        return completion
    own = [each for each in messages if each.get("role", "assistant") == "assistant"]
    content = own[-1].get("content") if own else None
    if isinstance(content, list):
        return "".join(each.get("text", "") for each in content if each.get("type") == "text")
    return content


def _source_in(text: str) -> Source:
    # A line break makes it text, where it could have been a path, `run:ID` or `git:REV`.
    source = resolve_kernel(text + "\n", may_read=lambda *_: False)
    if source.solution:
        raise RequestError("A completion is source code, and not a JSON solution.")
    return source


def _with_audit(kernel: str, found: Source, allow_torch: bool) -> str:
    """At the end, so that every line of Python keeps its number."""
    imports: list[str] = []
    if found.is_native:
        kernel = (
            f"from {_AUDIT} import load_torch_extension\n"
            f"kernel_function = load_torch_extension(__file__, {found.main!r}, {kernel!r})\n"
        )
    else:
        imports = sorted({module[0] for level, module in imports_of(kernel) if not level})
    return (
        f"{kernel}\n\nfrom {_AUDIT} import audit as _audit\n"
        f"_audit(globals(), imports={imports!r}, allow_torch={allow_torch})\n"
    )


def _plain(value: Any) -> Any:
    """Without NumPy's and OmegaConf's types, or the nulls that Arrow gives a row's missing keys."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items() if each is not None}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(each) for each in value]
    return fspath(value) if isinstance(value, PathLike) else value
