"""The standard event loop, made light enough that a process can have tens of thousands."""

import asyncio
import collections
import itertools
import select
import selectors
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

from treadle.routines import Chan

from .cancellation import Cancellation


class _LazyEpoll:
    """A loop that only sleeps needs no descriptor."""

    _epoll: select.epoll | None = None

    def __getattr__(self, name: str) -> object:
        if self._epoll is None:
            self._epoll = select.epoll()
        return getattr(self._epoll, name)

    def close(self) -> None:
        if self._epoll is not None:
            self._epoll.close()


class _Selector(selectors.EpollSelector):
    _selector_cls = _LazyEpoll

    def __init__(self, cancellation: Cancellation, wakeup: Chan[None]) -> None:
        super().__init__()
        self._cancellation, self._wakeup = cancellation, wakeup

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not self.get_map():
            self._cancellation.wait(self._wakeup, timeout=timeout)
            return []
        if (events := super().select(0)) or timeout == 0:
            self._cancellation.wait(timeout=0)
            return events
        self._cancellation.wait(self._wakeup, self.fileno(), timeout=timeout)
        return super().select(0)


class _Ready(collections.deque[asyncio.Handle]):
    cancellation: Cancellation

    def popleft(self) -> asyncio.Handle:
        self.cancellation.before_step()
        return super().popleft()

    def starting_at(self, start: int) -> Iterator[asyncio.Handle]:
        """Other threads may append meanwhile, which the deque's own iterator would not bear."""
        return (self[index] for index in range(start, len(self)))


class JobLoop(asyncio.SelectorEventLoop):
    """It must run in a routine."""

    _scheduled: list[asyncio.TimerHandle]
    _ready: _Ready
    _selector: _Selector
    _asyncgens: set[object]
    _default_executor: object

    def __init__(self, cancellation: Cancellation) -> None:
        self._wakeup: Chan[None] = Chan(1)
        self._made: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
        self._calls: weakref.WeakSet[asyncio.Future[Any]] = weakref.WeakSet()
        self._has_chosen_executor = False
        super().__init__(_Selector(cancellation, self._wakeup))
        self._ready = _Ready()
        self._ready.cancellation = cancellation

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        self._made.add(task)
        return task

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        earlier = len(self._ready)
        self._calls.add(call := super().run_in_executor(executor, func, *args))
        if call.done():
            # Its one callback, which passes on a cancellation, would pass for work that is left.
            for handle in self._ready.starting_at(earlier):
                if handle._args and handle._args[0] is call:
                    handle.cancel()
        return call

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self._has_chosen_executor = True

    def needs_executors(self) -> bool:
        return self._has_chosen_executor or not all(call.done() for call in self._calls)

    def add_signal_handler(self, *_: object) -> NoReturn:
        raise RuntimeError("a job cannot handle signals: its process runs other jobs too")

    def has_pending_work(self) -> bool:
        """Whether any callback, timer or descriptor is left."""
        handles = itertools.chain(self._ready.starting_at(0), self._scheduled)
        return bool(self._selector.get_map()) or not all(it.cancelled() for it in handles)

    def unfinished_tasks(self) -> set[asyncio.Task[Any]]:
        # all_tasks() stops every thread, and visits every loop's tasks; but only it finds those
        # that were not made by create_task().
        if self.has_pending_work():
            return asyncio.all_tasks(self)
        return {task for task in self._made if not task.done()}

    def shut_down(self) -> None:
        """Does what asyncio.run() does once its coroutine has ended, but for closing."""
        if tasks := self.unfinished_tasks():
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.tasks.wait(tasks))
        if self._asyncgens:
            self.run_until_complete(self.shutdown_asyncgens())
        if self._default_executor is not None:
            self.run_until_complete(self.shutdown_default_executor())

    def _write_to_self(self) -> None:
        self._wakeup.try_send(None)

    def _make_self_pipe(self) -> None:
        """The wakeup takes its place."""

    def _close_self_pipe(self) -> None:
        """There is none."""
