"""The interface through which a client waits for its daemon on the event loop."""

import abc
import asyncio
from collections.abc import AsyncGenerator, Collection
from typing import Any

from treadle._errors import TreadleError
from treadle._rpc.outages import PROBE_STEPS, Probing
from treadle._rpc.transport import Transport


class AsyncTransport(abc.ABC):
    """A second way to the daemon of a Transport, with the same contract, for one loop."""

    def __init__(self, blocking: Transport, probing: Probing) -> None:
        self._blocking = blocking
        self._probing = probing
        self._watcher: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._closed = False

    @abc.abstractmethod
    async def call(
        self, method: str, request: object, *, timeout: float | None = None, patient: bool = False
    ) -> Any: ...

    @abc.abstractmethod
    def stream(
        self, method: str, request: object, *, timeout: float | None = None
    ) -> AsyncGenerator[Any, None]: ...

    @abc.abstractmethod
    async def close(self) -> None: ...

    @abc.abstractmethod
    async def _probe(self) -> None:
        """Makes a small call, of which any outcome will do."""

    @abc.abstractmethod
    async def _drop_silent_connection(self) -> None:
        """Its calls raise Silence."""

    def _watch(self, calls: Collection[object]) -> None:
        """Comes with each call. Probes go on while there are any."""
        if self._watcher is None or self._watcher.done():
            self._watcher = self._loop.create_task(self._probe_during(calls))

    async def _stop_watching(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])

    async def _probe_during(self, calls: Collection[object]) -> None:
        while True:
            await asyncio.sleep(self._probing.interval)
            probe = self._loop.create_task(self._probe())
            try:
                for _ in range(PROBE_STEPS):
                    await asyncio.wait([probe], timeout=self._probing.patience / PROBE_STEPS)
                if not probe.done():
                    await self._drop_silent_connection()
            finally:
                probe.cancel()
            if not calls:
                return

    def check_usable(self) -> None:
        self._blocking.check_usable()
        if self._closed:
            raise TreadleError("the client is closed")
        if asyncio.get_running_loop() is not self._loop:
            raise TreadleError(
                "the client belongs to another event loop; connect again in this one"
            )
