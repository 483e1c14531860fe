"""Runs the synchronous client's short work off the event loop."""

import asyncio
import contextvars
import itertools
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from .._errors import Unavailable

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

    async def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """If it is cancelled, work that has started goes on."""
        self._check_usable()
        outages = self._outages
        # An exception travels as a value: a future refuses StopIteration, and replaces
        # TimeoutError and CancelledError with asyncio's.
        errors: list[BaseException] = []

        def work() -> Any:
            if outages != self._outages:  # Else each in line would wait out the same outage anew.
                return errors.append(Unavailable(self._last_outage))
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                if isinstance(error, Unavailable):
                    self._last_outage, self._outages = str(error), self._outages + 1
                return errors.append(error)

        value: T = await asyncio.wrap_future(
            self._pool.submit(contextvars.copy_context().run, work)
        )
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
