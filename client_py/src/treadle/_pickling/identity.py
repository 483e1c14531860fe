"""Which class a pickled one stands for.

cloudpickle gives each a tracker, and a process one class for each tracker. But jobs that share an
engine may bring different states of a script's class, so there each job has its own.
"""

import contextvars
import threading
import uuid
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from treadle._current import CURRENT

OWNER: contextvars.ContextVar[str] = contextvars.ContextVar("owner")
"""Takes the place of the running job, for code that outlasts it."""

LOCK = threading.RLock()
_PINNED = "pinned-"
_BY_TRACKER: "weakref.WeakValueDictionary[str, type]" = (
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
)
_BY_CLASS: "weakref.WeakKeyDictionary[type, str]" = (
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
)


def pin(cls: type) -> None:
    """From now on all of an engine's jobs share one copy of it, since they share its instances."""
    with LOCK:
        tracker = _BY_CLASS.get(cls) or uuid.uuid4().hex
        if not tracker.startswith(_PINNED):
            _BY_CLASS[cls] = _PINNED + tracker
            _BY_TRACKER[_PINNED + tracker] = cls


def is_copy(cls: type) -> bool:
    """Whether it was loaded for one owner: it is neither pinned, nor defined in this process."""
    return _BY_TRACKER.get(_BY_CLASS.get(cls, "")) is not cls


def make_class(tracker: str, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    job = CURRENT.get()
    owner = OWNER.get("") or (job.id if job else "")
    key = f"{owner}/{tracker}" if owner and not tracker.startswith(_PINNED) else tracker
    with LOCK:
        for known in (_BY_TRACKER.get(tracker), _BY_TRACKER.get(key)):
            if known is not None:
                return known
        cls = _BY_TRACKER[key] = make(*arguments)
        _BY_CLASS[cls] = tracker
        return cls
