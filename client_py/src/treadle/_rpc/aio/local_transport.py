"""Calls that wait on the event loop, all on one connection to a unix socket."""

import asyncio
import itertools
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from google.protobuf.message import Message

from treadle._errors import TreadleError, Unavailable
from treadle._rpc import frames
from treadle._rpc.local_transport import LocalTransport
from treadle._rpc.time_limit import deadline_after
from treadle.v1.local_pb2 import LocalReply
from treadle.v1.service_pb2 import GetServerInfoRequest

from .transport import AsyncTransport

# Responses that may be on their way to one call, so that a slow reader holds few in memory.
_WINDOW = 2

_Replies = asyncio.Queue[LocalReply | Exception]


class AsyncLocalTransport(AsyncTransport):
    def __init__(self, blocking: LocalTransport) -> None:
        super().__init__(blocking, blocking.probing)
        self._path = blocking.path
        self._ids = itertools.count(1)
        self._calls: dict[int, _Replies] = {}
        self._connecting = asyncio.Lock()
        self._link: tuple[asyncio.StreamWriter, asyncio.Task[None]] | None = None

    async def call(
        self, method: str, request: object, *, timeout: float | None = None, patient: bool = False
    ) -> Any:
        async with aclosing(self.stream(method, request, timeout=timeout)) as responses:
            (response,) = [each async for each in responses]
        return response

    async def stream(
        self, method: str, request: Any, *, timeout: float | None = None
    ) -> AsyncGenerator[Any, None]:
        deadline = deadline_after(timeout)
        writer, number = await self._connect(), next(self._ids)
        replies = self._calls[number] = _Replies()
        self._watch(self._calls)
        only = request.SerializeToString() if isinstance(request, Message) else None
        _write(writer, id=number, method=method, request=only, credit=_WINDOW)
        asking = None if only is not None else asyncio.create_task(_ask(writer, number, request))
        timer = None
        if deadline is not None:
            left = deadline - time.monotonic()
            timer = self._loop.call_later(left, replies.put_nowait, TimeoutError())
        has_ended = False
        try:
            while not has_ended:
                reply = await replies.get()
                self.check_usable()
                if isinstance(reply, Exception):
                    raise reply
                if not (has_ended := reply.end):
                    _write(writer, id=number, credit=1)
                if (response := frames.response_in(reply, method)) is not None:
                    yield response
        finally:
            del self._calls[number]
            if asking is not None:
                asking.cancel()
            if timer is not None:
                timer.cancel()
            if not has_ended:
                _write(writer, id=number, cancel=True)

    async def close(self) -> None:
        self._closed = True
        await self._stop_watching()
        await self._disconnect()

    async def _probe(self) -> None:
        with suppress(TreadleError):
            await self.call("GetServerInfo", GetServerInfoRequest())

    async def _drop_silent_connection(self) -> None:
        for replies in self._calls.values():
            replies.put_nowait(self._probing.silence())
        await self._disconnect()

    async def _disconnect(self) -> None:
        async with self._connecting:
            if self._link is not None:
                writer, listener = self._link
                writer.transport.abort()
                await asyncio.wait([listener])

    async def _connect(self) -> asyncio.StreamWriter:
        self.check_usable()
        async with self._connecting:
            self.check_usable()
            if self._link is None:
                try:
                    reader, writer = await asyncio.open_unix_connection(self._path)
                except OSError as error:
                    raise Unavailable(error.strerror or str(error)) from None
                writer.write(frames.GREETING)
                self._link = writer, asyncio.create_task(self._listen(reader, writer))
            return self._link[0]

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                size = frames.size_of(await reader.readexactly(frames.HEADER))
                reply = frames.to_reply(await reader.readexactly(size))
                if reply.id == 0:  # The connection is refused.
                    for each in self._calls.values():
                        each.put_nowait(reply)
                elif (replies := self._calls.get(reply.id)) is not None:
                    replies.put_nowait(reply)
        except (EOFError, OSError, Unavailable):
            pass
        finally:
            self._link = None
            writer.transport.abort()
            for replies in self._calls.values():
                replies.put_nowait(Unavailable("the daemon has closed the connection"))


def _write(writer: asyncio.StreamWriter, **fields: Any) -> None:
    if not writer.is_closing():
        writer.write(frames.frame(**fields))


async def _ask(writer: asyncio.StreamWriter, number: int, requests: AsyncIterator[Message]) -> None:
    async for request in requests:
        _write(writer, id=number, request=request.SerializeToString())
    _write(writer, id=number, last=True)
