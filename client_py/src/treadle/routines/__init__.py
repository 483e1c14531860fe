"""Go's model of concurrency for the code of a job: routines, channels and select."""

from treadle._errors import ChanClosed, ContextCancelled, Deadlock

from ._channels import Chan, Receiver, Sender, merge
from ._contexts import Context, with_cancel, with_deadline, with_timeout
from ._decorators import once, synchronized
from ._groups import ErrGroup, WaitGroup
from ._job import free_threading
from ._locks import Mutex, Once, RWMutex
from ._selecting import Case, Select, recv_case, select, select_async, send_case
from ._spawning import Handle, go, routine
from ._timers import Timer, after, tick

__all__ = [
    "Case",
    "Chan",
    "ChanClosed",
    "Context",
    "ContextCancelled",
    "Deadlock",
    "ErrGroup",
    "Handle",
    "Mutex",
    "Once",
    "RWMutex",
    "Receiver",
    "Select",
    "Sender",
    "Timer",
    "WaitGroup",
    "after",
    "free_threading",
    "go",
    "merge",
    "once",
    "recv_case",
    "routine",
    "select",
    "select_async",
    "send_case",
    "synchronized",
    "tick",
    "with_cancel",
    "with_deadline",
    "with_timeout",
]
