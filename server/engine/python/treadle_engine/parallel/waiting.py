"""Waiting for several futures, whose callbacks may run at the same time."""

import asyncio
import itertools
from collections.abc import Coroutine, Iterable
from typing import Any, Self

from .futures import Future, copy_outcome
from .queues import Queue
from .running import get_running_loop
from .tasks import ensure_future
from .timeouts import timeout as time_limit


class _Gathering(Future[list[Any]]):
    def __init__(self, children: list[Future[Any]], return_exceptions: bool) -> None:
        super().__init__(loop=children[0].get_loop())
        self._children = children
        self._return_exceptions = return_exceptions
        self._cancel_requested = False
        distinct = dict.fromkeys(children)
        self._left = itertools.count(len(distinct) - 1, -1)
        note = self._note
        for child in distinct:
            note(child) if child.done() else child.add_done_callback(note)

    def cancel(self, msg: object = None) -> bool:
        if self.done():
            return False
        self._cancel_requested, self._message = True, msg
        self._cancel_requested = any([child.cancel(msg) for child in self._children])  # noqa: C419
        return self._cancel_requested

    def _note(self, child: Future[Any]) -> None:
        if not self._return_exceptions:
            error = child._make_cancelled_error() if child.cancelled() else child.exception()
            if error is not None:
                self._try_set_exception(error)
        if next(self._left) > 0:
            return
        outcomes = [_outcome_of(it) for it in self._children]
        if self._cancel_requested:
            message = () if self._message is None else (self._message,)
            self._try_set_exception(asyncio.CancelledError(*message))
        else:
            self._try_set_result(outcomes)

    def _report_unretrieved(self) -> None:
        if not isinstance(self.exception(), asyncio.CancelledError):
            super()._report_unretrieved()


def _outcome_of(future: Future[Any]) -> object:
    if future.cancelled():
        message = future._cancel_message
        return asyncio.CancelledError("" if message is None else message)
    error = future.exception()
    return future.result() if error is None else error


def gather(*coros_or_futures: Any, return_exceptions: bool = False) -> Future[list[Any]]:
    if not coros_or_futures:
        nothing: Future[list[Any]] = Future()
        nothing.set_result([])
        return nothing
    futures = {given: ensure_future(given) for given in dict.fromkeys(coros_or_futures)}
    return _Gathering([futures[given] for given in coros_or_futures], return_exceptions)


def _distinct(futures: Any) -> list[Any]:
    if asyncio.isfuture(futures) or asyncio.iscoroutine(futures):
        raise TypeError(f"expect a list of futures, not {type(futures).__name__}")
    return list(dict.fromkeys(futures))


async def wait(
    fs: Iterable[Future[Any]],
    *,
    timeout: float | None = None,
    return_when: str = asyncio.ALL_COMPLETED,
) -> tuple[set[Future[Any]], set[Future[Any]]]:
    futures = _distinct(fs)
    if not futures:
        raise ValueError("Set of Tasks/Futures is empty.")
    if return_when not in (asyncio.FIRST_COMPLETED, asyncio.FIRST_EXCEPTION, asyncio.ALL_COMPLETED):
        raise ValueError(f"Invalid return_when value: {return_when}")
    if any(map(asyncio.iscoroutine, futures)):
        raise TypeError("Passing coroutines is forbidden, use tasks explicitly.")
    loop = get_running_loop()
    enough = loop.create_future() if timeout is None else loop._alarm(timeout)
    left = itertools.count(0 if return_when == asyncio.FIRST_COMPLETED else len(futures) - 1, -1)

    def note(future: Future[Any]) -> None:
        decisive = return_when == asyncio.FIRST_EXCEPTION and not future.cancelled()
        if next(left) <= 0 or (decisive and future.exception() is not None):
            enough._try_set_result(None)

    for future in futures:
        future.add_done_callback(note)
    try:
        await enough
    finally:
        for future in futures:
            future.remove_done_callback(note)
    done = {future for future in futures if future.done()}
    return done, set(futures) - done


async def wait_for(fut: Any, timeout: float | None) -> Any:
    if timeout is None or timeout > 0:
        async with time_limit(timeout):
            return await fut
    future = ensure_future(fut)
    if future.done():
        return future.result()
    future.cancel()
    await wait([future])
    try:
        return future.result()
    except asyncio.CancelledError as error:
        raise TimeoutError from error


def shield(arg: Any) -> Future[Any]:
    inner = ensure_future(arg)
    if inner.done():
        return inner
    outer = inner.get_loop().create_future()

    def relay(_: object) -> None:
        if not outer.done():
            copy_outcome(inner, outer)

    inner.add_done_callback(relay)
    outer.add_done_callback(lambda _: inner.remove_done_callback(relay))
    return outer


class as_completed:
    """Iterating gives coroutines for the outcomes; `async for` gives the futures themselves."""

    def __init__(self, fs: Iterable[Any], *, timeout: float | None = None) -> None:
        futures = [ensure_future(given) for given in _distinct(fs)]
        self._pending = set(futures)
        self._turns = iter(range(len(futures)))
        self._ended: Queue = Queue()
        self._timer = None
        if timeout is not None and futures:
            self._timer = get_running_loop().call_later(timeout, self._expire)
        for future in futures:
            future.add_done_callback(self._note)

    def _note(self, future: Future[Any]) -> None:
        with self._ended._guard:
            if future in self._pending:
                self._pending.remove(future)
                self._ended.put_nowait(future)
            if not self._pending and self._timer is not None:
                self._timer.cancel()

    def _expire(self) -> None:
        with self._ended._guard:
            while self._pending:
                self._pending.pop().remove_done_callback(self._note)
                self._ended.put_nowait(None)

    async def _next(self) -> Future[Any]:
        future: Future[Any] | None = await self._ended.get()
        if future is None:
            raise TimeoutError
        return future

    async def _next_result(self) -> Any:
        return (await self._next()).result()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Coroutine[Any, Any, Any]:
        next(self._turns)
        return self._next_result()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Future[Any]:
        if next(self._turns, None) is None:
            raise StopAsyncIteration
        return await self._next()
