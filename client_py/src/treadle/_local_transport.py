"""The Transport of a job to its own daemon, with no gRPC. See proto/treadle/v1/local.proto."""

import select
import socket
import time
from collections.abc import Callable, Generator
from typing import Any

from google.protobuf.message import Message

from ._codes import to_error
from ._errors import TreadleError, Unavailable
from ._transport import Request
from .v1 import local_pb2, service_pb2

# The methods that wait for other jobs.
_WAITING = ("ReadResult", "WatchJobs", "ReadLog")
_FIRST_REPLY_SECONDS = 0.005
_LONGEST_WAIT = 3600.0

AwaitAside = Callable[[int, float], bool]
"""Waits for a descriptor, at most so many seconds, having given up the caller's worker slot. It may
return early; or False, at once, if the caller has no slot."""


class LocalTransport:
    same_host = True
    in_job = True

    def __init__(self, name: str, await_aside: AwaitAside) -> None:
        self.address = f"@{name}"
        self._await_aside = await_aside

    def call(
        self, method: str, request: Request, *, timeout: float | None = None, patient: bool = False
    ) -> Any:
        (response,) = self.stream(method, request, timeout=timeout)
        return response

    def stream(
        self, method: str, request: Request, *, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        if method in ("TakeResults", "OpenSession"):
            raise TreadleError("a job can use no result queue, executor or job that is not durable")
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        parse = getattr(service_pb2, f"{method}Response").FromString
        with socket.socket(socket.AF_UNIX) as link:
            link.setblocking(True)  # Whatever default some job has set.
            self._send(link, method, request)
            # An answer that is there already should not cost the caller its slot.
            patience = _FIRST_REPLY_SECONDS
            while True:
                self._wait(link, deadline, patience if method in _WAITING else None)
                size = int.from_bytes(_read(link, 4), "little")
                reply = local_pb2.LocalReply.FromString(_read(link, size))
                if reply.code:
                    raise to_error(method, reply.code, reply.error.decode(errors="replace"))
                if reply.HasField("response"):
                    yield parse(reply.response)
                if reply.end:
                    return
                patience = 0

    def check_usable(self) -> None:
        """Each call has its own connection, so a fork does no harm."""

    def close(self) -> None:
        """The engine's other jobs use it too."""

    def _send(self, link: socket.socket, method: str, request: Request) -> None:
        try:
            link.connect("\0" + self.address[1:])
        except OSError as error:
            raise Unavailable(str(error)) from None
        try:
            _write(link, local_pb2.LocalCall(method=method))
            for message in [request] if isinstance(request, Message) else request:
                _write(link, message)
        except ConnectionError:
            pass  # The reply says why.

    def _wait(self, link: socket.socket, deadline: float, patience: float | None) -> None:
        """Keeps the caller's slot for `patience` seconds; if that is None, throughout."""
        poll = select.poll()
        poll.register(link, select.POLLIN)
        while not poll.poll((patience or 0) * 1000):
            if (left := min(deadline - time.monotonic(), _LONGEST_WAIT)) <= 0:
                raise TimeoutError
            if patience is None or not self._await_aside(link.fileno(), left):
                poll.poll(left * 1000)
            patience = patience and 0


def _write(link: socket.socket, message: Message) -> None:
    data = message.SerializeToString()
    link.sendall(len(data).to_bytes(4, "little") + data, socket.MSG_NOSIGNAL)


def _read(link: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        try:
            piece = link.recv(size - len(data), socket.MSG_WAITALL)
        except ConnectionError:
            piece = b""
        if not piece:
            raise Unavailable("the daemon has closed the connection")
        data += piece
    return data
