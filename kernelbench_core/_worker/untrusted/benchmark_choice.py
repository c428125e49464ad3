"""Which of a package's benchmarks a request's `cases` mean. Only pytest can list them."""

from collections.abc import Sequence

import pytest

from ..._contracts.errors import RequestError, quote, shorten
from ..._contracts.job import Failure
from ..._tasks.sources.cases import parse_case

_MAX_LISTED_CHARS = 1000


class BenchmarkChoice:
    """A pytest plugin. With no cases, every benchmark is chosen."""

    def __init__(self, cases: Sequence[str]) -> None:
        self._cases = cases
        self._collected: list[pytest.Item] = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    @property
    def chosen(self) -> list[str]:
        return [
            item.nodeid
            for item in self._marked
            if not self._cases or any(_means(case, item) for case in self._cases)
        ]

    def leaves_out(self, name: str) -> bool:
        return bool(self._cases) and name not in self.chosen

    def failure(self) -> Failure | None:
        for case in self._cases if self._collected else ():
            if not any(_means(case, item) for item in self._marked):
                names = ", ".join(item.name for item in self._marked) or "none"
                return Failure(
                    status="bad_task",
                    summary=f"The package has no benchmark {quote(case)}. It has "
                    f"{shorten(names, _MAX_LISTED_CHARS)}.",
                    next_step="In `cases`, give a benchmark's name or node id, or its parameters, "
                    "like 'size=1024'. Leave `cases` out to take them all.",
                )
        return None

    @property
    def _marked(self) -> list[pytest.Item]:
        """Asked late, since a conftest may add the mark once all are collected."""
        return [each for each in self._collected if each.get_closest_marker("performance")]


def _means(case: str, item: pytest.Item) -> bool:
    path, bracket, parameters = item.nodeid.partition("[")
    if f"::{case}::" in f"::{path}::" or f"::{path}{bracket}{parameters}".endswith(f"::{case}"):
        return True
    try:
        wanted = parse_case(case)
    except RequestError:
        return False
    given = item.callspec.params if hasattr(item, "callspec") else {}
    return all(
        name in given and str(given[name]).removeprefix("torch.") == str(value)
        for name, value in wanted.items()
    )
