"""The loop's methods for descriptors and bare sockets."""

import errno
import functools
import operator
import socket
import ssl
from asyncio import _get_running_loop, tasks
from collections.abc import Callable
from typing import Any

from .futures import Future
from .watcher import READ, WRITE, Action, Watch, Watcher

_CONNECTING = (errno.EINPROGRESS, errno.EALREADY, errno.EINTR)


class SocketMethods:
    """The task makes each system call itself, so one that is cancelled has taken no data."""

    _watcher: Watcher
    _ensure_resolved: Callable[..., Any]
    _ensure_fd_no_transport: Callable[[object], None]

    def add_reader(self, fd: Any, callback: Callable[..., object], *args: object) -> None:
        self._add(fd, READ, functools.partial(callback, *args))

    def add_writer(self, fd: Any, callback: Callable[..., object], *args: object) -> None:
        self._add(fd, WRITE, functools.partial(callback, *args))

    def remove_reader(self, fd: Any) -> bool:
        return self._watcher.remove(self._number(fd), READ)

    def remove_writer(self, fd: Any) -> bool:
        return self._watcher.remove(self._number(fd), WRITE)

    async def sock_recv(self, sock: socket.socket, n: int) -> Any:
        return await self._persist(sock, READ, sock.recv, n)

    async def sock_recv_into(self, sock: socket.socket, buf: Any) -> Any:
        return await self._persist(sock, READ, sock.recv_into, buf)

    async def sock_recvfrom(self, sock: socket.socket, bufsize: int) -> Any:
        return await self._persist(sock, READ, sock.recvfrom, bufsize)

    async def sock_recvfrom_into(self, sock: socket.socket, buf: Any, nbytes: int = 0) -> Any:
        return await self._persist(sock, READ, sock.recvfrom_into, buf, nbytes)

    async def sock_sendto(self, sock: socket.socket, data: Any, address: Any) -> Any:
        return await self._persist(sock, WRITE, sock.sendto, data, address)

    async def sock_sendall(self, sock: socket.socket, data: Any) -> None:
        rest = memoryview(data).cast("B")
        while rest := rest[await self._persist(sock, WRITE, sock.send, rest) :]:
            pass

    async def sock_accept(self, sock: socket.socket) -> Any:
        connection, address = await self._persist(sock, READ, sock.accept)
        connection.setblocking(False)
        return connection, address

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        if sock.family in (socket.AF_INET, socket.AF_INET6):
            found = await self._ensure_resolved(
                address, family=sock.family, type=sock.type, proto=sock.proto, loop=self
            )
            address = found[0][4]
        while (error := sock.connect_ex(address)) in _CONNECTING:
            await self._until_ready(sock, WRITE)
        if error:
            raise OSError(error, f"Connect call failed {address}")

    async def _persist(
        self, sock: socket.socket, direction: int, attempt: Callable[..., Any], *args: object
    ) -> Any:
        if isinstance(sock, ssl.SSLSocket):
            raise TypeError("Socket cannot be of type SSLSocket")
        while True:
            try:
                return attempt(*args)
            except BlockingIOError, InterruptedError:
                pass
            await self._until_ready(sock, direction)

    async def _until_ready(self, sock: socket.socket, direction: int) -> None:
        fd = self._number(sock)
        ready: Future[None] = Future()

        def note() -> None:
            self._watcher.remove(fd, direction, watch)
            ready._try_set_result(None)

        watch = Watch(note, operator.call)
        self._watcher.add(fd, direction, watch)
        try:
            await ready
        finally:
            self._watcher.remove(fd, direction, watch)

    def _add(self, fd: Any, direction: int, callback: Action) -> None:
        # Drivers share a connection's state between the callback and the task that has added it.
        task = tasks.current_task() if _get_running_loop() is self else None  # type: ignore[comparison-overlap]
        serialize = getattr(task, "_between_steps", operator.call)
        self._watcher.add(self._number(fd), direction, Watch(callback, serialize))

    def _number(self, file: Any) -> int:
        self._ensure_fd_no_transport(file)
        return int(file if isinstance(file, int) else file.fileno())
