"""Carrying out the engine's orders."""

import os
from functools import partial
from typing import NoReturn, assert_never

import psutil
import torch

from .._building.base import BuildContext, CaseTooLarge
from .._judge.cpu_limits import too_large_for_cpu
from .._judge.judge import open_data
from .._messages import orders
from .._messages.channel import Channel
from .._messages.protocol import Done, Failed
from .._models.failures import JobFailed
from .._tensors.device import has_gpu
from .._workers.scratch import keep_caches_in
from . import listing, tracing
from .screening import Screener
from .specimen import Specimen

# An examiner holds the inputs, perhaps a copy, outputs and temporaries, beside its own context.
_COPIES_OF_INPUTS = 4
_OWN_BYTES = 1 << 30


def serve(channel: Channel, context: BuildContext) -> NoReturn:
    examiner, pid = _Examiner(channel, context), os.getpid()
    while not isinstance(order := channel.receive(orders.ORDERS), orders.Leave):
        reply = examiner.obey(order)
        if os.getpid() != pid:
            break  # the kernel forked, and only one process may answer
        channel.send(reply)
    os._exit(0)


class _Examiner:
    def __init__(self, channel: Channel, context: BuildContext) -> None:
        self._channel, self._context = channel, context
        self._specimen = Specimen(context)
        self._screener = Screener(self._specimen, context)

    def obey(self, order: orders.Work) -> orders.Reply:
        try:
            return self._carry_out(order) or Done()
        except JobFailed as error:
            return Failed(failure=error.failure)
        except CaseTooLarge as error:
            error.failure.summary = f"A case cannot be run here: {error.failure.summary}."
            return Failed(failure=error.failure)
        except BaseException as error:
            return self._specimen.subject.failed(error, loading=isinstance(order, orders.Take))

    def _carry_out(self, order: orders.Work) -> orders.Reply | None:
        specimen, context = self._specimen, self._context
        match order:
            case orders.Open():
                cases = specimen.open(order.job, partial(open_data, self._channel))
                return orders.Opened(cases=cases)
            case orders.Weigh():
                return orders.Weighed(room_for=min(map(self._room_for, order.cases)))
            case orders.Take():
                keep_caches_in(context.scratch / order.caches)
                specimen.take(order.entrant)
            case orders.CallOnce():
                specimen.call_once(order.case, order.warmup)
            case orders.TraceCall():
                return orders.Traced(trace=tracing.trace(specimen, order.case, context))
            case orders.Screen():
                return orders.Screened(time_us=self._screener.time_us(order.case, order.losing_us))
            case orders.ListCode():
                return listing.list_code(context)
            case _:
                assert_never(order)
        return None

    def _room_for(self, case: str) -> int:
        self._specimen.turn_to(case)
        if not has_gpu() and (reason := too_large_for_cpu(self._specimen.subject.problem)):
            raise CaseTooLarge(f"{case}: {reason}", "Pass smaller sizes in `cases`.")
        size_bytes = self._specimen.draw(case).inputs.size_bytes
        free_bytes = (
            torch.cuda.mem_get_info()[0] if has_gpu() else psutil.virtual_memory().available
        )
        return max(0, free_bytes // (_COPIES_OF_INPUTS * size_bytes + _OWN_BYTES) - 1)
