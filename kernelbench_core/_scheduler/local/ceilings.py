"""The GPU's measured ceilings: found once, by a worker that has run nothing else, and kept."""

import contextlib
import hashlib
from pathlib import Path

import anyio
from pydantic import ValidationError

from ..._contracts.job import Machine, MeasuredCeilings
from ..._contracts.messages.channel import WORKER_LOST
from ..._contracts.messages.protocol import START_LIMIT_S, MeasureCeilings, Measured
from ..._version import __version__
from ..executor import Observer
from ..workers.pool import Pool
from .lease import Lease


class KnownCeilings:
    def __init__(self, pool: Pool, folder: Path) -> None:
        self._pool, self._folder = pool, folder
        self._ceilings: MeasuredCeilings | None = None
        self._has_tried = False
        self._finding = anyio.Lock()

    async def of(
        self, machine: Machine, lease: Lease, observer: Observer
    ) -> MeasuredCeilings | None:
        """None without a GPU, room on it, or CUPTI."""
        async with self._finding:
            if machine.gpu and not self._has_tried:
                what = repr((machine.gpu_uuid, machine.torch_version, __version__))
                path = self._folder / f"{hashlib.sha256(what.encode()).hexdigest()[:16]}.json"
                self._ceilings = _read(path)
                if self._ceilings is None:
                    async with lease.held(observer.begin):
                        self._ceilings = await self._measure(path, observer)
                self._has_tried = True
        return self._ceilings

    async def _measure(self, path: Path, observer: Observer) -> MeasuredCeilings | None:
        observer.begin("measuring the GPU's ceilings")
        worker = self._pool.take()
        worker.log_to(observer.write)
        try:
            await worker.warm()
            self._pool.suspend_spares(suspended=True)
            with anyio.fail_after(START_LIMIT_S):
                await worker.channel.send_async(MeasureCeilings())
                measured = await worker.channel.receive_async(Measured)
        except (*WORKER_LOST, TimeoutError):
            return None
        finally:
            self._pool.suspend_spares(suspended=False)
            await worker.stop()
            self._pool.refill()
        if not measured.was_disturbed:  # or the next server should try for better
            _write(path, measured.ceilings)
        return measured.ceilings


def _read(path: Path) -> MeasuredCeilings | None:
    try:
        return MeasuredCeilings.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _write(path: Path, ceilings: MeasuredCeilings) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.write_text(ceilings.model_dump_json())
