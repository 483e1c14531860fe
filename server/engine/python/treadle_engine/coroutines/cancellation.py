"""Turns a job's orders to stop into one cancellation, and leaves its coroutines time to end."""

import time
from collections.abc import Callable
from typing import Any

import _treadle_engine
from treadle.routines import Context, _native
from treadle_host.failures import Interrupted

# Of --stop-grace, after which the daemon would replace the engine.
_SHARE_OF_GRACE = 0.4
# A wait with no limit could pass for a deadlock, though any thread can wake an event loop.
_LONGEST_WAIT = 3600.0


class Cancellation:
    """`cancel` is called between steps, once `context` is done or the code has been interrupted."""

    def __init__(self, context: Context, cancel: Callable[[], object]) -> None:
        self.context = context
        self._cancel = cancel
        self._until: float | None = None

    @property
    def has_cancelled(self) -> bool:
        return self._until is not None

    def wait(self, *sources: object, timeout: float | None = None) -> bool:
        """Returns whether one of them was ready, and may return early. Raises Interrupted."""
        cases: list[tuple[Any, ...]] = [(source,) for source in sources]
        timeout = _LONGEST_WAIT if timeout is None else timeout
        if self._until is None:
            cases.append((self.context,))
        elif (left := self._until - time.monotonic()) > 0:
            timeout = min(timeout, left)
        else:
            raise Interrupted
        try:
            chosen = _native.select(tuple(cases), timeout)
            if chosen is None or chosen[0] < len(sources):
                return chosen is not None
        except Interrupted:
            pass
        self._begin()
        return False

    def before_step(self) -> None:
        """Once it is to stop, each step has a moment to itself, and is then interrupted."""
        if self._until is not None or self.context.done():
            _native.delay_interrupt()
            self._begin()

    def _begin(self) -> None:
        if self._until is None:
            grace = _treadle_engine.config().stop_grace_seconds
            self._until = time.monotonic() + _SHARE_OF_GRACE * grace
            self._cancel()
