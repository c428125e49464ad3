"""From arguments to paths and kernels, refusing bad ones before any worker is used."""

from itertools import islice
from pathlib import Path

from .._models.errors import RequestError, nearest, quote, suggest
from .._models.job import Source
from . import bounds, native, solutions
from .documents import MAX_DOCUMENT_BYTES, is_json
from .snapshot import snapshot, snapshot_folder
from .syntax import global_names, parse
from .text import MAX_SOURCE_BYTES, clean_source, read_source

ENTRY_NAMES = ("kernel_function", "ModelNew", "custom_kernel", "run", "Model")

_MAX_PATH_CHARS = 4096
_MAX_NEIGHBOURS_SEARCHED = 2000


def is_source_text(argument: str) -> bool:
    return "\n" in argument or "\r" in argument or is_json(argument)


def resolve_kernel(argument: str) -> Source:
    if is_source_text(argument):
        is_document = is_json(argument)
        source = from_text(
            argument, "kernel", ".json" if is_document else native.suffix_for(argument)
        )
        return _with_entry(solutions.read(source.text, None) if is_document else source)
    location, entry = split_entry(argument)
    path = to_path(location, "kernel")
    if path.is_dir():
        source = snapshot_folder(path, entry)
    elif is_json(text := read_file(path, "kernel")) or path.suffix == ".json":
        source = solutions.read(text, path)
    else:
        source = snapshot(path, text)
    if entry:
        source.entry = entry
        source.argument += f"::{entry}"
    return _with_entry(source)


def split_entry(argument: str) -> tuple[str, str]:
    location, _, entry = argument.rpartition("::")
    is_entry = location and all(part.isidentifier() for part in entry.split("."))
    return (location, entry) if is_entry else (argument, "")


def _with_entry(source: Source) -> Source:
    if source.is_native:
        _require_native_entry(source)
    else:
        _require_entry(source)
    return source


def from_text(text: str, role: str, suffix: str = ".py") -> Source:
    return Source(main=role + suffix, files={role + suffix: clean_source(text, f"The {role}")})


def to_path(argument: str, role: str) -> Path:
    if not argument.strip():
        raise RequestError(f"The {role} is empty. Give a path, or source text.")
    try:
        if len(argument) <= _MAX_PATH_CHARS:
            path = bounds.placed(Path(argument).expanduser())
            bounds.require_within(path, argument)
            path = path.resolve()
            path.exists()  # raises for a name that is too long, or a folder that cannot be read
            str(path).encode()  # results hold it, and must be UTF-8
            return path
    except bounds.OutOfBounds:
        raise
    except UnicodeEncodeError:
        raise RequestError(f"The path of the {role} is not UTF-8. Rename it.") from None
    except PermissionError as error:
        raise RequestError(f"Cannot read the {role} {quote(argument)}: {error.strerror}.") from None
    except (OSError, ValueError, RuntimeError):
        pass
    raise RequestError(
        f"The {role} {quote(argument)} is not a usable path. Source text needs a line break."
    )


def read_file(path: Path, role: str) -> str:
    if path.is_file():
        return read_source(path, MAX_DOCUMENT_BYTES if path.suffix == ".json" else MAX_SOURCE_BYTES)
    if path.exists():
        raise RequestError(f"The {role} {path} is not a regular file. Name a source file.")
    try:
        neighbours = [file.name for file in islice(path.parent.iterdir(), _MAX_NEIGHBOURS_SEARCHED)]
    except OSError:
        neighbours = []
    guess, start = nearest(path.name, neighbours), bounds.placed(Path()).absolute()
    raise RequestError(
        f"No {role} file {quote(str(path))}. "
        + (f"Did you mean {guess!r}? " if guess else "")
        + f"Relative paths start at {start}; source text needs a line break."
    )


def _require_entry(source: Source) -> None:
    try:
        names = global_names(parse(source.text))
    except SyntaxError:
        return  # a fault of the kernel, so a verdict and not an error
    if "*" in names:
        return
    if source.entry:
        wanted = source.entry.partition(".")[0]
        if wanted not in names:
            raise RequestError(
                f"{source.main} defines no {quote(wanted)}. {suggest(wanted, names)}"
            )
    elif names.isdisjoint(ENTRY_NAMES):
        guess = next(filter(None, (nearest(entry, names) for entry in ENTRY_NAMES)), None)
        raise RequestError(
            f"{source.main} has no entry point. Define one of {', '.join(ENTRY_NAMES)}, or name "
            "one as path::name." + (f" The nearest name in the file is {guess!r}." if guess else "")
        )


def _require_native_entry(source: Source) -> None:
    is_bound = any(map(native.has_binding, source.files.values()))
    if not is_bound and not native.find_entry(source.text, source.entry):
        wanted = quote(source.entry) if source.entry else f"one of {', '.join(native.ENTRY_NAMES)}"
        raise RequestError(
            f"{source.main} has no entry point. Define {wanted} as a function of torch::Tensor, "
            "name one as path::name, or write a PYBIND11_MODULE. For several files, send their "
            "folder."
        )
