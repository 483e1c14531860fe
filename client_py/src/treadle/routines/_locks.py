"""Locks, which serve those who wait in the order of their coming."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar, cast

from . import _native
from ._groups import WaitGroup

P = ParamSpec("P")
T = TypeVar("T")


class Mutex(_native.Mutex):
    """As in Go, it is not reentrant, and any routine may release it."""

    __slots__ = ()


class RWMutex:
    """For many readers or one writer. A writer that waits keeps new readers out."""

    __slots__ = ("_gate", "_is_written", "_readers")

    def __init__(self) -> None:
        self._gate = Mutex()
        self._readers = WaitGroup()
        self._is_written = False

    def acquire(self, timeout: float | None = None) -> bool:
        """Takes it for writing. Returns False if `timeout` seconds pass first."""
        began = time.monotonic()
        if not self._gate.acquire(timeout):
            return False
        held = False
        try:
            left = None if timeout is None else began + timeout - time.monotonic()
            held = self._is_written = self._readers.wait(left)
        finally:
            if not held:
                self._gate.release()
        return held

    def release(self) -> None:
        """Ends writing."""
        if not self._is_written:
            raise RuntimeError("the mutex is not locked for writing")
        self._is_written = False
        self._gate.release()

    def acquire_read(self, timeout: float | None = None) -> bool:
        """Takes it for reading. Returns False if `timeout` seconds pass first."""
        if not self._gate.acquire(timeout):
            return False
        try:
            self._readers.add()
        finally:
            self._gate.release()
        return True

    def release_read(self) -> None:
        """Ends reading."""
        try:
            self._readers.done()
        except ValueError:
            raise RuntimeError("the mutex is not locked for reading") from None

    @contextlib.contextmanager
    def read(self) -> Iterator[None]:
        """Holds it for reading during a `with` block."""
        self.acquire_read()
        try:
            yield
        finally:
            self.release_read()

    def write(self) -> "RWMutex":
        """Holds it for writing during a `with` block."""
        return self

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()


class Once:
    """Runs a function once, however many routines ask for that."""

    __slots__ = ("_mutex", "_outcome")

    def __init__(self) -> None:
        self._mutex = Mutex()
        self._outcome: tuple[Any, Exception | None, Any] | None = None

    def do(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Only the first call runs. The others wait for it, and share its value or exception."""
        if self._outcome is None:
            with self._mutex:
                if self._outcome is None:
                    try:
                        self._outcome = function(*args, **kwargs), None, None
                    except Exception as failure:
                        self._outcome = None, failure, failure.__traceback__
        value, error, traceback = self._outcome
        if error is not None:
            raise error.with_traceback(traceback)
        return cast("T", value)

    def done(self) -> bool:
        """Whether the first call has ended."""
        return self._outcome is not None
