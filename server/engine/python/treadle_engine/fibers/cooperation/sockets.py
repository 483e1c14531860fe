"""Sockets that block, with a timeout or without."""

import _socket
import _thread
import errno
import os
from collections.abc import Callable
from typing import Any

from treadle.routines import _native
from treadle.routines._native import await_descriptor, is_ready, kernel_timeout

from .names import resolved
from .waiting import Original, deadline_in, left_until, look_until, replaces

Socket = _socket.socket

_DONTWAIT = _socket.MSG_DONTWAIT
# With the first, a call is not to wait; with the second, only the kernel knows for how much.
_LEFT_ALONE = _DONTWAIT | _socket.MSG_WAITALL
_guards = [_thread.RLock() for _ in range(64)]


def guard_of(fd: int) -> _thread.RLock:
    """Keeps other routines from a socket while one looks at it and then acts."""
    return _guards[fd % len(_guards)]


def wait_for(fd: int, writing: bool, deadline: float | None, message: str = "timed out") -> None:
    if not await_descriptor(fd, writing, left_until(deadline)):
        raise TimeoutError(message)


def _deadline_of(sock: Socket, writing: bool) -> float | None:
    return deadline_in(sock.timeout or kernel_timeout(sock.fileno(), writing))


def _await_socket(sock: Socket, writing: bool, deadline: float | None) -> None:
    if sock.timeout is not None:
        wait_for(sock.fileno(), writing, deadline)
    elif not await_descriptor(sock.fileno(), writing, left_until(deadline)):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))


def _when_ready(sock: Socket, writing: bool, act: Callable[[], Any]) -> Any:
    """For a call that begins by waiting in poll(), as any does on a socket with a timeout."""
    deadline = _deadline_of(sock, writing)
    while True:
        fd = sock.fileno()
        with guard_of(fd):
            if is_ready(fd, writing):
                return act()
        _await_socket(sock, writing, deadline)


def _transfer(
    original: Original, sock: Socket, writing: bool, flags: int, arrange: Callable[[int], Any]
) -> Any:
    """`arrange` puts flags among the call's other arguments."""
    timeout = sock.timeout
    if timeout == 0 or flags & _LEFT_ALONE:
        return original(sock, *arrange(flags))
    if timeout is not None:
        return _when_ready(sock, writing, lambda: original(sock, *arrange(flags)))
    deadline = None
    while True:
        try:
            return original(sock, *arrange(flags | _DONTWAIT))
        except BlockingIOError:
            pass
        deadline = deadline or _deadline_of(sock, writing)
        _await_socket(sock, writing, deadline)


_native.intercept(Socket.close, None, False, closes=True)

# These are native, for speed.
replaces(Socket.recv)(_native.socket_recv)
replaces(Socket.recv_into)(_native.socket_recv_into)
replaces(Socket.send)(_native.socket_send)
replaces(Socket.sendall)(_native.socket_sendall)


@replaces(Socket.recvfrom)
def _recvfrom(original: Original, sock: Socket, size: int, flags: int = 0, /) -> Any:
    if size == 0:
        return original(sock, size, flags)
    return _transfer(original, sock, False, flags, lambda flags: (size, flags))


@replaces(Socket.recvfrom_into)
def _recvfrom_into(
    original: Original, sock: Socket, /, buffer: Any, nbytes: int = 0, flags: int = 0
) -> Any:
    return _transfer(original, sock, False, flags, lambda flags: (buffer, nbytes, flags))


@replaces(Socket.recvmsg, Socket.recvmsg_into)
def _recvmsg(original: Original, sock: Socket, room: Any, extra: int = 0, flags: int = 0, /) -> Any:
    if not isinstance(room, int):
        room = list(room)
    return _transfer(original, sock, False, flags, lambda flags: (room, extra, flags))


@replaces(Socket.sendto)
def _sendto(original: Original, sock: Socket, /, *args: Any) -> Any:
    if len(args) not in (2, 3):
        return original(sock, *args)
    address, flags = resolved(sock.family, args[-1]), args[1] if len(args) == 3 else 0
    return _transfer(original, sock, True, flags, lambda flags: (args[0], flags, address))


@replaces(Socket.sendmsg)
def _sendmsg(
    original: Original, sock: Socket, data: Any, extra: Any = (), flags: int = 0, to: Any = None, /
) -> Any:
    data, extra, to = list(data), list(extra), resolved(sock.family, to)
    return _transfer(original, sock, True, flags, lambda flags: (data, extra, flags, to))


@replaces(Socket._accept)  # type: ignore[attr-defined]
def _accept(original: Original, sock: Socket, /) -> Any:
    if sock.timeout == 0:
        return original(sock)
    return _when_ready(sock, False, lambda: original(sock))


@replaces(Socket.connect_ex)
def _connect_ex(original: Original, sock: Socket, address: Any, /) -> Any:
    address, timeout = resolved(sock.family, address), sock.timeout
    if timeout == 0:
        return original(sock, address)
    code = 0

    def has_begun() -> bool:
        """A unix socket whose listener has no room gives no word of when it will."""
        nonlocal code
        Socket.settimeout(sock, 0)
        try:
            code = original(sock, address)
        finally:
            Socket.settimeout(sock, timeout)
        return code != errno.EAGAIN or timeout is not None

    deadline = _deadline_of(sock, True)
    look_until(has_begun, left_until(deadline))
    if code != errno.EINPROGRESS:
        return code
    while not is_ready(sock.fileno(), True):
        if not await_descriptor(sock.fileno(), True, left_until(deadline)):
            return errno.EAGAIN if timeout else errno.EINPROGRESS
    return sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR)


@replaces(Socket.connect)
def _connect(original: Original, sock: Socket, address: Any, /) -> None:
    code = Socket.connect_ex(sock, address)
    if code == errno.EAGAIN and sock.timeout and sock.family != _socket.AF_UNIX:
        raise TimeoutError("timed out")
    if code:
        raise OSError(code, os.strerror(code))
