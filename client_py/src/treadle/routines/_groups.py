"""Waiting for many routines."""

import operator
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from treadle._errors import CONSEQUENCES

from . import _native
from ._contexts import Context, or_the_jobs
from ._spawning import Handle

P = ParamSpec("P")
T = TypeVar("T")


class WaitGroup(_native.WaitGroup):
    """Counts unfinished work. Leaving a `with` waits, unless an exception is on its way."""

    __slots__ = ()

    def __init__(self, count: int = 0) -> None:
        self.add(count)

    def add(self, count: int = 1) -> None:
        """Counts up. Call `done()` once for each."""
        if operator.index(count) < 0:
            raise ValueError(f"cannot add {count}; call done() to count down")
        self._add(operator.index(count))

    def go(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        """Starts a routine that counts until it ends."""
        return _native.spawn(Handle, function, args, kwargs, self)

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until the count is zero, and returns whether it is."""
        return _native.select(((self,),), timeout) is not None

    def __enter__(self) -> "WaitGroup":
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        if kind is None:
            self.wait()


class ErrGroup(_native.ErrGroup):
    """Routines that succeed or fail together: the first exception cancels `context`.

    Leaving a `with` waits. If an exception is on its way, that cancels `context` first.
    """

    __slots__ = ("context",)

    def __init__(self, parent: Context | None = None, *, limit: int | None = None) -> None:
        self.context: Context = self._open(or_the_jobs(parent))
        """Ends with `parent`, which is by default the job's, or at the first exception."""
        self.set_limit(limit)

    def set_limit(self, limit: int | None) -> None:
        """Has go() wait while that many of its routines are unfinished."""
        if limit is not None and operator.index(limit) < 1:
            raise ValueError(f"a limit must be at least 1, or None, not {limit}")
        self._set_limit(None if limit is None else operator.index(limit))

    def go(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        """Starts a routine in the group."""
        return _native.spawn(Handle, function, args, kwargs, self)

    def try_go(
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T] | None:
        """Returns None, having started nothing, if the group is at its limit."""
        return _native.spawn(Handle, function, args, kwargs, self, 0)

    def wait(self, timeout: float | None = None) -> None:
        """Waits for all its routines, and raises the first exception. Later ones are dropped."""
        if _native.select(((self,),), timeout) is None:
            raise TimeoutError("the group's routines did not end in time")
        if (failed := self._first_failed()) is not None:
            failed._collect()

    def __enter__(self) -> "ErrGroup":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return self.wait()
        routine_failed_first = self._first_failed() is not None
        self.context.cancel()
        if not isinstance(error, Exception):
            return
        try:
            self.wait()
        except Exception as theirs:
            ours_follows, theirs_follows = (isinstance(it, CONSEQUENCES) for it in (error, theirs))
            if routine_failed_first if ours_follows == theirs_follows else ours_follows:
                raise
