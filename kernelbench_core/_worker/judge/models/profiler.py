"""Where a model spends its time, with a task for each of the classes that spend most."""

import re
import statistics
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import torch

from ...._contracts.failures import JobFailed
from ...._contracts.job import (
    Failure,
    ModelPass,
    ModuleWork,
    Outcome,
    PassUsage,
    waits_for_host,
)
from ...._contracts.models import MAX_HOTSPOTS
from ...._contracts.requests import MAX_CASES
from ...._device.current import device
from ...._device.tensors.settings import seed_for_import, set_precision
from ...._tasks.formats import kernelbench, load_task
from ...._tasks.formats.base import Case
from ...._tasks.formats.recorded.recording import Recorded
from ...._tasks.formats.recorded.writing import TaskWriter, TooLarge
from ...reference.survey import Survey
from ...task.case import TaskCase
from ...task.cpu_limits import too_large_for_cpu
from ...task.models import require_module
from ...task.passes import CallId, Pass, Timeline
from ..candidate import RemoteCandidate
from ..context import JudgeContext
from ..evaluator import Evaluator
from .calls import record_calls

_WARM_UP_PASSES, _MIN_PASSES, _MAX_PASSES = 2, 3, 25
_BUDGET_S = 0.3  # for wall times, and again for the trace
_MAX_TASK_BYTES, _MAX_BYTES = 64 << 20, 128 << 20  # all of them go in one message


@dataclass
class _Task:
    writer: TaskWriter
    cases: dict[Hashable, str]  # by the kind of call
    usage: list[PassUsage]


