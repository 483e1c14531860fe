"""The collector's threshold, as MapReduce jobs raise it. See mapreduce/gc_threshold.h."""

import gc
import threading

_MOST = 2**30

_lock = threading.Lock()
_raised = 0
_usual = _applied = 0


def raise_threshold(by: int) -> None:
    """A threshold that a job's code has set meanwhile becomes the usual one."""
    global _raised, _usual, _applied
    with _lock:
        if (current := gc.get_threshold()[0]) != _applied:
            _usual = current
        _raised += by
        _applied = _usual and max(_usual, min(_usual + _raised, _MOST))  # Zero turns it off.
        gc.set_threshold(_applied)
