"""The Transport over a unix socket, with no gRPC. See proto/treadle/v1/local.proto."""

import contextlib
import functools
import math
import os
import select
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any

from google.protobuf.message import Message

from treadle._errors import TreadleError, Unavailable
from treadle.v1.service_pb2 import GetServerInfoRequest

from . import frames, time_limit
from .outages import Probing
from .transport import Request

# The methods that wait for other jobs; and those whose requests go on while responses come.
_WAITING = ("ReadResult", "WatchJobs", "ReadLog")
_TWO_WAY = ("TakeResults", "OpenSession", "OpenStream")
_FIRST_REPLY_SECONDS = 0.005
_LONGEST_WAIT = 3600.0
_KEPT_LINKS = 4

AwaitAside = Callable[[int, float], bool]
"""Waits for a descriptor, at most so many seconds, having given up the caller's worker slot. It may
return early; or False, at once, if the caller has no slot."""

_Stalled = Callable[[], None]

_TRANSPORTS: "weakref.WeakSet[LocalTransport]" = weakref.WeakSet()


class LocalTransport:
    """Each call has a connection to itself, which then serves the next.

    The kernel ends each wait on a connection after an interval, and the caller then probes the
    daemon on another. A job never does, since it has nothing to gain by giving up.

    It takes no lock, because a collection may close a stream on any thread, and on Python 3.14 a
    Ctrl-C can leave a lock held.
    """

    same_host = is_local = True

    def __init__(
        self, address: str, await_aside: AwaitAside | None = None, outage_limit: float = 30
    ) -> None:
        """`address` is "unix:PATH"; or for a job "@NAME", with `await_aside`."""
        self.address = address
        self.in_job = await_aside is not None
        self.path = "\0" + address[1:] if self.in_job else os.path.abspath(address[5:])
        self.probing = Probing.within(outage_limit, reconnects=False)
        self._probed_at = -math.inf
        self._await_aside = await_aside
        self._links: set[socket.socket] = set()
        self._idle: list[socket.socket] = []
        self._unusable = ""
        _TRANSPORTS.add(self)

    def call(
        self, method: str, request: Request, *, timeout: float | None = None, patient: bool = False
    ) -> Any:
        (response,) = self.stream(method, request, timeout=timeout)
        return response

    def stream(
        self, method: str, request: Request, *, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        if self.in_job and method in _TWO_WAY:
            raise TreadleError(
                "a job can use no result queue, executor or job that is not durable, "
                "and open no stream"
            )
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        # One that has a time limit is itself a probe.
        is_probe = method == "GetServerInfo" and timeout is not None
        stalled = functools.partial(self._check_daemon, deadline, is_probe)
        link, has_ended = self._take_link(stalled), False
        try:
            self._send(link, method, request, stalled)
            # An answer that is there already should not cost the caller its slot.
            patience = _FIRST_REPLY_SECONDS if self.in_job and method in _WAITING else None
            while not has_ended:
                self._wait(link, deadline, patience, stalled)
                size = frames.size_of(self._read(link, frames.HEADER, stalled))
                reply = frames.to_reply(self._read(link, size, stalled))
                if has_ended := reply.end:  # Now, since the caller may need it to fetch a blob.
                    self._give_back(link, method not in _TWO_WAY)
                if (response := frames.response_in(reply, method)) is not None:
                    yield response
                patience = patience and 0
        finally:
            if not has_ended:
                self._give_back(link, reusable=False)

    def check_usable(self) -> None:
        if self._unusable:
            raise TreadleError(self._unusable)

    def close(self) -> None:
        if self.in_job:
            return  # The engine's other jobs use it too.
        self._unusable = self._unusable or "the client is closed"
        for each in self._links.copy():
            _hang_up(each)
        while link := self._take_idle():
            self._give_back(link, reusable=False)

    def _check_daemon(self, deadline: float, is_probe: bool) -> None:
        """For a call that has waited a while. Raises unless it should wait on."""
        now = time.monotonic()
        if now >= deadline:
            raise TimeoutError
        if is_probe or self.in_job or now - self._probed_at < self.probing.interval / 10:
            return
        seconds = min(self.probing.patience, deadline - now, time_limit.patience())
        had_idle = bool(self._idle)
        try:
            self.call("GetServerInfo", GetServerInfoRequest(), timeout=seconds)
        except TimeoutError:
            if seconds < self.probing.patience:
                raise time_limit.overdue(self.address) from None
            raise self.probing.silence() from None
        except TreadleError:
            pass  # If the daemon has gone, the call's own connection says so.
        self._probed_at = time.monotonic()
        # Or each client that waits would hold two of the daemon's descriptors.
        if not had_idle and (link := self._take_idle()):
            self._give_back(link, reusable=False)

    def _take_idle(self) -> socket.socket | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _take_link(self, stalled: _Stalled) -> socket.socket:
        self.check_usable()
        while link := self._take_idle():
            if not _is_readable(link, 0):  # Otherwise its daemon has gone.
                return link
            self._give_back(link, reusable=False)
        self._links.add(link := socket.socket(socket.AF_UNIX))
        try:
            link.setblocking(True)  # Whatever default has been set.
            if not self.in_job:
                interval = struct.pack("ll", *divmod(int(self.probing.interval * 1e6), 10**6))
                link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, interval)
                link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, interval)
            _connect(link, self.path, stalled)
            _write(link, frames.GREETING, stalled)
            self.check_usable()
        except BaseException as error:
            self._give_back(link, reusable=False)
            if isinstance(error, OSError) and not isinstance(error, TimeoutError):
                raise Unavailable(error.strerror or str(error)) from None
            raise
        return link

    def _give_back(self, link: socket.socket, reusable: bool) -> None:
        if reusable and not self._unusable and len(self._idle) < _KEPT_LINKS:
            return self._idle.append(link)
        self._links.discard(link)
        _hang_up(link)
        return link.close()

    def _send(self, link: socket.socket, method: str, request: Request, stalled: _Stalled) -> None:
        if isinstance(request, Message):
            _write(link, frames.frame(method=method, request=request.SerializeToString()), stalled)
            return
        _write(link, frames.frame(method=method), stalled)
        if method not in _TWO_WAY:
            return _write_each(link, request, stalled, until_answered=True)
        # With a descriptor of its own, which cannot be closed, and its number reused, under it.
        own = link.dup()
        self._links.add(own)

        def write() -> None:
            with own:
                # Whoever reads the responses hangs up on a silent daemon.
                _write_each(own, request, lambda: None, until_answered=False)
                self._links.discard(own)

        threading.Thread(target=write, name="treadle-requests", daemon=True).start()

    def _wait(
        self, link: socket.socket, deadline: float, patience: float | None, stalled: _Stalled
    ) -> None:
        """Keeps the caller's slot for `patience` seconds; if that is None, throughout."""
        if patience is None and deadline == math.inf and not time_limit.is_set():
            return
        while not _is_readable(link, patience or 0):
            if (left := min(deadline - time.monotonic(), _LONGEST_WAIT)) <= 0:
                raise TimeoutError
            aside = patience is not None and self._await_aside
            if not (aside and aside(link.fileno(), left)):
                interval = min(self.probing.interval, time_limit.until_probe())
                if not _is_readable(link, left if self.in_job else min(left, interval)):
                    stalled()
            patience = patience and 0

    def _read(self, link: socket.socket, size: int, stalled: _Stalled) -> bytes:
        # The kernel's interval may be longer than what is left of a caller's time.
        is_timed = time_limit.is_set() and not self.in_job
        pieces = []
        while size:
            self.check_usable()
            try:
                piece = link.recv(size, socket.MSG_DONTWAIT if is_timed else socket.MSG_WAITALL)
            except BlockingIOError:
                interval = min(self.probing.interval, time_limit.until_probe())
                if not (is_timed and _is_readable(link, interval)):
                    stalled()
                continue
            except ConnectionError:
                piece = b""
            if not piece:
                self.check_usable()
                raise Unavailable("the daemon has closed the connection")
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def _close_after_fork(self) -> None:
        """In the child of a fork, whose copies would keep the parent's calls alive after it."""
        self._idle = []
        while self._links:
            self._links.pop().close()
        if not self.in_job:
            self._unusable = (
                "this process was forked from the one that opened the client; connect again here"
            )


def _is_readable(link: socket.socket, seconds: float) -> bool:
    poll = select.poll()
    poll.register(link, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _hang_up(link: socket.socket) -> None:
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


def _connect(link: socket.socket, path: str, stalled: _Stalled) -> None:
    while True:
        try:
            return link.connect(path)
        except BlockingIOError:  # The daemon's backlog is full.
            stalled()


def _write(link: socket.socket, data: bytes | memoryview, stalled: _Stalled) -> bool:
    while True:
        try:
            sent = link.send(data, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            sent = 0
        except ConnectionError:
            return False  # The reply says why.
        if sent == len(data):
            return True
        data = memoryview(data)[sent:]
        stalled()


def _write_each(
    link: socket.socket, requests: Iterator[Message], stalled: _Stalled, *, until_answered: bool
) -> None:
    for request in requests:
        sent = _write(link, frames.frame(request=request.SerializeToString()), stalled)
        if not sent or (until_answered and _is_readable(link, 0)):
            return
    _write(link, frames.frame(last=True), stalled)


def _close_inherited() -> None:
    for transport in list(_TRANSPORTS):
        transport._close_after_fork()


os.register_at_fork(after_in_child=_close_inherited)
