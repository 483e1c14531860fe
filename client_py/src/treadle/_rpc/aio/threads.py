"""Runs the synchronous client's short work off the event loop."""

import asyncio
import contextvars
import functools
import itertools
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from treadle._errors import Unavailable

T = TypeVar("T")

_THREADS = 4
_ITEMS_AT_ONCE = 256


class Threads:
    """A few threads, started as they are needed. The loop's own are left to the user."""

    def __init__(self, name: str, check_usable: Callable[[], None]) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, name)
        self._check_usable = check_usable
        self._last_outage: str | None = None
        self._outages = 0
        self._undoing: set[Future[None]] = set()

    async def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """If it is cancelled, work that has started goes on."""
        return await self.run_or_undo(functools.partial(function, *args, **kwargs), None)

    async def run_or_undo(
        self, function: Callable[[], T], undo: Callable[[T | BaseException], None] | None
    ) -> T:
        """If it is cancelled, `undo` later gets what the work has returned or raised."""
        self._check_usable()
        outages = self._outages
        # An exception travels as a value: a future refuses StopIteration, and replaces
        # TimeoutError and CancelledError with asyncio's.
        errors: list[BaseException] = []

        def work() -> Any:
            if outages != self._outages:  # Else each in line would wait out the same outage anew.
                return errors.append(Unavailable(self._last_outage))
            try:
                return function()
            except BaseException as error:
                if isinstance(error, Unavailable):
                    self._last_outage, self._outages = str(error), self._outages + 1
                return errors.append(error)

        future = self._pool.submit(contextvars.copy_context().run, work)
        try:
            value: T = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if undo is not None and not future.cancel():
                self._undo_after(future, lambda: undo(errors[0] if errors else future.result()))
            raise
        if errors:
            raise errors.pop()
        return value

    async def iterate(self, items: Iterator[T]) -> AsyncGenerator[T, None]:
        """For an iterator that never waits for a job."""
        while True:
            taken: list[T] = []
            try:
                await self.run(taken.extend, itertools.islice(items, _ITEMS_AT_ONCE))
            except Exception:
                for item in taken:
                    yield item
                raise
            for item in taken:
                yield item
            if len(taken) < _ITEMS_AT_ONCE:
                return

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    async def finish_undoing(self, seconds: float) -> None:
        if undoing := [asyncio.wrap_future(each) for each in self._undoing.copy()]:
            await asyncio.wait(undoing, timeout=min(max(seconds, 1), 1e8))

    def _undo_after(self, work: "Future[Any]", undo: Callable[[], None]) -> None:
        # Not in the pool, which may be busy or closed.
        undone: Future[None] = Future()
        undone.set_running_or_notify_cancel()
        self._undoing.add(undone)

        def finish() -> None:
            try:
                work.result()
                undo()
            finally:
                self._undoing.discard(undone)
                undone.set_result(None)

        threading.Thread(target=finish, name="treadle-undo").start()
