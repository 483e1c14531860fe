"""Treadle's client. Start with `treadle.local()` or `treadle.connect()`."""

import importlib
import sys

from ._current import Context, Current, current
from ._errors import (
    ChanClosed,
    ContextCancelled,
    Deadlock,
    JobCancelled,
    JobNotFound,
    JobTimedOut,
    LimitExceeded,
    RemoteError,
    SerializationError,
    StreamBroken,
    TreadleError,
    Unauthenticated,
    Unavailable,
    WorkerCrashed,
)
from ._task import task
from ._version import __version__

if "treadle_host" not in sys.modules:  # Where jobs run, nobody edits modules.
    from ._project.loaded import IMPORTS as _IMPORTS

    _IMPORTS.start()

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._activity import Span
    from ._client import Client, connect
    from ._executor.executor import Executor
    from ._job import ItemError, Job
    from ._local import local
    from ._pickling import Shared
    from ._profile import Diagnosis, Profile
    from ._results import Batch, Results
    from ._sources import Files, csv, jsonl, lines, parquet
    from ._status import JobState, JobStatus
    from ._streams.stream import Stream
    from ._timeline.timeline import Timeline

__all__ = [
    "Batch",
    "ChanClosed",
    "Client",
    "Context",
    "ContextCancelled",
    "Current",
    "Deadlock",
    "Diagnosis",
    "Executor",
    "Files",
    "ItemError",
    "Job",
    "JobCancelled",
    "JobNotFound",
    "JobState",
    "JobStatus",
    "JobTimedOut",
    "LimitExceeded",
    "Profile",
    "RemoteError",
    "Results",
    "SerializationError",
    "Shared",
    "Span",
    "Stream",
    "StreamBroken",
    "Timeline",
    "TreadleError",
    "Unauthenticated",
    "Unavailable",
    "WorkerCrashed",
    "__version__",
    "connect",
    "csv",
    "current",
    "jsonl",
    "lines",
    "local",
    "parquet",
    "task",
]

# Loaded on first use: engines import this package too, and must not import grpcio.
_MODULE_OF = {
    "Span": "_activity",
    "Diagnosis": "_profile",
    "Profile": "_profile",
    "Client": "_client",
    "connect": "_client",
    "Executor": "_executor.executor",
    "Shared": "_pickling",
    "ItemError": "_job",
    "Job": "_job",
    "local": "_local",
    "Batch": "_results",
    "Results": "_results",
    "Files": "_sources",
    "csv": "_sources",
    "jsonl": "_sources",
    "lines": "_sources",
    "parquet": "_sources",
    "JobState": "_status",
    "JobStatus": "_status",
    "Stream": "_streams.stream",
    "Timeline": "_timeline.timeline",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("aio", "asyncio", "dask", "routines"):
            return importlib.import_module(f".{name}", __name__)
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'treadle' has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
