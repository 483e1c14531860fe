"""Threads that make the calls which cannot be kept from blocking."""

import _queue
import _thread
from collections.abc import Callable
from typing import Any

_IDLE_SECONDS = 5


class Helpers:
    """They belong to no job, start when there is work that none is free for, and end when idle."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._work: _queue.SimpleQueue[Callable[[], object]] = _queue.SimpleQueue()
        self._lock = _thread.allocate_lock()
        self._threads = 0
        self._unfinished = 0

    def start(self, work: Callable[[], object]) -> None:
        """`work` must not raise."""
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._limit:
                _thread.start_new_thread(self._serve, ())
                self._threads += 1
            self._unfinished += 1
            self._work.put(work)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outcome: _queue.SimpleQueue[tuple[Any, BaseException | None]] = _queue.SimpleQueue()

        def work() -> None:
            try:
                outcome.put((function(*args, **kwargs), None))
            except BaseException as error:
                outcome.put((None, error))

        self.start(work)
        value, error = outcome.get()
        if error is not None:
            raise error
        return value

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except _queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1
