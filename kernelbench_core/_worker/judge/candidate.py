"""The judge's handle on one candidate's runner. It believes nothing that it has not validated."""

import contextlib
import socket
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, TypeVar

from ..._contracts.advice import Advice, advice_for
from ..._contracts.failures import REPORTABLE, crashed, timed_out
from ..._contracts.job import Candidate, CandidateOutcome, CaseOutcome, Failure, warn_once
from ..._contracts.messages import protocol as p
from ..._contracts.messages.channel import BadMessage, Channel, ChannelClosed
from ..._contracts.results import Limit, Notice, SkippedCase, WarningCode
from ..._device.current import device
from ..._device.interface import SharedBuffer
from ..._tasks.formats import data_for_runners
from ..task.context import open_data
from .buffers import Contents
from .context import NO_ROOM, JudgeContext

R = TypeVar("R", bound=p.Message)


class Dropped(Exception):
    """The candidate is out of this case, or of the job. The reason is already in its outcome."""


class RemoteCandidate:
    def __init__(self, context: JudgeContext, index: int, fd: int, time_left_s: float) -> None:
        self.spec: Candidate = context.job.candidates[index]
        self.outcome = CandidateOutcome()
        self.case: CaseOutcome | None = None  # the case it is taking part in
        self.rivals: Callable[[], Sequence[RemoteCandidate]] = list
        self.needs_copied_weights = self.has_placeholders = self.calls_library = False
        self.unkept_state: set[str] | None = None  # not known before its first call on a case
        self._is_at_risk = self._takes_red_zones = True
        self.last_call_s = self._round_trip_s = 0.0  # by the judge's own clock
        self._context, self._index, self._time_left_s = context, index, time_left_s
        self._connect(fd)

    @property
    def in_play(self) -> bool:
        return self.outcome.failure is None

    @property
    def can_run(self) -> bool:
        return self.in_play or self.outcome.is_timed_anyway

    @property
    def advice(self) -> Advice:
        arch, interpreted = self._context.job.setup.arch, self.outcome.interpreted
        return advice_for(self.spec.source, arch, has_gpu=device().is_gpu, interpreted=interpreted)

    def load(self) -> None:
        setup = self._context.job.setup
        for name in data_for_runners(setup):
            with open_data(self._context.scheduler, name) as file:
                self._expect(self._round_trip(p.TakeData(name=name), [file.fileno()]), p.Done)
        self.ask(p.Load(setup=setup, candidate=self.spec), p.Done)
        self.loaded = True

    def construct(self, order: p.Prepare | p.PrepareSwap) -> None:
        self.calls_library = isinstance(order, p.Prepare) and bool(order.library)
        self.has_placeholders = self.ask(order, p.Prepared).has_placeholders

    def replace_runner(self) -> None:
        self.close()
        self._connect(self._context.replace(self._index))

    def call(self, passes: Sequence[Callable[[], p.Call | p.Backward]]) -> list[p.Reading]:
        """Each pass stages its inputs, so that it can be made again for a second try."""
        replies = self._try_passes(passes)
        if _is_out_of_memory(replies[-1]):
            self._make_room()  # it is the kernel's fault only if it happens again
            self._takes_red_zones = False  # they keep its temporaries alive
            replies = self._try_passes(passes)
        if isinstance(replies[-1], p.Failed) and replies[-1].cause == "red_zones":
            self._takes_red_zones = False
            replies = self._try_passes(passes)
        return self._noted([self._expect(reply, p.Reading) for reply in replies])

    def stray_write(self) -> str | None:
        """Where its last call wrote beside its inputs, in words after "it wrote"."""
        self._read_back_inputs()
        return self._context.shared.stray_write()

    def take_turn(self, make_order: Callable[[], p.Turn]) -> list[p.Reading]:
        if _is_out_of_memory(reply := self._exchange(order := make_order())):
            self._make_room()
            reply = self._exchange(make_order())
        self.last_call_s, readings = self._round_trip_s, self._expect(reply, p.Readings).readings
        if len(readings) != len(order.calls):
            self.reject("answered out of turn")
        return self._noted(readings)

    def ask(self, order: p.RunnerOrder, expected: type[R]) -> R:
        return self._expect(self._exchange(order), expected)

    @contextlib.contextmanager
    def at_no_risk(self, limit_s: float | None = None) -> Iterator[CandidateOutcome]:
        """What happens in the block goes to the outcome that it gives, and costs nothing else.

        A failure ends the block, and may have ended the runner or left it busy. With a `limit_s`,
        the block has that time of its own.
        """
        outcome, case, time_left_s = self.outcome, self.case, self._time_left_s
        self.outcome, self._is_at_risk = CandidateOutcome(built=outcome.built), False
        self.case = case and CaseOutcome(name=case.name)
        self.outcome.cases = [self.case] if self.case else []
        if limit_s is not None:
            self._time_left_s = min(limit_s, self._context.job.timeout_s)
        try:
            with contextlib.suppress(Dropped):
                yield self.outcome
        finally:
            self.outcome, self.case, self._is_at_risk = outcome, case, True
            if limit_s is not None:
                self._time_left_s = time_left_s

    def attach_inputs(self) -> None:
        for name in [each for each in self._context.shared.buffers if each != "outputs"]:
            self._attach(name)
            self._bring_up_to_date(name)

    @contextlib.contextmanager
    def free_of_charge(self, time_s: float) -> Iterator[None]:
        """What the block leaves of `time_s` is not kept."""
        before_s = self._time_left_s
        self._time_left_s += time_s
        yield
        self._time_left_s = min(before_s, self._time_left_s)

    def warn(self, code: WarningCode, message: str) -> None:
        warn_once(self.outcome.warnings, Notice(code=code, message=message))

    def note(self, limit: Limit) -> None:
        if all(earlier.code != limit.code for earlier in self.outcome.limits):
            self.outcome.limits.append(limit)

    def skip(self, case: str, reason: str) -> None:
        if self.case:
            self.outcome.cases.remove(self.case)
        self.outcome.skipped.append(SkippedCase(name=case, reason=reason))
        self.case = None

    def fail(self, failure: Failure) -> NoReturn:
        method, outcome = self._context.job.method, self.outcome
        wants_times = bool(method and method.time_incorrect) and not self.spec.is_baseline
        outcome.is_timed_anyway = wants_times and failure.status == "incorrect"
        outcome.failure, self.case = outcome.failure or failure, None
        self._context.note_failure()
        if self._is_at_risk and not outcome.is_timed_anyway:
            self.dismiss()
        raise Dropped

    def reject(self, what_it_did: str) -> NoReturn:
        self.fail(
            Failure(
                status="rejected",
                summary=f"The kernel's process {what_it_did} while {self._context.phase}.",
                next_step="Leave the evaluator's descriptors, clocks and modules alone.",
            )
        )

    def dismiss(self) -> None:
        self._context.dismiss(self._index)

    def close(self) -> None:
        self._channel.close()

    def _connect(self, fd: int) -> None:
        self._channel = Channel(socket.socket(fileno=fd), max_message_bytes=p.MAX_REPLY_BYTES)
        self._attached = weakref.WeakSet[SharedBuffer]()
        self._fetched: dict[p.BufferName, Contents] = {}
        self._has_read_back = self.loaded = False

    def _noted(self, readings: list[p.Reading]) -> list[p.Reading]:
        self.outcome.interpreted |= any(each.interpreted for each in readings)
        self.outcome.attributions += [each.attribution for each in readings if each.attribution]
        return readings

    def _try_passes(self, passes: Sequence[Callable[[], p.Call | p.Backward]]) -> list[p.Reply]:
        replies: list[p.Reply] = []
        self.last_call_s = 0.0
        for make_order in passes:
            order = make_order()
            order.options.red_zones &= self._takes_red_zones
            replies.append(self._exchange(order))
            self.last_call_s += self._round_trip_s
            if not isinstance(replies[-1], p.Reading):
                break
        return replies

    def _exchange(self, order: p.RunnerOrder) -> p.Reply:
        if isinstance(
            order,
            p.Call
            | p.Turn
            | p.Backward
            | p.AdoptWeights
            | p.Export
            | p.TimeSwaps
            | p.DescribeBinding,
        ):
            self.attach_inputs()
        if not isinstance(order, p.Export):
            self._has_read_back = False
            return self._round_trip(order)
        self._attach("outputs")
        if isinstance(reply := self._round_trip(order), p.Exported):
            self._read_back("outputs", self._context.shared.outputs_bytes)
            self._read_back_inputs()
        return reply

    def _attach(self, name: p.BufferName) -> None:
        if (buffer := self._context.shared.buffers[name]) not in self._attached:
            attach = p.Attach(name=name, size_bytes=buffer.size_bytes)
            self._keep_buffers(attach, [buffer.fd])
            self._attached.add(buffer)

    def _bring_up_to_date(self, name: p.BufferName) -> None:
        shared = self._context.shared
        contents = shared.contents.get(name)
        if contents and shared.buffers[name].is_mirrored and contents != self._fetched.get(name):
            self._keep_buffers(p.Mirror(name=name, size_bytes=contents.size_bytes, way="fetch"))
            self._fetched[name] = contents
            if contents.is_cold:  # no longer, after that copy
                shared.evict_cache()
                device().synchronize()

    def _read_back_inputs(self) -> None:
        if not self._has_read_back:
            for name, contents in self._fetched.items():
                if name != "upcoming" and contents is self._context.shared.contents[name]:
                    self._read_back(name, contents.size_bytes)
        self._has_read_back = True

    def _read_back(self, name: p.BufferName, size_bytes: int) -> None:
        if (buffer := self._context.shared.buffers[name]).is_mirrored:
            self._keep_buffers(p.Mirror(name=name, size_bytes=size_bytes, way="publish"))
            buffer.fetch(size_bytes)

    def _keep_buffers(self, order: p.Attach | p.Mirror, fds: Sequence[int] = ()) -> None:
        """Their room is ours to find, and their time is not the kernel's."""
        with self.free_of_charge(self._context.job.timeout_s):
            reply = self._round_trip(order, fds)
        if _is_out_of_memory(reply):
            self.fail(NO_ROOM)
        self._expect(reply, p.Done)

    def _round_trip(self, order: p.RunnerOrder, fds: Sequence[int] = ()) -> p.Reply:
        start = time.monotonic()
        deadline = start + self._time_left_s
        try:
            self._channel.send(order, fds, deadline)
            if isinstance(order, p.Call) and self._context.meanwhile:
                self._context.meanwhile.pop()()
                start = time.monotonic()  # the judge's own work is not on the kernel's time
                deadline = start + self._time_left_s
            reply = self._channel.receive(p.REPLIES, deadline)
            self.outcome.built = reply.build_notes or self.outcome.built
            self._context.lacked_room |= _is_out_of_memory(reply)
            return reply
        except TimeoutError:
            self.fail(timed_out(self._context.phase, self._context.job.timeout_s))
        except BadMessage as error:
            self.reject(f"sent {error}")
        except ChannelClosed:
            self.fail(crashed(self._context.phase, self._context.dismiss(self._index)))
        finally:
            self._round_trip_s = time.monotonic() - start
            self._time_left_s -= self._round_trip_s

    def _expect(self, reply: p.Reply, expected: type[R]) -> R:
        if isinstance(reply, expected):
            return reply
        if isinstance(reply, p.Tampered):
            self.reject(f"replaced {reply.name}")
        if not isinstance(reply, p.Failed) or reply.failure.status not in REPORTABLE:
            self.reject("answered out of turn")
        if reply.cause == "case_too_large" and self.case:
            self.skip(self.case.name, reply.failure.summary)
            raise Dropped
        if reply.cause == "out_of_memory" and self._crowded_out():
            self.fail(NO_ROOM)
        self.fail(reply.failure)

    def _make_room(self) -> None:
        device().free_cached_memory()
        for rival in self.rivals():
            if rival.loaded and rival.can_run:
                with contextlib.suppress(Dropped):
                    rival.ask(p.Release(everything=False), p.Done)

    def _crowded_out(self) -> bool:
        """Whether the judge's own copies, more than the kernel, are what filled the GPU."""
        own_share, _ = device().memory_shares(self._context.shared.size_bytes)
        return own_share > 0.5


def _is_out_of_memory(reply: p.Reply) -> bool:
    return isinstance(reply, p.Failed) and reply.cause == "out_of_memory"


def for_each(
    candidates: Sequence[RemoteCandidate], step: Callable[[RemoteCandidate], object]
) -> None:
    """Take a step with all that are still in the case. One dropping out stops no other."""
    for candidate in candidates:
        if candidate.case:
            with contextlib.suppress(Dropped):
                step(candidate)
