"""Undoing what a task did to its process, so that a warm worker meets each job as a new one does.

What cannot be undone is noticed instead, and the worker is then not used again.
"""

import contextlib
import gc
import os
import shutil
import sys
import weakref
from pathlib import Path
from types import ModuleType

from ..._contracts.messages.protocol import KEPT_FOLDER
from ..._device.tensors.settings import set_precision
from ..._tasks.sources import import_path, projects
from ..._tasks.sources.importing import forget_modules
from .torch_state import TorchState

TASK_FOLDER = "task"


class _Tracer:
    """Lies among a module's globals, so lives for as long as any of its functions or classes."""


class BeforeTask:
    """The process as it was before a task was loaded."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._modules, self._path = set(sys.modules), sys.path.copy()
        set_precision("task")  # each job sets its own
        self._environment, self._torch = dict(os.environ), TorchState()

    def restore(self) -> bool:
        """Returns whether nothing of the task is left. Drop every reference to it first."""
        is_held = self._forget_modules()
        sys.path[:] = self._path
        for name in os.environ.keys() - self._environment.keys():
            del os.environ[name]
        os.environ.update(self._environment)
        self._remove_files()
        set_precision("task")
        gc.collect()
        # What still holds its code is a patch, a hook or an operator, which a second load repeats.
        return not (is_held() or self._torch.has_changed() or self._imported_from_a_project())

    def _imported_from_a_project(self) -> bool:
        """Unlike an installed library, it may keep state for this task, and may be edited."""
        tops = {name for name in sys.modules.keys() - self._modules if "." not in name}
        specs = (
            object.__getattribute__(sys.modules[name], "__dict__").get("__spec__")
            for name in tops
            if isinstance(sys.modules[name], ModuleType)
        )
        places = (
            place
            for each in specs
            if each
            for place in each.submodule_search_locations or [each.origin]
        )
        outside = (Path(each).resolve() for each in places if str(each).startswith("/"))
        known = {self._scratch, *import_path.installed()} if tops else set()
        sent = self._scratch / projects.FOLDER
        return any(
            sent in each.parents or known.isdisjoint((each, *each.parents)) for each in outside
        )

    def _forget_modules(self) -> weakref.ref[_Tracer]:
        tracer, imported = _Tracer(), sys.modules.keys() - self._modules
        for names in forget_modules(self._scratch / TASK_FOLDER, imported):
            names["__tracer__"] = tracer
        return weakref.ref(tracer)

    def _remove_files(self) -> None:
        """Libraries keep folders of their own in HOME and TMPDIR, and count on finding them."""
        os.chdir(self._scratch)
        shared = {Path(os.environ[name]) for name in ("HOME", "TMPDIR")}
        for path in {*self._scratch.iterdir()} - {*shared, self._scratch / KEPT_FOLDER}:
            shutil.rmtree(path, ignore_errors=True)
        for folder in (self._scratch, *shared):
            for path in folder.glob("*"):
                with contextlib.suppress(OSError):
                    path.unlink()
