"""Whether the GIL is on for good."""

import sys
from importlib import _bootstrap


def is_gil_enabled() -> bool:
    """False if that cannot be told now: Python also turns it on while any extension is loading."""
    if sys.version_info < (3, 13):
        return True
    return sys._is_gil_enabled() and not _is_importing() and sys._is_gil_enabled()


def _is_importing() -> bool:
    locks = (reference() for reference in vars(_bootstrap)["_module_locks"].copy().values())
    return any(lock is not None and lock.owner is not None for lock in locks)
