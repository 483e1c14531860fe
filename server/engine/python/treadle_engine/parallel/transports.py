"""The standard library's transports and servers, each on a strand of its own."""

import asyncio
import socket
from asyncio import base_events, selector_events, sslproto
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from .guards import guarding, under, wrapping
from .strands import Strand, dispatched

if TYPE_CHECKING:
    from .loop import Loop

_Loop: Any = asyncio.SelectorEventLoop
_Socket: Any = selector_events._SelectorSocketTransport  # type: ignore[attr-defined]
_Tls: Any = sslproto._SSLProtocolTransport
_Server: Any = base_events.Server
_COMMANDS = "abort pause_reading resume_reading set_write_buffer_limits"


class _Commands:
    """Comes before a transport's class among the bases."""

    _guard: Connection
    _close_requested = False

    def write(self, data: Any) -> None:
        # It may be sent after this has returned, and the caller has reused its buffer.
        own = data if type(data) is bytes else memoryview(data).tobytes()
        self._guard.dispatch(partial(super().write, own))  # type: ignore[misc]

    def writelines(self, list_of_data: Iterable[Any]) -> None:
        self.write(b"".join(list_of_data))

    def close(self) -> None:
        self._close_requested = True
        self._guard.dispatch(super().close)  # type: ignore[misc]

    def is_closing(self) -> bool:
        return self._close_requested or super().is_closing()  # type: ignore[misc]


@wrapping(dispatched, f"{_COMMANDS} write_eof set_protocol")
class _SocketTransport(_Commands, _Socket):  # type: ignore[misc]
    def __init__(self, strand: Connection, *args: Any, **kwargs: Any) -> None:
        self._guard = strand
        super().__init__(strand, *args, **kwargs)

    def get_write_buffer_size(self) -> int:
        return sum(map(len, self._buffer.copy()))

    def __repr__(self) -> str:
        return f"<transport fd={self._sock_fd}{' closing' if self._closing else ''}>"


@wrapping(dispatched, f"{_COMMANDS} set_read_buffer_limits set_protocol")
class _TlsTransport(_Commands, _Tls):  # type: ignore[misc]
    def __init__(self, plain: Any) -> None:
        """Takes the place of one that the standard library has made."""
        super().__init__(plain._loop, plain._ssl_protocol)
        self._guard, self._closed = plain._loop, plain._closed
        plain._closed = True
        if plain._ssl_protocol._app_transport is plain:
            plain._ssl_protocol._app_transport = self


class Connection(Strand):
    """The standard loop's own methods are called on it, and find what they need here."""

    @classmethod
    def of(cls, loop: Loop, protocol: object) -> Connection:
        """A stream's protocol has its own already, which it shares with its reader."""
        own = getattr(protocol, "_guard", None)
        return own if isinstance(own, Connection) else cls(loop)

    async def open(self, sock: socket.socket, protocol: object, *args: Any, **kwargs: Any) -> Any:
        opening = _Loop._create_connection_transport(self, sock, lambda: protocol, *args, **kwargs)
        return await under(self, opening)

    async def start_tls(self, *args: Any, **kwargs: Any) -> Any:
        async def start() -> Any:
            plain = await _Loop.start_tls(self, *args, **kwargs)
            return plain and _TlsTransport(plain)

        return await under(self, start())

    def _make_socket_transport(self, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        self.loop._ensure_fd_no_transport(sock)
        return _SocketTransport(self, sock, *args, **kwargs)

    def _make_ssl_transport(
        self, sock: socket.socket, *args: Any, extra: Any = None, server: Any = None, **kwargs: Any
    ) -> Any:
        tls = sslproto.SSLProtocol(self, *args, **kwargs)  # type: ignore[arg-type]
        transport = _TlsTransport(tls._app_transport)
        self._make_socket_transport(sock, tls, extra=extra, server=server)
        return transport


class _Listener(Strand):
    _start_serving = _Loop._start_serving
    _accept_connection = _Loop._accept_connection

    async def _accept_connection2(
        self, factory: Callable[[], object], sock: socket.socket, *args: Any
    ) -> None:
        try:
            protocol = factory()
        except BaseException:
            sock.close()
            raise
        strand = Connection.of(self.loop, protocol)
        await under(strand, _Loop._accept_connection2(strand, lambda: protocol, sock, *args))


@guarding("close start_serving serve_forever wait_closed _attach")
@wrapping(dispatched, "_detach close_clients abort_clients")
class Server(_Server):  # type: ignore[misc]
    def __init__(self, plain: Any) -> None:
        """Takes over the sockets of one that the standard library has made, and not started."""
        self.__dict__ = vars(plain).copy()
        self._loop = self._guard = _Listener(plain._loop)

    def get_loop(self) -> Loop:
        return self._guard.loop

    def _attach(self, transport: object) -> None:
        """It may have been closed since the connection was accepted."""
        self._clients.add(transport)

    def _wakeup(self) -> None:
        if self._waiters is not None:
            super()._wakeup()
