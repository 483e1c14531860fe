"""The loop's connections and servers: the standard loop's code, with transports on strands."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from .futures import Future
from .sockets import SocketMethods
from .transports import Connection, Server
from .watcher import READ

_Standard: Any = asyncio.SelectorEventLoop


class NetworkLoop(SocketMethods, _Standard):  # type: ignore[misc]
    async def create_connection(self, *args: Any, **kwargs: Any) -> Any:
        # Its race between addresses is not safe across threads, so they are tried in turn.
        kwargs.pop("happy_eyeballs_delay", None)
        return await super().create_connection(*args, **kwargs)

    async def create_server(self, *args: Any, start_serving: bool = True, **kwargs: Any) -> Server:
        plain = await super().create_server(*args, start_serving=False, **kwargs)
        return await _take_over(plain, start_serving)

    async def create_unix_server(
        self, *args: Any, start_serving: bool = True, **kwargs: Any
    ) -> Server:
        plain = await super().create_unix_server(*args, start_serving=False, **kwargs)
        return await _take_over(plain, start_serving)

    async def start_tls(self, transport: Any, *args: Any, **kwargs: Any) -> Any:
        strand = getattr(transport, "_guard", None)
        if not isinstance(strand, Connection):
            raise TypeError(f"transport {transport!r} is not supported by start_tls()")
        return await strand.start_tls(transport, *args, **kwargs)

    async def _create_connection_transport(
        self, sock: socket.socket, factory: Callable[[], object], *args: Any, **kwargs: Any
    ) -> Any:
        protocol = factory()
        return await Connection.of(self, protocol).open(sock, protocol, *args, **kwargs)

    def _create_server_getaddrinfo(self, host: Any, port: Any, family: int, flags: int) -> object:
        """Done already, since the standard gather() takes it. Only the calling task waits."""
        found: Future[object] = Future()
        found.set_result(socket.getaddrinfo(host, port, family, socket.SOCK_STREAM, 0, flags))
        return found

    def _remove_reader(self, fd: int) -> bool:
        return self._watcher.remove(fd, READ)


async def _take_over(plain: object, start_serving: bool) -> Server:
    server = Server(plain)
    if start_serving:
        await server.start_serving()
    return server
