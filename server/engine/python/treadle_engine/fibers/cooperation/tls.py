"""TLS over sockets that block. Each step is made with the socket set not to."""

import _ssl
from typing import Any

from .sockets import Socket, guard_of, wait_for
from .waiting import Original, deadline_in, replaces

_Connection: Any = _ssl._SSLSocket  # type: ignore[attr-defined]


@replaces(_Connection.do_handshake, _Connection.read, _Connection.write, _Connection.shutdown)
def _step(original: Original, connection: Any, /, *args: object) -> Any:
    sock, deadline = connection.owner, None
    while isinstance(sock, Socket) and (fd := sock.fileno()) >= 0:
        with guard_of(fd):
            if (timeout := sock.timeout) == 0:
                break
            deadline = deadline or deadline_in(timeout)
            try:
                Socket.settimeout(sock, 0)
                return original(connection, *args)
            except (_ssl.SSLWantReadError, _ssl.SSLWantWriteError) as error:
                writing = isinstance(error, _ssl.SSLWantWriteError)
            finally:
                if sock.fileno() >= 0:
                    Socket.settimeout(sock, timeout)
        name = original.__name__.removeprefix("do_")
        wait_for(fd, writing, deadline, f"The {name} operation timed out")
    return original(connection, *args)
