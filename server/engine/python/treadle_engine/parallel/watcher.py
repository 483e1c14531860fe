"""Calls back when a loop's descriptors are ready. Any thread may call any method."""

import contextlib
import contextvars
import select
import threading
from collections.abc import Callable

from . import native

READ, WRITE = select.EPOLLIN, select.EPOLLOUT
_TROUBLE = select.EPOLLERR | select.EPOLLHUP

type Action = Callable[[], object]


class Watch:
    """One callback for one direction. It is not called again until it has returned."""

    def __init__(self, callback: Action, serialize: Callable[[Action], object]) -> None:
        """`serialize` calls what it is given, now or later, apart from whatever it must be."""
        self.callback, self.serialize = callback, serialize
        self.context = contextvars.copy_context()
        self.is_firing = self.is_over = False


class Watcher:
    """Its epoll is one descriptor in the epolls of the carriers."""

    def __init__(self, loop: native.Loop) -> None:
        self._loop = loop
        self._lock = threading.RLock()
        self._epoll: select.epoll | None = None
        self._watches: dict[int, dict[int, Watch]] = {}
        self._is_closed = False

    def add(self, fd: int, direction: int, watch: Watch) -> None:
        with self._lock:
            if self._is_closed:
                raise RuntimeError("Event loop is closed")
            if self._epoll is None:
                self._epoll = select.epoll()
                self._loop._watch(self._epoll.fileno(), self._poll)
            watches = {**self._watches.get(fd, {}), direction: watch}
            # Asking the kernel also copes with a number that was closed while it was watched.
            try:
                self._epoll.register(fd, _mask(watches))
            except FileExistsError:
                self._epoll.modify(fd, _mask(watches))
            if replaced := self._watches.get(fd, {}).get(direction):
                replaced.is_over = True
            self._watches[fd] = watches

    def remove(self, fd: int, direction: int, only: Watch | None = None) -> bool:
        with self._lock:
            watches = self._watches.get(fd, {})
            if direction not in watches or only not in (None, watches[direction]):
                return False
            watches.pop(direction).is_over = True
            if not watches and self._epoll is not None:
                del self._watches[fd]
                with contextlib.suppress(OSError):  # It has been closed.
                    self._epoll.unregister(fd)
            return True

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._watches.clear()
            epoll, self._epoll = self._epoll, None
        if epoll is not None:
            epoll.close()

    def _poll(self) -> None:
        with self._lock:
            for fd, events in self._epoll.poll(0) if self._epoll is not None else ():
                for direction, watch in list(self._watches.get(fd, {}).items()):
                    if events & (direction | _TROUBLE) and not watch.is_firing:
                        watch.is_firing = True
                        self._loop._schedule(None, (self._fire, fd, watch), None)
                self._arm(fd)

    def _fire(self, fd: int, watch: Watch) -> None:
        def call() -> None:
            try:
                if not watch.is_over:
                    watch.context.run(watch.callback)
            finally:
                with self._lock:
                    watch.is_firing = False
                    if not watch.is_over:
                        self._arm(fd)

        watch.serialize(call)

    def _arm(self, fd: int) -> None:
        mask = _mask(self._watches.get(fd, {}))
        if mask != select.EPOLLONESHOT and self._epoll is not None:
            with contextlib.suppress(OSError):  # It has been closed.
                self._epoll.modify(fd, mask)


def _mask(watches: dict[int, Watch]) -> int:
    return select.EPOLLONESHOT | sum(way for way, watch in watches.items() if not watch.is_firing)
