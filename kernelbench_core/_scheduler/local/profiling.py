"""A profile: the judge's verdict first, then a closer look by examiners."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median

import anyio

from ..._build import toolchain
from ..._contracts.advice import launches_by_hand
from ..._contracts.job import (
    Candidate,
    CandidateOutcome,
    Failure,
    Job,
    Outcome,
    Profiling,
    warn_once,
)
from ..._contracts.messages import examination
from ..._contracts.messages.protocol import Done
from ..._contracts.observations import Observed, Trace
from ..._contracts.results import Notice
from ..._results.profiling import nsight, perfetto, sanitizer
from ..executor import Observer
from .device import LocalDevice
from .examiner import Examiner, Stopped

_PROGRAMS = {"ncu": "ncu", "sanitizer": "compute-sanitizer"}
_MAX_REPORT_BYTES = 256 << 20
_NO_GPU = Failure(
    status="unavailable",
    summary="There is no GPU to profile it on.",
    next_step="Use a machine with a GPU. Here, code=true still gives its PTX and SASS.",
)


async def profile(device: LocalDevice, job: Job, wanted: Profiling, observer: Observer) -> Outcome:
    has_gpu = bool((await device.pool.machine()).gpu)
    if not (has_gpu or wanted.lists_code):
        return Outcome(failure=_NO_GPU)
    name, program = _PROGRAMS.get(wanted.tool), Path()
    if name and has_gpu:
        if not (found := toolchain.find_cuda_tool(name)):
            summary, fix = (
                f"{name} was not found on the server.",
                toolchain.INSTALL_CUDA_TOOLS[name],
            )
            return Outcome(failure=Failure(status="unavailable", summary=summary, next_step=fix))
        program = found
    outcome = await device.evaluate(job, observer)
    if outcome.failure:
        return outcome
    own = outcome.candidates[0]
    status = own.failure.status if own.failure else "passed"
    profiler = _Profiler(device, job, wanted, outcome, observer)
    steps: list[Callable[[], Awaitable[None]]] = []
    if wanted.lists_code and status in ("passed", "incorrect", "runtime_error", "unavailable"):
        steps.append(profiler.list_code)
    if has_gpu and wanted.tool == "sanitizer":
        if status in ("passed", "incorrect", "runtime_error"):
            steps.append(partial(profiler.sanitize, program))
    elif has_gpu and status == "passed":
        steps.append(profiler.trace)
        if wanted.tool == "ncu":
            steps.append(partial(profiler.count, program))
    await profiler.take(steps)
    if not has_gpu and status in ("passed", "unavailable"):
        own.failure = _NO_GPU.model_copy(update={"next_step": "Use a machine with a GPU."})
    return outcome


async def check_for_races(
    device: LocalDevice, job: Job, outcome: Outcome, observer: Observer
) -> None:
    """Where a kernel that has passed shares memory between threads, and sets its own barriers."""
    if outcome.failure or (own := outcome.candidates[0]).failure:
        return
    launched = (kernel for each in own.attributions for kernel in each.own_kernels)
    at_risk = {each.name.partition("<")[0] for each in launched if each.shared_bytes}
    program = at_risk and toolchain.find_cuda_tool(_PROGRAMS["sanitizer"])
    if program and launches_by_hand(job.candidates[0].source):
        wanted = Profiling(tool="sanitizer", lists_code=False)
        profiler = _Profiler(device, job, wanted, outcome, observer)
        await profiler.take([partial(profiler.check_for_races, program, at_risk)])


class _Profiler:
    """Adds what it finds to the judge's outcome."""

    def __init__(
        self, device: LocalDevice, job: Job, wanted: Profiling, outcome: Outcome, observer: Observer
    ) -> None:
        keeps_code = wanted.lists_code or wanted.tool != "trace"
        setup = job.setup.model_copy(update={"keeps_code": keeps_code})
        self._job = job.model_copy(update={"setup": setup})
        self._device, self._outcome, self._observer = device, outcome, observer
        self._kernel, self._own = job.candidates[0], outcome.candidates[0]
        self._observed = outcome.observed = Observed(case=_slowest_case(self._own))

    async def take(self, steps: list[Callable[[], Awaitable[None]]]) -> None:
        if not steps:
            return
        await self._device.prebuilds.build(self._job, self._kernel, self._observer)
        async with self._device.leased(self._observer):
            try:
                for step in steps:
                    await step()
            except Stopped as error:
                self._own.failure = self._own.failure or error.failure
            finally:
                self._device.pool.refill()

    async def list_code(self) -> None:
        self._observer.begin("listing its code")
        async with self._examiner(self._kernel) as examiner:
            cases = await examiner.open()
            self._observed.case = case = self._observed.case or next(iter(cases))
            with contextlib.suppress(Stopped):  # what it compiled before failing is of use too
                await examiner.take(self._kernel)
                await examiner.ask(examination.CallOnce(case=case, warmup=1), Done, "calling it")
            with contextlib.suppress(Stopped):
                listed = await examiner.ask(
                    examination.ListCode(), examination.Listed, "listing its code"
                )
                texts = {"kernel.ptx": listed.ptx, "kernel.sass": listed.sass}
                self._outcome.files |= {name: text.encode() for name, text in texts.items() if text}

    async def trace(self) -> None:
        observed, baseline = self._observed, self._job.candidates[1]
        async with self._examiner(self._kernel) as own, self._examiner(baseline) as theirs:
            observed.trace = await self._trace_of(own, self._kernel)
            traces = {self._kernel.label: observed.trace}
            if not self._outcome.candidates[1].failure:
                with contextlib.suppress(Stopped):
                    observed.baseline_trace = await self._trace_of(theirs, baseline)
                    traces[baseline.label] = observed.baseline_trace
        self._outcome.files["trace.json"] = perfetto.trace_file(traces)

    async def count(self, ncu: Path) -> None:
        observed, case = self._observed, self._observed.case
        assert observed.trace and case
        if not (order := nsight.order(ncu, observed.trace)):
            return
        self._observer.begin(f"counting case {case} with Nsight Compute")
        async with self._under(order) as examiner:
            _, stopped = await self._call_under_tool(examiner, lambda _: [case], warmup=1)
            ended = await examiner.end_tool()
            if report := examiner.read_report(_MAX_REPORT_BYTES):
                self._outcome.files[examination.TOOL_REPORT] = report
        self._observer.write(ended.log)
        observed.counters = nsight.read_table(ended.table)
        if not observed.counters:
            raise Stopped(nsight.explain(ended.log, stopped))

    async def sanitize(self, program: Path) -> None:
        self._observer.begin("running it under the sanitizer")
        failures: dict[sanitizer.Check, Failure | None] = {}

        async def run(check: sanitizer.Check) -> None:
            try:
                failures[check] = await self._sanitize(program, check)
            except Stopped as error:
                failures[check] = error.failure

        async with anyio.create_task_group() as checks:
            for check in sanitizer.CHECKS:
                checks.start_soon(run, check)
        found = [failure for check in sanitizer.CHECKS if (failure := failures[check])]
        faults = [each for each in found if each.status == "runtime_error"]
        # It says more than the judge can of a wrong answer or a crash.
        self._own.failure = next(filter(None, [*faults, self._own.failure, *found]), None)

    async def check_for_races(self, program: Path, own_kernels: set[str]) -> None:
        self._observer.begin("running it under the sanitizer's race check")
        try:
            failure = await self._sanitize(program, "racecheck")
        except Stopped as error:
            failure = error.failure.model_copy(update={"status": "unavailable"})
        if failure and failure.status == "runtime_error":
            # What it reports of a library that the kernel calls is not the kernel's fault.
            reports = (each.message for each in failure.diagnostics)
            if any(name in report for report in reports for name in own_kernels):
                self._own.failure = failure.model_copy(update={"status": "incorrect"})
        elif failure:
            message = f"It was not checked for races. {failure.summary}"
            warn_once(self._own.warnings, Notice(code="trial_skipped", message=message))

    async def _sanitize(self, program: Path, check: sanitizer.Check) -> Failure | None:
        def choose(cases: dict[str, bool]) -> list[str]:
            awkward_first = sorted(cases, key=cases.__getitem__)
            return awkward_first[:1] if check == "racecheck" else awkward_first

        async with self._under(sanitizer.order(program, check)) as examiner:
            reached, stopped = await self._call_under_tool(examiner, choose, warmup=0)
            log = (await examiner.end_tool()).log
        self._observer.write(log)
        assert self._kernel.source
        reading = sanitizer.Reading(log, self._kernel.source)
        if check == "memcheck":
            self._observed.sanitized_cases = reached
        self._observed.hazards += reading.warnings
        return reading.failure(check, reached, stopped)

    async def _call_under_tool(
        self, examiner: Examiner, choose: Callable[[dict[str, bool]], list[str]], *, warmup: int
    ) -> tuple[list[str], Failure | None]:
        """The cases that it reached, and what stopped it. The tool may know more of that."""
        reached: list[str] = []
        try:
            cases = await examiner.open()
            await examiner.take(self._kernel)
            for case in choose(cases):
                reached.append(case)
                order = examination.CallOnce(case=case, warmup=warmup)
                await examiner.ask(order, Done, f"calling it on case {case} under the tool")
        except Stopped as error:
            if error.failure.status != "timeout":
                return reached, error.failure
            error.failure.next_step = "Such tools slow a kernel greatly. Pass smaller `cases`."
            raise
        return reached, None

    async def _trace_of(self, examiner: Examiner, candidate: Candidate) -> Trace:
        case = self._observed.case or ""
        self._observer.begin(phase := f"tracing {candidate.label} on case {case}")
        await examiner.open()
        await examiner.take(candidate)
        return (
            await examiner.ask(examination.TraceCall(case=case), examination.Traced, phase)
        ).trace

    def _examiner(self, candidate: Candidate) -> Examiner:
        examiner = Examiner(self._device.pool.take(), self._job, self._observer)
        examiner.lend_caches_of(candidate)
        return examiner

    def _under(self, order: examination.RunTool) -> Examiner:
        host = self._device.pool.spawn_tool_host()
        host.channel.send(order)
        return Examiner(host, self._job, self._observer)


def _slowest_case(outcome: CandidateOutcome) -> str | None:
    """Or where none was timed, the last that it ran on."""
    times = {case.name: median(case.timing.samples_us) for case in outcome.cases if case.timing}
    last = outcome.cases[-1].name if outcome.cases else None
    return max(times, key=times.__getitem__, default=last)
