"""Keeps the code of one connection, or of one server, to one thread at a time."""

import collections
import functools
import threading
from asyncio import events
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .futures import Waiter
from .watcher import READ, WRITE, Action, Watch

if TYPE_CHECKING:
    from .loop import Loop

type Callback = Callable[..., object]


class Strand:
    """A guard that also poses as the loop: what is scheduled on it runs under it, in order."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._lock = threading.RLock()
        self._depth = 0
        self._put_off: collections.deque[Action] = collections.deque()
        self._ready: collections.deque[events.Handle] = collections.deque()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loop, name)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        while self._depth == 1 and self._put_off:
            action = self._put_off.popleft()
            try:
                action()
            except Exception as error:
                self.loop._report_callback(action, error)

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        self._lock.release()

    def run(self, action: Action) -> None:
        with self:
            action()

    def dispatch(self, action: Action) -> None:
        """Runs it now; or if the strand is busy, before anything else that enters it.

        It never waits, so two connections' callbacks may write to each other.
        """
        if not self._lock.acquire(False):
            self._put_off.append(action)
            self.loop._schedule(None, (self.run, _nothing), None)
            return
        try:
            self.run(action)
        finally:
            self._lock.release()

    def create_future(self) -> Waiter:
        return Waiter(loop=self.loop)

    def call_soon(
        self, callback: Callback, *args: object, context: Context | None = None
    ) -> events.Handle:
        self._ready.append(handle := events.Handle(callback, args, self.loop, context))
        self.loop._schedule(None, (self._run_next,), None)
        return handle

    def call_later(self, delay: float, callback: Callback, *args: object) -> object:
        def ring() -> None:
            with self:
                if not timer.cancelled():
                    callback(*args)

        with self:
            timer = self.loop.call_later(delay, ring)
        return timer

    def _run_next(self) -> None:
        with self:
            if not (handle := self._ready.popleft()).cancelled():
                handle._run()

    def _add_reader(self, fd: int, callback: Callback, *args: object) -> None:
        self.loop._watcher.add(fd, READ, Watch(functools.partial(callback, *args), self.run))

    def _add_writer(self, fd: int, callback: Callback, *args: object) -> None:
        self.loop._watcher.add(fd, WRITE, Watch(functools.partial(callback, *args), self.run))

    def _remove_reader(self, fd: int) -> bool:
        return self.loop._watcher.remove(fd, READ)

    def _remove_writer(self, fd: int) -> bool:
        return self.loop._watcher.remove(fd, WRITE)


def _nothing() -> None:
    pass


def dispatched(method: Callback) -> Callback:
    """For a method that gives nothing, of an object whose `_guard` is a strand."""

    @functools.wraps(method)
    def dispatch(self: Any, /, *args: object, **kwargs: object) -> None:
        self._guard.dispatch(functools.partial(method, self, *args, **kwargs))

    return dispatch
