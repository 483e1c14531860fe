"""Looking up hosts, which the C library does only by blocking."""

import _socket
import contextlib
from typing import Any

from .helpers import Helpers
from .waiting import Original, replaces

_resolvers = Helpers(limit=32)


@replaces(_socket.getaddrinfo)
def _getaddrinfo(
    original: Original,
    host: Any,
    port: Any,
    family: int = 0,
    type: int = 0,
    proto: int = 0,
    flags: int = 0,
) -> Any:
    with contextlib.suppress(_socket.gaierror):
        return original(host, port, family, type, proto, flags | _socket.AI_NUMERICHOST)
    return _resolvers.call(original, host, port, family, type, proto, flags)


@replaces(
    _socket.gethostbyname, _socket.gethostbyname_ex, _socket.gethostbyaddr, _socket.getnameinfo
)
def _look_up(original: Original, /, *args: object) -> Any:
    return _resolvers.call(original, *args)


def resolved(family: int, address: Any) -> Any:
    """`address`, with a number in the place of its host's name."""
    if family not in (_socket.AF_INET, _socket.AF_INET6) or not isinstance(address, tuple):
        return address
    if not address or not isinstance(address[0], str) or address[0] in ("", "<broadcast>"):
        return address
    host = address[0]
    if ":" in host or host.replace(".", "").isdecimal():
        return address
    return _socket.getaddrinfo(host, None, family)[0][4][0], *address[1:]
