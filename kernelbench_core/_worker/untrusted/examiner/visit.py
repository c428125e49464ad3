"""One run of one of a package's benchmarks, in which the examiner makes the timed calls."""

import itertools
import time
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

import pytest

from ....packages._fixtures import EXAMINER, TimedCall
from .entry_calls import EntryCalls

T = TypeVar("T")

_SAMPLES = 10  # that a benchmark gets back, since it may work out statistics of them


class Visit(Generic[T]):
    """A pytest plugin. `look` runs in the timer's place, so with all that the test has set up."""

    def __init__(
        self, benchmark: str | None, look: Callable[[TimedCall], T], by_hand: EntryCalls | None
    ) -> None:
        self._benchmark, self._look, self._by_hand = benchmark, look, by_hand
        self.found: list[T] = []
        self.is_complete = False  # `look` has been called, and has not raised
        self.error: BaseException | None = None

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[EXAMINER] = self._examine

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [each for each in items if each.nodeid == self._benchmark]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        if not self._by_hand:
            return (yield)
        self._by_hand.forget()  # what its fixtures called is set-up
        yield
        with self._by_hand.most_repeated() as call:
            if call:
                function, arguments = call
                self._examine(TimedCall(function, lambda: None, itertools.repeat(arguments), None))

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        self.error = self.error or (call.excinfo.value if call.excinfo else None)

    def _examine(self, timed: TimedCall) -> list[float]:
        self.is_complete, start = False, time.perf_counter()
        self.found.append(self._look(timed))
        self.is_complete = True
        return [1000 * (time.perf_counter() - start)] * _SAMPLES
