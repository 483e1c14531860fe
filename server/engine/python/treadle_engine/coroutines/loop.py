"""The standard event loop, made light enough that a process can have tens of thousands."""

import asyncio
import select
import selectors
import weakref
from typing import Any, NoReturn

from treadle.routines import Chan

from .patience import Patience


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

    def __init__(self, patience: Patience, bell: Chan[None]) -> None:
        super().__init__()
        self._patience, self._bell = patience, bell

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not self.get_map():
            self._patience.wait(self._bell, timeout=timeout)
            return []
        if (events := super().select(0)) or timeout == 0:
            self._patience.wait(timeout=0)
            return events
        self._patience.wait(self._bell, self.fileno(), timeout=timeout)
        return super().select(0)


class JobLoop(asyncio.SelectorEventLoop):
    """It must run in a routine."""

    _scheduled: list[asyncio.TimerHandle]
    _ready: list[asyncio.Handle]
    _selector: _Selector
    _asyncgens: set[object]
    _default_executor: object

    def __init__(self, patience: Patience) -> None:
        self._bell: Chan[None] = Chan(1)
        self._made: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
        super().__init__(_Selector(patience, self._bell))

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        self._made.add(task)
        return task

    def add_signal_handler(self, *_: object) -> NoReturn:
        raise RuntimeError("a job cannot handle signals: its process runs other jobs too")

    def has_prospects(self) -> bool:
        """Whether any callback, timer or descriptor is left."""
        handles = (*self._ready, *self._scheduled)
        return bool(self._selector.get_map()) or not all(it.cancelled() for it in handles)

    def unfinished_tasks(self) -> set[asyncio.Task[Any]]:
        # all_tasks() stops every thread, and visits every loop's tasks; but only it finds those
        # that were not made by create_task().
        if self.has_prospects():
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
        self._bell.try_send(None)

    def _make_self_pipe(self) -> None:
        """The bell takes its place."""

    def _close_self_pipe(self) -> None:
        """There is none."""
