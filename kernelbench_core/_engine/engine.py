"""The engine: the same calls as the MCP tools, for Python."""

import contextlib
import traceback
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Self, cast

import anyio
import anyio.to_thread

from .._executors.base import Executor
from .._executors.local import LocalExecutor
from .._models.errors import RequestError
from .._models.failures import JobFailed, internal_error
from .._models.job import Failure, Job, Machine, Method, Outcome
from .._models.requests import (
    DEFAULT_WAIT_S,
    MAX_WAIT_S,
    BenchmarkRequest,
    BuildAndTestRequest,
    CompareRequest,
    MeasuringRequest,
    Request,
)
from .._models.results import (
    BenchmarkVerdict,
    Comparison,
    Environment,
    Row,
    RunReport,
    TaskDetails,
    TaskList,
    Verdict,
)
from .._verdicts.common import Findings
from .._verdicts.comparison import comparison
from .._verdicts.traces import traces
from .._verdicts.verdict import benchmark_verdict, verdict
from . import tasks
from .commands import Command
from .environment import describe_environment
from .jobs import JobMaker
from .runs import AnyRun, ProgressCallback, R, Run, Runs
from .saved_sources import digest
from .settings import Settings

# Seconds of timing for each entrant on each case.
_QUICK_BUDGET_S = 0.075
_COMPARE_BUDGET_S = 0.25
_BENCHMARK_BUDGET_S = 0.75

_CANCELLED = Failure(
    status="cancelled", summary="The run was cancelled.", next_step="Send it again if you need it."
)


