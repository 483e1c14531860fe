"""Runs the coroutine of a call, or of an item, on a standard event loop of its own."""

import asyncio
import selectors
import time
from collections.abc import Coroutine
from typing import Any

import _treadle_engine
from treadle.routines import Context
from treadle_host.failures import Interrupted

# Of --stop-grace, after which the daemon would replace the process.
_SHARE_OF_GRACE = 0.4

Outcome = tuple[Any, BaseException | None]


class _Selector(selectors.EpollSelector):
    """It waits without the slot, and turns the job's orders to stop into one cancellation."""

    task: "asyncio.Task[Outcome]"

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self.until: float | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.until is not None:
            if (left := self.until - time.monotonic()) <= 0:
                raise Interrupted
            timeout = left if timeout is None else min(timeout, left)
        if events := super().select(0):
            timeout = 0
        watched = self._context if self.until is None else None
        try:
            _treadle_engine.await_events(self.fileno(), timeout, watched)
            if self._context.done():
                self._cancel()
        except Interrupted:
            self._cancel()
        return events if timeout == 0 else super().select(0)

    def _cancel(self) -> None:
        if self.until is None:
            grace = _treadle_engine.config().stop_grace_seconds
            self.until = time.monotonic() + _SHARE_OF_GRACE * grace
            self.task.cancel()


async def _outcome_of(body: Coroutine[Any, Any, Any]) -> Outcome:
    try:
        return await body, None
    except BaseException as error:
        frames = error.__traceback__
        return None, error.with_traceback(frames and frames.tb_next)


def run_coroutine(body: Coroutine[Any, Any, Any], context: Context) -> Outcome:
    """Gives its value or its exception. It is cancelled when `context` ends."""
    loop = asyncio.SelectorEventLoop(selector := _Selector(context))
    try:
        selector.task = loop.create_task(_outcome_of(body))
        try:
            return loop.run_until_complete(selector.task)
        finally:
            _shut_down(loop)
    except BaseException as error:
        return None, error
    finally:
        loop.close()


def _shut_down(loop: Any) -> None:
    """Does what asyncio.run() does once its coroutine has ended, but for closing."""
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks))
    if loop._asyncgens:
        loop.run_until_complete(loop.shutdown_asyncgens())
    if loop._default_executor is not None:
        loop.run_until_complete(loop.shutdown_default_executor())
