"""Treadle's client for asyncio. Start with `treadle.aio.local()` or `treadle.aio.connect()`."""

from ._client import Client
from ._job import Job
from ._opening import connect, local
from ._results import Batch, Results
from ._stream import Stream

__all__ = ["Batch", "Client", "Job", "Results", "Stream", "connect", "local"]
