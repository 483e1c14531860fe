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
from ._version import __version__
from ._worker.task import task

if "treadle_host" not in sys.modules:  # Where jobs run, nobody edits modules.
    from ._bundles.loaded import IMPORTS as _IMPORTS

    _IMPORTS.start()

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api.activity import Span
    from ._api.client import Client, connect
    from ._api.executor.executor import Executor
    from ._api.job import ItemError, Job
    from ._api.local import local
    from ._api.profile import Diagnosis, Profile
    from ._api.results import Batch, Results
    from ._api.stream import Stream
    from ._api.timeline.timeline import Timeline
    from ._files.sources import Files, csv, jsonl, lines, parquet
    from ._pickling import Shared
    from ._status import JobState, JobStatus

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
    "Span": "_api.activity",
    "Diagnosis": "_api.profile",
    "Profile": "_api.profile",
    "Client": "_api.client",
    "connect": "_api.client",
    "Executor": "_api.executor.executor",
    "Shared": "_pickling",
    "ItemError": "_api.job",
    "Job": "_api.job",
    "local": "_api.local",
    "Batch": "_api.results",
    "Results": "_api.results",
    "Files": "_files.sources",
    "csv": "_files.sources",
    "jsonl": "_files.sources",
    "lines": "_files.sources",
    "parquet": "_files.sources",
    "JobState": "_status",
    "JobStatus": "_status",
    "Stream": "_api.stream",
    "Timeline": "_api.timeline.timeline",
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
