"""A worker's two parts in a shared build: asking for one, and being the builder."""

import os
import tempfile
import threading
from pathlib import Path
from typing import Any

from .._build import languages
from .._build.base import BuildContext, Built, CompilerError, Unavailable
from .._contracts.job import NATIVE_SUFFIXES, BuildNotes, Recipe
from .._contracts.messages import protocol as p
from .._contracts.messages.channel import Channel
from .._contracts.storage import fault_named_in
from .._tasks.sources.importing import copy_file, write_files

# Stands for the scratch folder, which differs from one worker to the next.
_SCRATCH = "/<scratch>"
_FOLDER = "build"
_MAX_OUTPUT_CHARS = 100_000
_SOURCE_SUFFIXES = (".c", *NATIVE_SUFFIXES)

_one_at_a_time = threading.Lock()


def request(scheduler: Channel, context: BuildContext, recipe: Recipe) -> Built:
    """The product of `recipe`, as a copy of this worker's own."""
    scratch = str(context.scratch)
    order = p.Build(recipe=portable(recipe, context.scratch), is_prebuild=context.prebuilding)
    with _one_at_a_time:
        scheduler.send(order)
        reply, fds = scheduler.receive(p.BUILD_REPLIES), scheduler.take_fds()
    if isinstance(reply, p.Failed):
        raise Unavailable(reply.failure.summary, reply.failure.next_step)
    if isinstance(reply, p.BuildFailed):
        write_files(reply.sources, context.scratch)  # diagnostics quote them
        raise CompilerError(reply.output.replace(_SCRATCH, scratch), reply.notes)
    library = Path(tempfile.mkdtemp()) / "library.so"
    copy_file(os.fdopen(fds[0], "rb"), library)
    return Built(library, reply.notes)


def build(scheduler: Channel, context: BuildContext, recipe: Recipe) -> None:
    scratch, folder = context.scratch, context.scratch / _FOLDER
    try:
        built = compile_here(context, recipe)
    except Unavailable as error:
        scheduler.send(p.Failed(failure=error.failure))
    except Exception as error:
        if fault := fault_named_in(str(error), scratch):  # which no kernel may catch and work round
            scheduler.send(p.Failed(failure=fault))
            return
        generated = [path for path in folder.iterdir() if path.suffix in _SOURCE_SUFFIXES]
        scheduler.send(
            p.BuildFailed(
                output=str(error).replace(str(scratch), _SCRATCH)[:_MAX_OUTPUT_CHARS],
                sources={f"{_FOLDER}/{path.name}": path.read_text("utf-8") for path in generated},
                notes=error.notes if isinstance(error, CompilerError) else BuildNotes(),
            )
        )
    else:
        with built.path.open("rb") as file:
            scheduler.send(p.Built(notes=built.notes), [file.fileno()])


def portable(recipe: Recipe, scratch: Path) -> Recipe:
    return _moved(recipe, str(scratch), _SCRATCH)


def compile_here(context: BuildContext, recipe: Recipe) -> Built:
    """`recipe` is a portable one."""
    scratch = context.scratch
    write_files(recipe.files, scratch)
    (scratch / _FOLDER).mkdir(exist_ok=True)
    return languages.build(context, _moved(recipe, _SCRATCH, str(scratch)), scratch / _FOLDER)


def _moved(recipe: Recipe, old: str, new: str) -> Recipe:
    def move(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: move(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [move(item) for item in value]
        return str(value).replace(old, new) if isinstance(value, str | Path) else value

    return recipe.model_copy(update={"arguments": move(recipe.arguments)})
