"""How near a time is to the least that the GPU could take, and what holds it there."""

from dataclasses import dataclass

from ..._contracts.job import MeasuredCeilings, Work
from ..._contracts.requests import CacheState
from ..._contracts.results import Bound, Ceilings
from ..._contracts.statistics import rounded

# Measured ceilings are what libraries reach. The hardware's own are higher by less than this.
_BEYOND_MEASURED = 1.5


@dataclass(frozen=True)
class Place:
    bound: Bound
    share: float  # the least time over the measured one


@dataclass(frozen=True)
class Roofline:
    measured: MeasuredCeilings
    cache: CacheState
    l2_bytes: int

    @property
    def ceilings(self) -> Ceilings:
        rates = self.measured.tflop_per_s
        return Ceilings(
            tb_per_s=rounded(self._bytes_per_us / 1e6),
            tflop_per_s={precision: rounded(rate) for precision, rate in rates.items()},
            launch_us=rounded(self._copy_us(0)),
        )

    def place(self, work: Work, time_us: float, launches: int) -> Place | None:
        """None where the work is unknown, or is in a precision whose ceiling is."""
        rate = self.measured.tflop_per_s.get(work.precision or "")
        if work.bytes_moved is None or (work.flops and not rate):
            return None
        compute_us = self._compute_us(work)
        memory_us, launch_us = self._copy_us(work.bytes_moved), self._copy_us(0)
        parts_us: dict[Bound, float] = {
            "launch": launches * launch_us,
            "memory": memory_us - launch_us,
            "compute": compute_us,
        }
        bound = max(parts_us, key=parts_us.__getitem__)
        return Place(bound, max(compute_us, memory_us) / time_us)

    def least_us(self, work: Work) -> float:
        """What is unknown counts as nothing."""
        return max(
            self._compute_us(work), self._copy_us(work.bytes_moved) if work.bytes_moved else 0
        )

    def impossible_below_us(self, work: Work) -> float:
        """A kernel may use faster arithmetic than the reference, and leave data in L2."""
        rates = self.measured.tflop_per_s
        # No wider reference is matched in fp8, and integers may be faster than any that is known.
        usable = (rate for name, rate in rates.items() if name != "fp8" or name == work.precision)
        compute_us = (work.flops or 0) / max(usable) / 1e6 if work.precision in rates else 0
        memory_us = ((work.bytes_moved or 0) - self.l2_bytes) / self._bytes_per_us
        return max(compute_us, memory_us) / _BEYOND_MEASURED

    @property
    def _bytes_per_us(self) -> float:
        return self.measured.copy_bytes[-1] / self.measured.cold_copy_us[-1]

    def _compute_us(self, work: Work) -> float:
        rate = self.measured.tflop_per_s.get(work.precision or "")
        return work.flops / rate / 1e6 if work.flops and rate else 0

    def _copy_us(self, size_bytes: float) -> float:
        """A curve, not one rate: small copies pay for latency, and middling ones gain by L2."""
        import numpy as np

        sizes = self.measured.copy_bytes
        times_us = (
            self.measured.cold_copy_us if self.cache == "cold" else self.measured.warm_copy_us
        )
        return float(np.interp(size_bytes, sizes, times_us)) * max(1, size_bytes / sizes[-1])
