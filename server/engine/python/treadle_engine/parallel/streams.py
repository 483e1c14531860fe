"""asyncio's streams. A reader, its protocol and its transport share one strand."""

from asyncio import streams
from collections.abc import Callable
from typing import Any

from .guards import guarding, wrapping
from .running import get_running_loop
from .strands import dispatched
from .transports import Connection

_LIMIT = 2**16
_Reader: Any = streams.StreamReader
_Protocol: Any = streams.StreamReaderProtocol

type Streams = tuple[StreamReader, streams.StreamWriter]


@guarding("read readline readuntil readexactly")
@wrapping(dispatched, "feed_data feed_eof set_exception")
class StreamReader(_Reader):  # type: ignore[misc]
    def __init__(self, limit: int = _LIMIT, loop: Any = None) -> None:
        self._guard = Connection(loop or get_running_loop())
        super().__init__(limit, self._guard)

    def _replace_transport(self, transport: Any) -> None:
        # So much may have come since the handshake that it has paused the one underneath.
        if self._paused:
            transport.pause_reading()
            self._transport.resume_reading()
        super()._replace_transport(transport)


@guarding("_drain_helper _replace_transport")
class StreamReaderProtocol(_Protocol):  # type: ignore[misc]
    def __init__(
        self, stream_reader: Any, client_connected_cb: Any = None, loop: Any = None
    ) -> None:
        self._guard = Connection.of(loop or get_running_loop(), stream_reader)
        super().__init__(stream_reader, client_connected_cb, self._guard)


async def _open(connect: Callable[..., Any], limit: int, *where: Any, **options: Any) -> Streams:
    reader = StreamReader(limit)
    protocol = StreamReaderProtocol(reader)
    transport, _ = await connect(lambda: protocol, *where, **options)
    return reader, streams.StreamWriter(transport, protocol, reader, get_running_loop())


async def _serve(
    listen: Callable[..., Any], connected: Any, limit: int, *where: Any, **options: Any
) -> Any:
    return await listen(
        lambda: StreamReaderProtocol(StreamReader(limit), connected), *where, **options
    )


async def open_connection(
    host: Any = None, port: Any = None, *, limit: int = _LIMIT, **kwds: Any
) -> Streams:
    return await _open(get_running_loop().create_connection, limit, host, port, **kwds)


async def open_unix_connection(path: Any = None, *, limit: int = _LIMIT, **kwds: Any) -> Streams:
    return await _open(get_running_loop().create_unix_connection, limit, path, **kwds)


async def start_server(
    client_connected_cb: Any,
    host: Any = None,
    port: Any = None,
    *,
    limit: int = _LIMIT,
    **kwds: Any,
) -> Any:
    listen = get_running_loop().create_server
    return await _serve(listen, client_connected_cb, limit, host, port, **kwds)


async def start_unix_server(
    client_connected_cb: Any, path: Any = None, *, limit: int = _LIMIT, **kwds: Any
) -> Any:
    listen = get_running_loop().create_unix_server
    return await _serve(listen, client_connected_cb, limit, path, **kwds)
