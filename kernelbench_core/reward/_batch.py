"""Judging samples together, and trying again where a failure may be no fault of theirs.

A kernel can cause nearly any failure that a machine can, as by filling its memory. So one that is
in doubt runs again alone, and is to blame only if it fails again and its task then runs without it.
"""

import functools
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import anyio
from anyio.from_thread import start_blocking_portal

from .._contracts.errors import RequestError, quote
from .._contracts.results import Verdict
from ._rulings import Ruling, Unscored, require_sound, rule_on
from ._samples import Sample, Task
from ._servers import RewardSettings, Server, connected

_log = logging.getLogger(__package__)

_RETRY_PAUSES_S = (0, 5, 15, 40)  # in all, long enough for a server to start again
_MAX_IN_FLIGHT = 64
_QUEUE_IS_FULL = re.compile(r"The queue is full: .* Retry in (\d+) s")
_FEWEST_SAMPLES = 5
_RAISES = "def kernel_function(*inputs):\n    raise NotImplementedError\n"

# By their hashes, since a task may be a long text. It is all that outlives a call.
_sound_tasks: set[int] = set()


def judge(samples: Sequence[Sample]) -> list[Ruling]:
    """Equal samples are judged once, so that noise gives neither an advantage."""
    batch = _Batch(samples, RewardSettings.read())
    with start_blocking_portal() as portal:  # the caller's thread may have an event loop already
        portal.call(batch.run)
    rulings = [batch.rulings[each] for each in samples]
    for ruling in {each.summary: each for each in rulings}.values():
        if ruling.status == "unscored":
            _log.error("A completion has no score. %s", ruling.summary)
        elif ruling.is_in_doubt:
            _log.warning("A completion scores 0, as %s. %s", ruling.status, ruling.summary)
    return rulings


class _Batch:
    def __init__(self, samples: Sequence[Sample], settings: RewardSettings) -> None:
        self.rulings: dict[Sample, Ruling] = {}
        self._settings = settings
        # By task, so that its judge stays warm.
        self._unsettled = dict.fromkeys(sorted(samples, key=lambda each: each.task))

    async def run(self) -> None:
        for sample in [each for each in self._unsettled if each.refusal]:
            if self._key(sample.task) in _sound_tasks:
                self._settle(sample, Ruling("refused", sample.refusal))
        for number, pause_s in enumerate((0, *_RETRY_PAUSES_S)):
            if not self._unsettled:
                return
            await anyio.sleep(pause_s)
            try:
                async with connected(self._settings) as server:
                    await self._round(server, is_retry=number > 0)
            except Exception as group:  # the server cannot be reached, or was lost
                error = next(_leaves(group))
                where = self._settings.url or "this machine"
                cause = f"The server on {where} failed: {type(error).__name__}: {error}"
                self.rulings |= dict.fromkeys(self._unsettled, Ruling("unscored", cause))
                if isinstance(error, RequestError) and not self._settings.ray:
                    return  # a wrong token or setting

    async def _round(self, server: Server, *, is_retry: bool) -> None:
        places = anyio.Semaphore(1 if is_retry else _MAX_IN_FLIGHT)

        async def attempt(sample: Sample) -> None:
            try:
                ruling = await _rule(server, sample)
                self.rulings[sample] = ruling
                if ruling.is_in_doubt:
                    if is_retry and await self._check(server, [sample], is_retry=True):
                        self._settle(sample, ruling)
                elif ruling.status != "unscored" or (is_retry and _is_the_tasks(ruling)):
                    self._settle(sample, ruling)
            finally:
                places.release()

        async with anyio.create_task_group() as attempts:
            for task, group in itertools.groupby([*self._unsettled], lambda each: each.task):
                samples = [*group]
                is_known = self._key(task) in _sound_tasks
                if is_known or await self._check(server, samples, is_retry=is_retry):
                    for sample in samples:
                        await places.acquire()
                        attempts.start_soon(attempt, sample)

    async def _check(self, server: Server, samples: list[Sample], *, is_retry: bool) -> bool:
        """Whether their task runs with no kernel. A bad one must not hide behind bad kernels."""
        task, reference = samples[0].task, None
        try:
            require_sound(reference := await _run_task_alone(server, task))
        except (RequestError, Unscored) as error:
            _sound_tasks.discard(self._key(task))
            ruling = Ruling("unscored", f"{error} The task is {quote(task.text)}.", reference)
            self.rulings |= dict.fromkeys(samples, ruling)
            for sample in samples if is_retry and _is_the_tasks(ruling) else ():
                self._settle(sample, ruling)
            return False
        if reference.device == "cpu":
            _warn_of_no_gpu()
        _sound_tasks.add(self._key(task))
        return True

    def _settle(self, sample: Sample, ruling: Ruling) -> None:
        self.rulings[sample] = ruling
        del self._unsettled[sample]

    def _key(self, task: Task) -> int:
        return hash((self._settings.url, self._settings.ray, task))


async def _run_task_alone(server: Server, task: Task) -> Verdict:
    arguments = task.request().model_dump(exclude_unset=True, exclude={"folder_path", "timed"})
    timing = {"baselines": [arguments.pop("baseline", "reference")], "samples": _FEWEST_SAMPLES}
    verdict = await _run(server, "benchmark", arguments | timing)
    if verdict.status == "unavailable" and verdict.cases_skipped:
        # Its timed cases are too large for a CPU. Only a kernel is called on any others.
        probe = await _run(server, "build_and_test", arguments | {"kernel": _RAISES})
        if probe.status == "runtime_error":
            return verdict.model_copy(update={"status": "passed"})
    return verdict


async def _rule(server: Server, sample: Sample) -> Ruling:
    """The audit would slow a kernel, so one that passes it is sent again as it was written."""
    if sample.refusal:
        return Ruling("refused", sample.refusal)
    request = sample.task.request()
    arguments = request.model_dump(exclude_unset=True, exclude={"folder_path"})

    async def test(kernel: str, *, timed: bool) -> Ruling:
        try:
            verdict = await _run(
                server, "build_and_test", arguments | {"kernel": kernel, "timed": timed}
            )
        except RequestError as error:
            return Ruling("refused", str(error), is_in_doubt=True)
        return rule_on(verdict, is_timed=timed, allow_torch=sample.allow_torch)

    ruling = await test(sample.audited, timed=False)
    is_on_gpu = ruling.verdict and ruling.verdict.executed_on == "gpu"
    if ruling.status == "passed" and is_on_gpu and request.timed:
        return await test(sample.kernel, timed=True)
    return ruling


async def _run(server: Server, tool: str, arguments: dict[str, Any]) -> Verdict:
    while True:
        try:
            return await server(tool, arguments)
        except RequestError as error:
            if not (full := _QUEUE_IS_FULL.search(str(error))):
                raise
            await anyio.sleep(int(full[1]))


@functools.cache
def _warn_of_no_gpu() -> None:
    """Once. Ray may hide the GPUs from a trainer's process that has reserved none."""
    _log.warning(
        "No GPU is in view, so rewards do not depend on speed. To judge on one, set "
        "CUDA_VISIBLE_DEVICES or KERNELBENCH_URL."
    )


def _is_the_tasks(ruling: Ruling) -> bool:
    """Whether a fault would outlast any pause."""
    if not (verdict := ruling.verdict):
        return True
    if verdict.status == "unavailable" and verdict.device == "cpu":  # it may need a GPU
        return True
    return verdict.status in ("passed", "bad_task", "timeout") or bool(verdict.cases_skipped)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        yield from itertools.chain.from_iterable(map(_leaves, error.exceptions))
    else:
        yield error
