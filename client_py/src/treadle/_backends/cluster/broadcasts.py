"""Bytes that many tasks need, which reach each host once, as worker plugins."""

import contextlib
import weakref
from typing import Any

from .messages import broadcast_name
from .worker_plugin import PLUGINS


class Broadcasts:
    """They are withdrawn once this is closed or dropped, or its Dask client has gone."""

    def __init__(self, dask: Any, owner: str) -> None:
        self._dask = dask
        self._owner = owner
        self._names: list[str] = []
        weakref.finalize(self, dask.loop.add_callback, _withdraw, dask, self._names).atexit = False

    def __contains__(self, blob_id: str) -> bool:
        return broadcast_name(self._owner, blob_id) in self._names

    def send(self, blob_id: str, data: bytes) -> None:
        if blob_id not in self:
            name = broadcast_name(self._owner, blob_id)
            self._dask.register_plugin(PLUGINS.broadcast(data), name=name)
            self._names.append(name)

    def close(self) -> None:
        self._dask.sync(_withdraw, self._dask, self._names)


async def _withdraw(dask: Any, names: list[str]) -> None:
    while names and dask.status == "running":
        with contextlib.suppress(OSError):  # A scheduler that has gone took them with it.
            await dask.scheduler.unregister_worker_plugin(name=names.pop())
