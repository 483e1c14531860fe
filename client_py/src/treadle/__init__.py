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
    from . import aio as aio
    from . import asyncio as asyncio
    from . import dask as dask
    from . import routines as routines
    from ._api.activity import Span
    from ._api.client import Client
    from ._api.connecting import connect
    from ._api.job import Job
    from ._api.local import local
    from ._api.local_executor import Executor
    from ._api.profile import Diagnosis, Profile
    from ._api.results import Batch, Results
    from ._api.stream import Stream
    from ._api.timeline.timeline import Timeline
    from ._backends.options import Options
    from ._files.sources import Files, csv, jsonl, lines, parquet
    from ._pickling import Shared
    from ._status import ItemError, JobState, JobStatus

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
    "Options",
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
_NAMES_IN = {
    "_api.activity": ["Span"],
    "_api.client": ["Client"],
    "_api.connecting": ["connect"],
    "_api.local_executor": ["Executor"],
    "_api.job": ["Job"],
    "_api.local": ["local"],
    "_api.profile": ["Diagnosis", "Profile"],
    "_api.results": ["Batch", "Results"],
    "_api.stream": ["Stream"],
    "_api.timeline.timeline": ["Timeline"],
    "_backends.options": ["Options"],
    "_files.sources": ["Files", "csv", "jsonl", "lines", "parquet"],
    "_pickling": ["Shared"],
    "_status": ["ItemError", "JobState", "JobStatus"],
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("aio", "asyncio", "dask", "routines"):
            return importlib.import_module(f".{name}", __name__)
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'treadle' has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
