"""A package's failure, at the lines of the kernel that was sent for its blocks."""

from ..._build.base import where
from ..._contracts.job import Failure, Source
from ..._tasks.sources import blocks


def place_as_sent(failure: Failure, package: Source) -> None:
    placed = [blocks.as_sent(package, each) for each in failure.diagnostics]
    if placed and placed[0].line:
        failure.summary = failure.summary.replace(
            where(failure.diagnostics[0]), where(placed[0]), 1
        )
    failure.diagnostics = placed
