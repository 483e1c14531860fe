"""Starting routines, and collecting what they give."""

import functools
from collections.abc import Callable, Generator
from typing import Any, Generic, ParamSpec, TypeVar

from . import _native
from ._awaiting import perform

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Handle(_native.Handle[T_co], Generic[T_co]):
    """A routine's outcome. A coroutine may await it. Dropping it does not stop the routine."""

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("a Handle comes from go()")

    def join(self, timeout: float | None = None) -> bool:
        """Waits until the routine has ended, however it does, and returns whether it has."""
        return _native.select(((self,),), timeout) is not None

    def result(self, timeout: float | None = None) -> T_co:
        """Waits for the routine's value, or raises its exception."""
        if not self.join(timeout):
            raise TimeoutError("the routine did not end in time")
        return self._collect()

    def __await__(self) -> Generator[Any, None, T_co]:
        yield from perform(((self,),), None).__await__()
        return self._collect()


def go(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
    """Starts `function(*args, **kwargs)` as a routine, with a copy of the context variables."""
    return _native.spawn(Handle, function, args, kwargs)


def routine(function: Callable[P, T]) -> Callable[P, Handle[T]]:
    """Makes each call of the function start a routine."""

    @functools.wraps(function)
    def start(*args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        return go(function, *args, **kwargs)

    return start