class Profiler(Evaluator):
    """It runs only the model's own code, so needs no runner."""

    def __init__(self, context: JudgeContext, candidates: list[RemoteCandidate]) -> None:
        super().__init__(context, candidates)
        self._passes: list[ModelPass] = []
        self._tasks: dict[str, _Task] = defaultdict(
            lambda: _Task(TaskWriter(_MAX_TASK_BYTES, keeps_data=False), {}, [])
        )
        self._omitted: dict[str, str] = {}  # why, by class
        self._files: dict[str, bytes] = {}

    def run(self) -> None:
        context = self._context
        context.begin("loading the model")
        floats = set_precision(context.job.setup.dtype)
        device().steady_allocator()
        seed_for_import()
        with context.blaming_task("Loading the model"):
            cases = load_task(context.job.setup, context.task)
        for case in cases:
            self._profile(case, floats)
        context.begin("writing the hotspots' tasks")
        self._write_tasks()

    def complete(self, outcome: Outcome) -> None:
        outcome.passes, outcome.files = self._passes, self._files

    def _profile(self, case: Case, floats: torch.dtype | None) -> None:
        context = self._context
        model_pass = self._set_up(case, floats)
        context.begin(f"timing case {case.name}")
        with context.blaming_task("The model"):
            for _ in range(_WARM_UP_PASSES):
                first_us = model_pass.wall_us()
            passes = max(_MIN_PASSES, min(_MAX_PASSES, int(_BUDGET_S * 1e6 / first_us)))
            with context.device_to_itself():
                context.suspend_spares()
                wall_us = statistics.median(model_pass.wall_us() for _ in range(passes))
                timeline = model_pass.timed(passes, on_device=device().is_gpu)
            context.begin(f"recording case {case.name}")
            survey = Survey.of(model_pass)
            found = _summed_up(case.name, wall_us, timeline, survey)
            self._passes.append(found)
            self._record(case, model_pass, survey, timeline, found)

    def _set_up(self, case: Case, floats: torch.dtype | None) -> Pass:
        context = self._context
        context.begin(f"constructing the model for case {case.name}")
        seed_for_import()
        with context.blaming_task(f"Setting up case {case.name}"):
            problem = case.open(floats)
        if not device().is_gpu and (reason := too_large_for_cpu(problem, is_model=True)):
            next_step = "Pass smaller sizes in `cases`, use fewer layers, or use a GPU."
            summary = f"The model does not fit on this machine: {reason}."
            raise JobFailed(Failure(status="unavailable", summary=summary, next_step=next_step))
        task = TaskCase(context, problem, None, floats)
        model = require_module(task.model)
        inputs = task.generator.draw(context.seed_for("draw", case.name))
        return Pass(model, inputs, task.tracked_views(inputs))

    def _record(
        self, case: Case, model_pass: Pass, survey: Survey, timeline: Timeline, found: ModelPass
    ) -> None:
        largest = sorted(found.own, key=lambda name: -found.own[name].time_us)[:MAX_HOTSPOTS]
        wanted: set[CallId] = set()
        members: dict[str, dict[Hashable, list[CallId]]] = defaultdict(lambda: defaultdict(list))
        times_us: dict[CallId, float] = {}
        for name in largest:
            calls = [each for each, own in timeline.classes.items() if own == name]
            times_us |= timeline.with_children_us(set(calls))
            kinds = members[name]
            for call in filter(survey.kinds.__contains__, calls):
                kinds[survey.kinds[call]].append(call)
            ranked = sorted(kinds.values(), key=lambda like: -sum(times_us[each] for each in like))
            room = MAX_CASES // len(self._context.job.setup.cases or [None])
            wanted |= {like[0] for like in ranked[:room]}
            if ranked[room:]:
                self._omitted[name] = (
                    f"it has over {room} kinds of call, so the shortest are left out"
                )

        def take(call: CallId, recorded: Recorded) -> None:
            name, setup = timeline.classes[call], self._context.job.setup
            task = self._tasks[name]
            recorded.call.sizes = case.name if setup.cases else ""
            # A cache's tensors are not part of a call's kind, but differ from case to case.
            kind = survey.kinds[call], bool(recorded.call.replay.updated_objects) and case.name
            try:
                if kind not in task.cases:
                    task.cases[kind] = task.writer.add(recorded, survey.layer_numbers[name])
            except TooLarge as error:
                return refuse(call, str(error))
            like = members[name][survey.kinds[call]]
            share = sum(times_us[each] for each in like) / max(found.wall_us, found.busy_us)
            uses[name][task.cases[kind]] = share

        def refuse(call: CallId, cause: str) -> None:
            self._omitted[timeline.classes[call]] = cause

        uses: dict[str, dict[str, float]] = defaultdict(dict)
        record_calls(model_pass, survey, wanted, take, refuse)
        gpu = device().describe()
        for name, cases in uses.items():
            usage = PassUsage(
                device=gpu.name if gpu else "cpu",
                is_host_bound=bool(gpu) and waits_for_host(found.busy_us, found.wall_us),
                shares=cases,
            )
            self._tasks[name].usage.append(usage)

    def _own_us(self, name: str) -> float:
        return sum(each.own[name].time_us for each in self._passes if name in each.own)

    def _write_tasks(self) -> None:
        setup = self._context.job.setup
        model = setup.task if setup.format == kernelbench.NAME else None
        by_time = sorted(self._tasks.items(), key=lambda each: -self._own_us(each[0]))
        for name, task in by_time:
            if task.writer.cases and re.fullmatch(r"\w+", name):
                unused = task.usage[0].model_copy(update={"shares": {}, "is_host_bound": False})
                usage = task.usage + [unused] * (len(self._passes) - len(task.usage))
                headline = f"{name}, as the model calls it."
                files = task.writer.files(headline, model.files if model else {}, model, usage)
                if sum(map(len, (*self._files.values(), *files.values()))) > _MAX_BYTES:
                    self._omitted[name] = f"the tasks would hold over {_MAX_BYTES >> 20} MiB"
                    continue
                self._files |= {f"{name}/{file}": content for file, content in files.items()}
        if self._omitted:
            causes = "; ".join(f"{name}: {cause}" for name, cause in self._omitted.items())
            self._context.warn("not_recorded", f"Some calls are in no task. {causes[:600]}.")


def _summed_up(case: str, wall_us: float, timeline: Timeline, survey: Survey) -> ModelPass:
    own = timeline.by_class(timeline.own_us)
    work: dict[tuple[str, str], ModuleWork] = {}
    for call, each in survey.work.items():
        name = survey.timeline.classes[call]
        like = ModuleWork(name=name, time_us=0, calls=0, work=each)
        like = work.setdefault((name, repr(each)), like)
        like.calls += 1
        like.time_us += timeline.own_us.get(call, 0)
    return ModelPass(
        case=case,
        wall_us=wall_us,
        busy_us=sum(timeline.own_us.values()),
        own=own,
        with_children_us={name: timeline.with_children([name])[name].time_us for name in own},
        work=list(work.values()),
    )
