"""An examiner with no scheduler and no confinement, so that any profiler can be run around it."""

import contextlib
import os
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from .._build import cache
from .._build.base import BuildContext, Built, Unavailable
from .._build.cache import key_of
from .._contracts.failures import JobFailed, no_benchmark
from .._contracts.job import Job, Recipe
from .._contracts.messages.examination import CallOnce, Take
from .._device.current import device
from .._tasks.checkers import checker_of
from . import builder
from .roles import set_up
from .untrusted.examiner.examiner import subject_for
from .untrusted.examiner.subject import Halted, Subject


def call_each_case(job: Job, cache_folder: Path) -> list[str]:
    """Raises `RuntimeError` with the cause, if the task or the kernel fails."""
    job.setup.keeps_code = True
    if gpu := device().describe():
        job.setup.arch = gpu.arch
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        context = set_up(Path(scratch), partial(_build, cache_folder / "libraries"))
        subject, is_loaded = subject_for(job, context), False
        try:
            subject.open(job, partial(_open_data, job))
            cases, is_loaded = subject.take(Take(candidate=job.candidates[0])), True
            timed = [name for name, is_timed in cases.items() if is_timed]
            if not (timed or checker_of(job.setup.task).calls_kernel):
                raise JobFailed(no_benchmark())
            return _call_each(subject, timed)
        except JobFailed as error:
            raise RuntimeError(error.failure.summary) from None
        except (Exception, SystemExit, Unavailable) as error:
            failure = subject.failed(error, loading=not is_loaded).failure
            raise RuntimeError(f"{failure.summary} {failure.next_step}") from None


def _call_each(subject: Subject, cases: list[str]) -> list[str]:
    """Returns those that called the kernel, which a package's benchmark need not."""
    called = []
    for case in cases:
        try:
            subject.call_once(CallOnce(case=case, warmup=2))
            called.append(case)
        except Halted as error:
            if error.cause != "no_call" or (case == cases[-1] and not called):
                raise
    return called


def _open_data(job: Job, name: str) -> BinaryIO:
    return Path(job.setup.task.data[name]).open("rb")


def _build(libraries: Path, context: BuildContext, recipe: Recipe) -> Built:
    """With the servers' cache, so that the light headers' support is not built every time."""
    recipe = builder.portable(recipe, context.scratch)
    place, scratch = libraries / key_of(recipe), Path(tempfile.mkdtemp(dir=context.scratch))
    try:
        entry = cache.open_entry(place)
    except FileNotFoundError:
        built = builder.compile_here(replace(context, scratch=scratch), recipe)
        entry = cache.store_entry(place, os.open(built.path, os.O_RDONLY), built.notes)
    with entry.file, (scratch / "library.so").open("wb") as copy:
        shutil.copyfileobj(entry.file, copy)
    return Built(scratch / "library.so", entry.notes)
