"""Treadle's client for asyncio. Start with `treadle.aio.local()` or `treadle.aio.connect()`."""

from ._client import Client
from ._job import Job
from ._opening import connect, local

__all__ = ["Client", "Job", "connect", "local"]
