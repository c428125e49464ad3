"""What else may have moved the times of one measurement."""

import time

from ..._contracts import notices
from ..._contracts.results import Notice
from ..interface import Device

_THROTTLE_PERIOD_S = 0.05
_PROBES_BEFORE_SHARED = 3


class Disturbances:
    def __init__(self, device: Device) -> None:
        self._device, self._throttled_by, self._next_look = device, "", 0.0

    def look(self) -> None:
        """Power limits come and go within milliseconds, so call it after every round."""
        if not self._throttled_by and time.monotonic() >= self._next_look:
            self._throttled_by = self._device.throttled_by()
            self._next_look = time.monotonic() + _THROTTLE_PERIOD_S

    def warnings(self, *, may_be_shared: bool = True) -> list[Notice]:
        found = [notices.throttled(self._throttled_by)] if self._throttled_by else []
        return [*found, notices.GPU_SHARED] if may_be_shared and self.is_shared() else found

    def is_shared(self) -> bool:
        return self._device.is_busy(_PROBES_BEFORE_SHARED)
