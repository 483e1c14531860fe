"""Calls that wait on the event loop, over grpc.aio."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable
from typing import Any

import grpc

from treadle._errors import TreadleError, Unavailable
from treadle._rpc.grpc_channel import Channel, error_of
from treadle._rpc.grpc_transport import GrpcTransport

from .transport import AsyncTransport

# gRPC reports the end of a cancelled call from a thread, and offers no way to await that. If the
# loop has closed by then, the process's next loop logs an error.
_SETTLING_SECONDS = 0.1


class AsyncGrpcTransport(AsyncTransport):
    def __init__(self, blocking: GrpcTransport) -> None:
        super().__init__(blocking, blocking.probing)
        self._metadata = blocking.metadata
        self._open_channel = blocking.open_channel
        self._channel = blocking.open_channel(grpc.aio)
        self._calls: set[Any] = set()
        self._settled_at = 0.0

    async def call(
        self, method: str, request: object, *, timeout: float | None = None, patient: bool = False
    ) -> Any:
        channel = self._channel
        call = self._start(method, request, timeout=timeout, wait_for_ready=patient)
        try:
            return await self._receive(channel, method, call)
        finally:
            self._end(call)

    async def stream(
        self, method: str, request: object, *, timeout: float | None = None
    ) -> AsyncGenerator[Any, None]:
        channel = self._channel
        call = self._start(method, request, timeout=timeout)
        try:
            while (
                response := await self._receive(channel, method, call.read())
            ) is not grpc.aio.EOF:
                yield response
        finally:
            self._end(call)

    async def close(self) -> None:
        self._closed = True
        await self._stop_watching()
        for call in list(self._calls):
            self._end(call)
        await self._channel.close()
        await asyncio.sleep(max(self._settled_at - self._loop.time(), 0))

    async def _probe(self) -> None:
        self._calls.add(call := self._channel.probe(b""))
        try:
            with contextlib.suppress(grpc.aio.AioRpcError):
                await call
        except asyncio.CancelledError:
            self._settled_at = self._loop.time() + _SETTLING_SECONDS
            raise
        finally:
            self._end(call)

    async def _drop_silent_connection(self) -> None:
        channel, self._channel = self._channel, self._open_channel(grpc.aio)
        channel.note_silence()
        for call in list(self._calls):
            self._end(call)
        await channel.close()

    def _start(self, method: str, request: object, **options: Any) -> Any:
        self.check_usable()
        call = self._channel.methods[method](request, metadata=self._metadata, **options)
        self._calls.add(call)
        self._watch(self._calls)
        return call

    def _end(self, call: Any) -> None:
        self._calls.discard(call)
        if call.cancel():
            self._settled_at = self._loop.time() + _SETTLING_SECONDS

    async def _receive(self, channel: Channel, method: str, response: Awaitable[Any]) -> Any:
        # gRPC raises CancelledError for a cancelled call. In a task of its own, that cannot be
        # taken for the cancellation of the caller.
        task = asyncio.ensure_future(response)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task])
        if not task.cancelled() and task.exception() is None:
            return task.result()
        self.check_usable()
        if silence := channel.silence():
            raise silence
        error = None if task.cancelled() else task.exception()
        if isinstance(error, grpc.aio.AioRpcError):
            raise error_of(method, error)
        if error is not None:
            raise TreadleError(f"{method} failed: {error}")
        raise Unavailable("the call was cut off")
