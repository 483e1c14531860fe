"""Gives a script the command's standard input, of which it asks for a piece at each read.

Nothing is read ahead, so a script that never reads leaves the input to the shell's next command.
A value is an error's number, as one byte, and then what was read: nothing, at the end.
"""

import errno
import io
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from treadle._worker.streams import Ticket
from treadle._worker.streams.connection import StreamConnection


class Input(io.RawIOBase):
    name = "<stdin>"
    _ask: Callable[[], bool]

    def __init__(self, ticket: Ticket) -> None:
        self._stream_id = ticket.stream_id
        self._connection: StreamConnection | None = None
        self._pid = os.getpid()
        self._unread = b""

    def install(self, ask: Callable[[], bool]) -> None:
        """`ask` requests a piece, and returns False if the command no longer listens."""
        self._ask = ask
        file = io.TextIOWrapper(io.BufferedReader(self), "utf-8", newline="\n")
        vars(sys).update(stdin=file, __stdin__=file)

    def readinto(self, buffer: Any, /) -> int:
        self._unread = self._unread or self._fetch()
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def _fetch(self) -> bytes:
        if os.getpid() != self._pid or not self._ask():
            return b""
        self._connection = self._connection or StreamConnection(self._stream_id)
        while (response := self._connection.hear()) and not (response.left or response.news.closed):
            for value in response.news.values:
                self._connection.say(taken=1)
                if number := value[0]:
                    raise OSError(number, os.strerror(number))
                return value[1:]
        raise OSError(errno.EIO, "the command no longer reads its standard input")

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0


def make_descriptor_unreadable() -> None:
    """The input comes only through `sys.stdin`, and descriptor 0 must not pass for an empty one.
    A socket also cannot be opened as /dev/stdin."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as unconnected:
        os.dup2(unconnected.fileno(), 0)
