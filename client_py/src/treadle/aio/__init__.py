"""Treadle's client for asyncio. Start with `treadle.aio.local()` or `treadle.aio.connect()`."""

from ._client import Client
from ._job import Job
from ._opening import connect, local
from ._stream import Stream

__all__ = ["Client", "Job", "Stream", "connect", "local"]
