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
from ..._tasks.checkers import checker_of
from ..._tasks.sources.blocks import without_kernel
from ..executor import Observer
from .device import LocalDevice
from .examiner import Examiner, Stopped, on_cases

_Choose = Callable[[dict[str, bool]], list[str]]  # among cases, by whether each is timed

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
        self._is_package = not checker_of(setup.task).calls_kernel
        self._ranked = _slowest_first(self._own)
        self._observed = outcome.observed = Observed(case=next(iter(self._ranked), None))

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

            async def call(case: str) -> None:
                self._observed.case = case
                await examiner.ask(examination.CallOnce(case=case, warmup=1), Done, "calling it")

            cases = await examiner.open()
            self._observed.case = self._observed.case or next(iter(cases), None)
            with contextlib.suppress(Stopped):  # what it compiled before failing is of use too
                cases = await self._take(examiner, self._kernel)
                await on_cases(self._in_order(cases), call, until_first=True)
            with contextlib.suppress(Stopped):
                listed = await examiner.ask(
                    examination.ListCode(), examination.Listed, "listing its code"
                )
                texts = {"kernel.ptx": listed.ptx, "kernel.sass": listed.sass}
                self._outcome.files |= {name: text.encode() for name, text in texts.items() if text}

    async def trace(self) -> None:
        observed, baseline = self._observed, self._job.candidates[1]
        async with self._examiner(self._kernel) as own, self._examiner(baseline) as theirs:
            await own.open()
            cases = await self._take(own, self._kernel)
            timed = [each for each in self._in_order(cases) if each != examination.PACKAGE_TESTS]
            trace_own = partial(self._trace_of, own, self._kernel)
            (observed.trace,) = await on_cases(timed, trace_own, until_first=True)
            traces = {self._kernel.label: observed.trace}
            if not self._outcome.candidates[1].failure:
                with contextlib.suppress(Stopped):
                    await theirs.open()
                    await self._take(theirs, baseline)
                    case = observed.case or ""
                    observed.baseline_trace = await self._trace_of(theirs, baseline, case)
                    traces[baseline.label] = observed.baseline_trace
        self._outcome.files["trace.json"] = perfetto.trace_file(traces)

    async def count(self, ncu: Path) -> None:
        observed, case = self._observed, self._observed.case
        assert observed.trace and case
        if not (order := nsight.order(ncu, observed.trace)):
            return
        self._observer.begin(f"counting case {case} with Nsight Compute")
        printed: list[str] = []  # the tool's launcher does not write to its log

        def keep(text: str) -> None:
            printed.append(text)
            self._observer.write(text)

        async with self._under(order) as examiner:
            examiner.worker.log_to(keep)
            call = partial(examination.CallOnce, warmup=1)
            _, stopped = await self._call_under_tool(examiner, self._kernel, lambda _: [case], call)
            ended = await examiner.end_tool()
            if report := examiner.read_report(_MAX_REPORT_BYTES):
                self._outcome.files[examination.TOOL_REPORT] = report
        self._observer.write(ended.log)
        observed.counters = nsight.read_table(ended.table)
        if not observed.counters:
            raise Stopped(nsight.explain("\n".join([ended.log, "".join(printed)]), stopped))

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
            """The awkward first, but a package's tests last, since they call its reference too."""
            return [*cases] if self._is_package else sorted(cases, key=cases.__getitem__)

        source, task = self._kernel.source, self._job.setup.task
        assert source
        reached, stopped, log = await self._sanitizer_log(program, check, self._kernel, choose)
        reading = sanitizer.Reading(log, source)
        if self._is_package and not reading.lies_in_blocks:
            # The tool watches a whole process, and so the package's set-up and reference too.
            self._observer.begin(f"running the sanitizer's {check} without the kernel")
            reference = checker_of(task).built_in_baseline(without_kernel(task), "reference")
            with contextlib.suppress(Stopped):
                *_, control = await self._sanitizer_log(
                    program, check, reference, lambda _: reached
                )
                reading = sanitizer.Reading(log, source, control)
        if check == "memcheck":
            self._observed.sanitized_cases = reached
        self._observed.hazards += reading.warnings
        return reading.failure(check, reached, stopped)

    async def _sanitizer_log(
        self, program: Path, check: sanitizer.Check, candidate: Candidate, choose: _Choose
    ) -> tuple[list[str], Failure | None, str]:
        async with self._under(sanitizer.order(program, check)) as examiner:
            call = partial(examination.CallOnce, singles_out=False)
            reached, stopped = await self._call_under_tool(
                examiner, candidate, choose, call, until_first=check == "racecheck"
            )
            log = (await examiner.end_tool()).log
        self._observer.write(log)
        return reached, stopped, log

    async def _call_under_tool(
        self,
        examiner: Examiner,
        candidate: Candidate,
        choose: _Choose,
        order: Callable[..., examination.CallOnce],
        *,
        until_first: bool = False,
    ) -> tuple[list[str], Failure | None]:
        """The cases that it reached, and what stopped it. The tool may know more of that."""
        reached: list[str] = []
        assertions: list[Failure] = []  # a package's, which need not hide a later case's fault

        async def call(case: str) -> None:
            reached.append(case)
            try:
                await examiner.ask(
                    order(case=case), Done, f"calling it on case {case} under the tool"
                )
            except Stopped as error:
                if error.cause == "no_call":
                    reached.pop()
                if error.failure.status != "incorrect":
                    raise
                assertions.append(error.failure)

        try:
            await examiner.open()
            cases = choose(await self._take(examiner, candidate))
            await on_cases(cases, call, until_first=until_first)
        except Stopped as error:
            if error.failure.status != "timeout":
                return reached, error.failure
            error.failure.next_step = "Such tools slow a kernel greatly. Pass smaller `cases`."
            raise
        return reached, next(iter(assertions), None)

    async def _take(self, examiner: Examiner, candidate: Candidate) -> dict[str, bool]:
        """Of a package's templates or a task's libraries, it takes the one that the judge used."""
        pairs = zip(self._job.candidates, self._outcome.candidates, strict=True)
        found = next((found for each, found in pairs if each is candidate), CandidateOutcome())
        is_library = candidate.kind == "library"
        variant = found.library_on(self._observed.case) if is_library else found.built.binding
        return await examiner.take(candidate, variant=variant)

    def _in_order(self, cases: dict[str, bool]) -> list[str]:
        """The judge's slowest first. A benchmark's name may be drawn, and so be new here."""
        return list(dict.fromkeys([*(each for each in self._ranked if each in cases), *cases]))

    async def _trace_of(self, examiner: Examiner, candidate: Candidate, case: str) -> Trace:
        self._observed.case = case
        self._observer.begin(phase := f"tracing {candidate.label} on case {case}")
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


def _slowest_first(outcome: CandidateOutcome) -> list[str]:
    """Or where none was timed, the last that it ran on."""
    times = {case.name: median(case.timing.samples_us) for case in outcome.cases if case.timing}
    last = [case.name for case in outcome.cases[-1:]]
    return sorted(times, key=times.__getitem__, reverse=True) or last
