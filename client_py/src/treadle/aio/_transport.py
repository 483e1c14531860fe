"""The interface through which a client waits for its daemon on the event loop."""

import abc
import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from .._errors import TreadleError
from .._transport import Transport


class AsyncTransport(abc.ABC):
    """A second way to the daemon of a Transport, with the same contract, for one loop."""

    def __init__(self, twin: Transport) -> None:
        self._twin = twin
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

    def check_usable(self) -> None:
        self._twin.check_usable()
        if self._closed:
            raise TreadleError("the client is closed")
        if asyncio.get_running_loop() is not self._loop:
            raise TreadleError(
                "the client belongs to another event loop; connect again in this one"
            )