class Engine(anyio.AsyncContextManagerMixin):
    """Builds, checks and times kernels. Workers live for as long as the `async with` block.

    A bad kernel is a result. A request that cannot be run raises `RequestError`. The `options`
    of a call are the fields of its request model, and `progress` is awaited with the seconds so
    far and the current phase. Cancelling a call ends only its wait. `compact` cuts results and
    pages logs to stay under 8 kB, as MCP clients need.
    """

    def __init__(self, *, compact: bool = False) -> None:
        self._compact = compact

    @contextlib.asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        settings = Settings.read()
        self._policy = settings.make_policy()
        self._runs = Runs()
        self._jobs = JobMaker(self._runs, self._policy.cache / "sources")
        raised: Exception | None = None
        async with anyio.create_task_group() as self._tasks:
            executor = LocalExecutor(self._tasks, self._policy, settings.idle_s)
            self._executor: Executor = executor
            try:
                yield self
            except Exception as error:
                raised = error  # outside the group, so that it is not wrapped in another
            finally:
                executor.close()
                self._tasks.cancel_scope.cancel()
        if raised:
            raise raised

    async def build_and_test(
        self,
        task: str = "",
        kernel: str = "",
        *,
        progress: ProgressCallback | None = None,
        **options: Any,
    ) -> Verdict:
        """Build the kernel, check it against the task's reference, and time it."""
        request = BuildAndTestRequest.parse({"task": task, "kernel": kernel, **options})
        baselines = {"baseline": request.baseline} if request.timed else {}
        method = Method(budget_s=_QUICK_BUDGET_S) if request.timed else None
        job = await self._make_job(request, {"kernel": request.kernel}, baselines, method)
        return await self._start("test", request, job, verdict).wait(request.wait_s, progress)

    async def benchmark(
        self,
        task: str,
        kernel: str = "",
        *,
        progress: ProgressCallback | None = None,
        **options: Any,
    ) -> BenchmarkVerdict:
        """Check the kernel, then measure it and every baseline in depth."""
        request = BenchmarkRequest.parse({"task": task, "kernel": kernel, **options})
        kernels = {"kernel": request.kernel} if request.kernel else {}
        baselines = _numbered("baselines", list(dict.fromkeys(request.baselines)))
        method = _method(request, _BENCHMARK_BUDGET_S)
        method.time_incorrect = request.time_incorrect
        job = await self._make_job(request, kernels, baselines, method)
        run = self._start("benchmark", request, job, benchmark_verdict)
        return await run.wait(request.wait_s, progress)

    async def compare(
        self,
        task: str,
        kernels: Sequence[str],
        *,
        progress: ProgressCallback | None = None,
        **options: Any,
    ) -> Comparison:
        """Check several kernels, and rank the right ones in one interleaved run."""
        request = CompareRequest.parse({"task": task, "kernels": kernels, **options})
        entries, baselines = _numbered("kernels", request.kernels), {"baseline": request.baseline}
        job = await self._make_job(request, entries, baselines, _method(request, _COMPARE_BUDGET_S))
        return await self._start("compare", request, job, comparison).wait(request.wait_s, progress)

    async def get_run(
        self,
        run_id: str,
        wait_s: float = DEFAULT_WAIT_S,
        log_offset: int = 0,
        *,
        progress: ProgressCallback | None = None,
    ) -> RunReport:
        """Wait for a run or read it again, with the page of its log that starts at `log_offset`."""
        if not 0 <= wait_s <= MAX_WAIT_S or log_offset < 0:
            raise RequestError(f"wait_s must be 0 to {MAX_WAIT_S:g}, and log_offset 0 or more.")
        run = self._runs.get(run_id)
        await run.wait(wait_s, progress)
        return run.report(log_offset)

    async def cancel_run(self, run_id: str) -> RunReport:
        """Stop a run and its processes. A finished run stays as it is."""
        self._runs.get(run_id).scope.cancel()
        return await self.get_run(run_id)

    def rows(self, run_id: str) -> list[Row]:
        """A finished run as a table: a row for each kernel or baseline on each timed case."""
        return self._runs.get(run_id).rows

    def traces(self, run_id: str) -> list[dict[str, Any]]:
        """A finished run on a definition, as FlashInfer's and SOL-ExecBench's trace lines."""
        findings = self._runs.get(run_id).findings
        return traces(findings) if findings else []

    async def environment(self) -> Environment:
        """The hardware and toolchains, with a fix for whatever is missing."""
        machine: Machine | Failure
        try:
            machine = await self._executor.machine()
        except JobFailed as error:
            machine = error.failure
        return await anyio.to_thread.run_sync(describe_environment, machine, self._policy)

    @staticmethod
    async def list_tasks(match: str = "", offset: int = 0, *, compact: bool = False) -> TaskList:
        """The catalogue's tasks whose names hold `match`. It can be called on the class."""
        return await anyio.to_thread.run_sync(tasks.list_tasks, match, offset, compact)

    @staticmethod
    async def get_task(task: str) -> TaskDetails:
        """A task's source, calling convention and starter. It can be called on the class."""
        return await anyio.to_thread.run_sync(tasks.get_task, task)

    async def _make_job(
        self,
        request: Request,
        kernels: dict[str, str],
        baselines: dict[str, str],
        method: Method | None,
    ) -> Job:
        return await anyio.to_thread.run_sync(self._jobs.make, request, kernels, baselines, method)

    def _start(
        self, verb: str, request: Request, job: Job, report: Callable[[Findings], R]
    ) -> Run[R]:
        """A new run, or an unfinished one with the same content."""
        content = job.model_dump_json(exclude={"seed"})
        key = digest(repr((verb, request.seed, request.tag, content)))
        if same := self._runs.unfinished(key):
            return cast("Run[R]", same)
        run = Run(key, Command(verb, request, job), report, compact=self._compact)
        self._runs.add(run)
        self._tasks.start_soon(self._execute, run)
        return run

    async def _execute(self, run: AnyRun) -> None:
        try:
            with run.scope:
                run.finish(await self._executor.execute(run.job, run))
        except Exception as error:
            run.write(traceback.format_exc())
            run.finish(Outcome(failure=internal_error(f"{type(error).__name__}: {error}")))
        finally:
            if not run.finished:
                run.finish(Outcome(failure=_CANCELLED))


def _method(request: MeasuringRequest, default_budget_s: float) -> Method:
    choices = request.timer, request.cache, request.budget_s, request.samples
    return Method.of(*choices, default_budget_s).model_copy(update={"warmup": request.warmup})


def _numbered(name: str, arguments: list[str]) -> dict[str, str]:
    return {f"{name}[{index}]": argument for index, argument in enumerate(arguments)}
