"""Making a task of the calls that your own program makes."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def capture(
    target: Callable[..., Any] | str,
    folder: str | os.PathLike[str],
    *,
    max_bytes: int = 256 << 20,
    backward: bool = False,
) -> Iterator[Path]:
    """Record the block's calls of a function or a module class, as a task in `folder`.

    `target` may also be a name, like `"my_package.ops:rope"`. The first call of each distinct
    shape becomes a case, up to 32. Their tensors are kept up to `max_bytes`; beyond that, floats
    of the same mean and spread are drawn in their place. With `backward`, the task also has the
    gradients that those calls needed. The folder is written when the block ends without an error,
    and must be new, empty or an earlier capture.
    """
    from ._tasks.formats.recorded.capturing import Capture  # it imports torch

    recorder = Capture(target, Path(folder), max_bytes, backward=backward)
    with recorder.watching():
        yield Path(folder)
    recorder.write()
