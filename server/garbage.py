"""When Python collects its garbage."""

import gc

_USUAL_THRESHOLDS = gc.get_threshold()


def collect_rarely() -> None:
    """Imports build many long-lived objects, and collecting among them slows a start by a fifth."""
    gc.set_threshold(100_000)


def collect_as_usual() -> None:
    """Once started. Otherwise a thousand jobs' garbage would pile up between collections."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)
